// Reading and building the nodes that have bodies: While, If, Case and calls.

#ifndef LOOPGRAD_OPS_CONTROL_BODIES_H_
#define LOOPGRAD_OPS_CONTROL_BODIES_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {

// On a While, the number of states that its gradient may keep.
inline constexpr std::string_view kCheckpointsAttr = "_checkpoints";

// A view of a While, an If, a Case or a call.
class ControlOp {
 public:
  explicit ControlOp(const Node& node) : node_(node) {}

  // The input by which an If or a Case picks its branch; empty for the others.
  absl::Span<const Port> selector() const { return absl::MakeConstSpan(node_.inputs).first(selector_count()); }
  // The inputs that are its bodies' arguments.
  absl::Span<const Port> operands() const { return OperandsAmong<Port>(node_.inputs); }
  // The same part of anything that has one element for each input.
  template <typename T>
  absl::Span<const T> OperandsAmong(absl::Span<const T> inputs) const {
    return inputs.subspan(selector_count());
  }
  // Which of the operands input i is; nothing for the selector.
  std::optional<int> OperandIndex(int i) const {
    return i < selector_count() ? std::nullopt : std::optional(i - selector_count());
  }
  // Whether the body at `index` in Node::functions is a loop's condition.
  bool IsCondition(int index) const { return node_.op->role == Role::kWhile && index == 0; }

 private:
  int selector_count() const { return node_.op->role == Role::kIf || node_.op->role == Role::kCase ? 1 : 0; }

  const Node& node_;
};

// One variable of a While. Its last value is the node's output `index`.
struct LoopVariable {
  int index;
  Port initial;  // In the loop's graph.
  Port in_cond;
  Port in_body;
  Port next;  // In the body.
  bool is_invariant;
};

// A view of a While.
class WhileOp {
 public:
  explicit WhileOp(const Node& node) : node_(node) {}

  const Function& cond() const { return node_.attrs.Get<Function>("cond"); }
  const Function& body() const { return node_.attrs.Get<Function>("body"); }
  LoopVariable variable(int i) const;
  std::vector<LoopVariable> variables() const;

 private:
  const Node& node_;
};

// TensorFlow's truth: a scalar that is not zero, or any other tensor that is not empty.
bool IsTrue(const Array& condition);
// The index in Node::functions of the branch that an If or Case takes.
int TakenBranch(const Node& node, const Array& selector);

// Builds a While, or adds to one. Ops go into its condition and body through a Context, and capture from the outer
// graph.
class LoopBuilder {
 public:
  // The same variable in the condition and in the body.
  struct Variable {
    int index;
    Tensor in_cond;
    Tensor in_body;
  };
  // Variables that were added together.
  struct Group {
    int first;
    Tensors in_cond;
    Tensors in_body;

    // Their last values.
    Tensors Among(const Results& results) const;
  };
  // The two variables that TensorFlow's loops start with.
  struct Counter {
    Variable trips;
    Variable limit;
  };

  LoopBuilder(GraphBuilder& outer, std::string name);
  // Starts from a copy of `loop`, whose variables start from `initial`.
  LoopBuilder(GraphBuilder& outer, const Node& loop, Tensors initial);

  GraphBuilder* cond() const { return cond_.get(); }
  GraphBuilder* body() const { return body_.get(); }

  // Adds a variable that the condition and the body see with `type`. That may be done at any time.
  Variable Add(Tensor initial, const Type& type, std::string_view name = "state");
  Group AddAll(const Tensors& initial, absl::Span<const Type> types, std::string_view name = "state");
  Counter AddCounter(const Tensor& maximum_iterations = {});
  // What the body returns for a variable; by default, the variable itself.
  const Tensor& next(int index) const { return next_[index]; }
  void SetNext(int index, Tensor next) { next_[index] = std::move(next); }
  void SetNext(const Group& group, const Tensors& next);
  void SetCondition(Tensor keep_going) { keep_going_ = std::move(keep_going); }

  // Applies the While in the current context. Its first outputs are the variables' last values.
  Results Finish(const Attrs& attrs = {});
  // Instead, puts it in the place of the loop `id` that it started from.
  absl::Status Replace(NodeId id);

 private:
  absl::Status Close();

  std::shared_ptr<GraphBuilder> outer_;
  Node loop_;
  std::shared_ptr<GraphBuilder> cond_;
  std::shared_ptr<GraphBuilder> body_;
  Tensors inputs_;
  Tensors next_;
  Tensor keep_going_;
};

// Makes every one of `bodies` capture what any does, in one order after its other arguments, and finishes them.
// Appends the captured tensors to `inputs`.
std::vector<Function> ShareCaptures(GraphBuilder& outer, absl::Span<const std::shared_ptr<GraphBuilder>> bodies,
                                    Tensors& inputs);

// Applies an If, a Case or a call (`role`) to unfinished `branches` that capture from `outer`. `inputs` are the
// selector, if there is one, and the branches' own arguments.
Results ApplyBranches(Role role, GraphBuilder& outer, absl::Span<const std::shared_ptr<GraphBuilder>> branches,
                      Tensors inputs, std::string_view name, SourceLine location = {}, Attrs attrs = {});

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_CONTROL_BODIES_H_
