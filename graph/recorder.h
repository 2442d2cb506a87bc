// How tapes and forward accumulators learn of the ops that run at once.

#ifndef LOOPGRAD_GRAPH_RECORDER_H_
#define LOOPGRAD_GRAPH_RECORDER_H_

#include <source_location>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// All that listen in one Context.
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

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_RECORDER_H_
