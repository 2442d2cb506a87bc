// Reading and building the nodes that have bodies: While, If, Case and calls.

#ifndef LOOPGRAD_OPS_CONTROL_BODIES_H_
#define LOOPGRAD_OPS_CONTROL_BODIES_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// On a While, the number of states that its gradient may keep.
inline constexpr std::string_view kCheckpointsAttr = "_checkpoints";

inline const Function& CondOf(const Node& loop) { return loop.attrs.Get<Function>("cond"); }
inline const Function& BodyOf(const Node& loop) { return loop.attrs.Get<Function>("body"); }

// The input that is its bodies' first argument: 1 for If and Case, whose selector comes first, else 0.
int FirstOperand(const Node& node);
// Gives `node` other bodies, in the order of Node::functions.
void SetFunctions(Node& node, std::vector<Function> functions);
// TensorFlow's truth: a scalar that is not zero, or any other tensor that is not empty.
bool IsTrue(const Array& condition);
// The index in Node::functions of the branch that an If or Case takes.
int TakenBranch(const Node& node, const Array& selector);

// Builds a While. Ops go into its condition and body through a Context, and capture from the outer graph.
class LoopBuilder {
 public:
  // The same variable in the condition and in the body.
  struct Variable {
    int index;
    Tensor in_cond;
    Tensor in_body;
  };

  LoopBuilder(FuncGraph& outer, std::string name);

  FuncGraph* cond() const { return cond_.get(); }
  FuncGraph* body() const { return body_.get(); }

  // Adds a variable that the condition and the body see with `type`. That may be done at any time.
  Variable Add(Tensor initial, const Type& type, std::string_view name = "state");
  // Adds the two variables that TensorFlow's loops start with: an int32 counter, which it returns, and a limit.
  Variable AddCounter(const Tensor& maximum_iterations = {});
  // What the body returns for a variable; by default, the variable itself.
  void SetNext(int index, Tensor next) { next_[index] = std::move(next); }

  // Applies the While in the current context. Its first outputs are the variables' last values.
  Results Finish(const Tensor& keep_going, Attrs attrs = {});

 private:
  absl::Status Close(const Tensor& keep_going);

  std::shared_ptr<FuncGraph> outer_;
  std::string name_;
  std::shared_ptr<FuncGraph> cond_;
  std::shared_ptr<FuncGraph> body_;
  Tensors inputs_;
  Tensors next_;
};

// Makes every one of `bodies` capture what any does, in one order after its other arguments, and finishes them.
// Appends the captured tensors to `inputs`.
std::vector<Function> ShareCaptures(FuncGraph& outer, absl::Span<const std::shared_ptr<FuncGraph>> bodies,
                                    Tensors& inputs);

// Applies an If, a Case or a call (`role`) to unfinished `branches` that capture from `outer`. `inputs` are the
// selector, if there is one, and the branches' own arguments.
Results ApplyBranches(Role role, FuncGraph& outer, absl::Span<const std::shared_ptr<FuncGraph>> branches,
                      Tensors inputs, std::string_view name, SourceLine location = {});

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_CONTROL_BODIES_H_
