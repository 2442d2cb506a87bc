// Reverse-mode derivatives of ops that run at once.

#ifndef LOOPGRAD_EAGER_TAPE_H_
#define LOOPGRAD_EAGER_TAPE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/state/variables.h"

namespace loopgrad {
namespace internal {
class TapeState;
}  // namespace internal

// What a GradientTape watches, and for how long it lasts.
struct TapeOptions {
  // Whether it answers any number of times. Otherwise its first answer stops it and frees what it holds.
  bool persistent = false;
  // Whether it watches each trainable variable that is read.
  bool watch_accessed_variables = true;
};

// The gradient by a tensor from which no recorded path leads to the target.
enum class Unconnected : uint8_t {
  kUndefined,  // Tensor().
  kZeros,
};

// From its construction on, records the ops of its thread that use a watched tensor or a recorded result. It keeps
// only the values that their derivatives read, and drops an op once nothing can ask about it. Tapes nest. One that is
// made in a graph or a Jit function differentiates that graph.
class GradientTape {
 public:
  // Starts recording.
  explicit GradientTape(const TapeOptions& options = {});
  ~GradientTape();
  GradientTape(const GradientTape&) = delete;
  GradientTape& operator=(const GradientTape&) = delete;

  // Records the uses of `x` from now on.
  void Watch(const Tensor& x);
  void Watch(const Variable& x) { Watch(x.handle()); }
  // The variables that it watches.
  std::vector<Variable> WatchedVariables() const;

  // Stops recording. A tape may change threads only while it is stopped.
  void Stop();
  // Goes on recording, on this thread. It is an error if it has not stopped.
  absl::Status Start();
  // Forgets all that it has recorded and watched, and that it has answered.
  void Reset();

  // The gradient of the sum of `y` by `x`.
  Tensor Gradient(const Tensor& y, const Tensor& x, Unconnected unconnected = Unconnected::kUndefined);
  Tensor Gradient(const Tensor& y, const Variable& x, Unconnected unconnected = Unconnected::kUndefined);
  // The same by each of `xs`, in one backward pass.
  std::vector<Tensor> Gradients(const Tensor& y, const std::vector<Tensor>& xs,
                                Unconnected unconnected = Unconnected::kUndefined);
  std::vector<Tensor> Gradients(const Tensor& y, const std::vector<Variable>& xs,
                                Unconnected unconnected = Unconnected::kUndefined);
  // The gradients of the sum of `ys[i] * cotangents[i]`, over all elements and all i. Tensor() stands for ones.
  std::vector<Tensor> Vjp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                          const std::vector<Tensor>& cotangents, Unconnected unconnected = Unconnected::kUndefined);

 private:
  friend class StopRecording;

  std::shared_ptr<internal::TapeState> tape_;
};

// Lists the trainable variables that its thread reads while it lives.
class VariableWatcher {
 public:
  VariableWatcher();
  ~VariableWatcher();
  VariableWatcher(const VariableWatcher&) = delete;
  VariableWatcher& operator=(const VariableWatcher&) = delete;

  // In the order of their first reads.
  std::vector<Variable> WatchedVariables() const;

 private:
  std::shared_ptr<internal::TapeState> tape_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_EAGER_TAPE_H_
