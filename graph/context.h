// Where an op goes: into the thread's innermost graph, else into its operands' graph, else it runs at once.

#ifndef LOOPGRAD_GRAPH_CONTEXT_H_
#define LOOPGRAD_GRAPH_CONTEXT_H_

#include <memory>
#include <source_location>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// How the tapes and forward accumulators of one Context learn of the ops that run at once.
class Recorder {
 public:
  virtual ~Recorder() = default;

  // The others are called only while this holds.
  bool is_listening() const { return is_listening_; }

  // Whether a derivative may be asked for through one of `inputs`.
  virtual bool Follows(absl::Span<const Tensor> inputs) const = 0;
  // `op` has just made `outputs`, which nothing else has seen yet.
  virtual void Record(const OpDef& op, absl::Span<const Tensor> inputs, const Attrs& attrs,
                      absl::Span<const Tensor> outputs, const std::source_location& location) = 0;
  // Calls `write`, which applies `op` to the variable that is input 0, and records what that makes of its value.
  virtual absl::Status RecordWrite(const OpDef& op, absl::Span<const Tensor> inputs, const Attrs& attrs,
                                   absl::FunctionRef<absl::Status()> write) = 0;
  // Traces `function`, runs it and records it as one operation, which has the derivative of that graph.
  virtual Tensors CallTraced(absl::FunctionRef<Tensors(const Tensors&)> function, const Tensors& arguments) = 0;

 protected:
  bool is_listening_ = false;
};

// One level of this thread's stack of scopes. Each starts with no name prefix, no control dependencies and no tape.
class Context {
 public:
  // Ops go to `graph`. If it is null they run at once, whatever scopes lie outside.
  explicit Context(GraphBuilder* graph);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // The innermost one. A thread starts with one that has no graph.
  static Context& Current();

  GraphBuilder* graph() const { return graph_.get(); }
  // Null unless a tape or an accumulator may want to hear of the ops that run at once.
  Recorder* listening_recorder() const { return recorder && recorder->is_listening() ? recorder.get() : nullptr; }

  // Goes before the name of each new node; empty, or ending in a slash.
  std::string name_prefix;
  // Each new node waits for the nodes of these.
  Tensors control_dependencies;
  // That of each new node which has none of its own.
  SourceLine location;
  // Whether stateful ops are chained in program order.
  bool orders_state = true;
  // Made by the first tape or accumulator.
  std::shared_ptr<Recorder> recorder;

 private:
  std::shared_ptr<GraphBuilder> graph_;
  Context* outer_;
};

// Adds "<name>/" to the names of the nodes made while it lives.
class NamePrefix {
 public:
  explicit NamePrefix(std::string_view name);
  ~NamePrefix();
  NamePrefix(const NamePrefix&) = delete;
  NamePrefix& operator=(const NamePrefix&) = delete;

 private:
  Context& context_;
  size_t outer_length_;
};

// The graph that an op on `operands` would go to, or null if it would run at once.
GraphBuilder* TargetGraph(absl::Span<const Tensor> operands);

// The line of the first of `operands` that was written outside the library.
std::source_location UserLocation(absl::Span<const Operand> operands);

// `tensors`, with each eager one that the function being traced captures replaced by its argument there.
Tensors AsCaptured(Tensors tensors);

// The outputs of an op, or its error.
class Results {
 public:
  explicit Results(absl::Status error) : error_(std::move(error)) {}
  explicit Results(Tensors tensors, Tensor node = {}) : tensors_(std::move(tensors)), node_(std::move(node)) {}

  const absl::Status& status() const { return error_; }
  // After an error, any index gives a tensor that carries it.
  Tensor operator[](int i) const { return error_.ok() ? tensors_[i] : Tensor(error_); }
  // All of them. After an error, `count_on_error` tensors that carry it.
  Tensors all(int64_t count_on_error = 1) const {
    return error_.ok() ? tensors_ : Tensors(count_on_error, Tensor(error_));
  }
  // A handle on the node itself, for control dependencies. It has no value.
  Tensor node() const { return error_.ok() ? node_ : Tensor(error_); }

 private:
  absl::Status error_;
  Tensors tensors_;
  Tensor node_;
};

// Applies `op`. In a graph the node is called `name` (by default the op's), under the prefix and made unique.
Results Apply(const OpDef& op, absl::Span<const Operand> operands, Attrs attrs = {}, std::string_view name = {});
Results ApplyToTensors(const OpDef& op, absl::Span<const Tensor> inputs, Attrs attrs = {}, std::string_view name = {},
                       SourceLine location = {});

// A tensor that carries `error`, which the current graph records too.
Tensor Fail(const absl::Status& error);

// Builds a body by calling `build` on arguments of the given types. It may capture from `parent`, and is not
// finished, so that the caller can line its arguments up with those of other bodies.
absl::StatusOr<std::shared_ptr<GraphBuilder>> Trace(std::string name, GraphBuilder* parent,
                                                    absl::Span<const Type> arguments,
                                                    absl::FunctionRef<Tensors(const Tensors&)> build);

// Applies the op of `node` to other inputs, with the context's control dependencies rather than its own. In a graph,
// shapes that do not fit fail only when a run reaches the copy.
Results Reapply(const Node& node, absl::Span<const Tensor> inputs);

// The hook by which an op runs at once. The room `eager` defines it and MapAtOnce. `inputs` are eager, and carry no
// error.
Results RunAtOnce(const OpDef& op, absl::Span<const Tensor> inputs, Attrs attrs, std::source_location location);

// A short cut for the commonest eager ops, which can neither fail nor need their shape rule: one that has
// OpDef::map_floats, on operands of one dtype that are scalars or have one shape. Undefined for any other.
Tensor MapAtOnce(const OpDef& op, absl::Span<const Operand> operands);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_CONTEXT_H_
