// Asking about, pausing and adding to what this thread's tapes and accumulators record.

#ifndef LOOPGRAD_EAGER_RECORDING_H_
#define LOOPGRAD_EAGER_RECORDING_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "loopgrad/eager/tape.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {
namespace internal {
class Pause;
}  // namespace internal

// Whether ops on computed tensors run at once: false in a GraphScope, and while a function is traced.
bool IsEager();
// Whether a tape or an accumulator is recording.
bool IsRecording();
// Whether one of those would record an op on the computed `inputs`.
bool WouldRecord(const std::vector<Tensor>& inputs);

// While it lives, nothing is recorded. A graph cannot pause, so in one this is an error: use StopGradient.
class StopRecording {
 public:
  // Pauses all tapes and accumulators that have started by now.
  StopRecording();
  // Pauses only `tape`.
  explicit StopRecording(GradientTape& tape);
  ~StopRecording();
  StopRecording(const StopRecording&) = delete;
  StopRecording& operator=(const StopRecording&) = delete;

 private:
  std::unique_ptr<internal::Pause> pause_;
};

// From a cotangent for each output of an operation to one for each input. Tensor() stands for zero, and will do for
// an input that is not `wanted`. Forward mode needs it to be linear in the cotangents, and made of ops.
using BackwardFunction =
    std::function<std::vector<Tensor>(const std::vector<Tensor>& cotangents, const std::vector<bool>& wanted)>;

// Who takes an operation's backward function. The others see its outputs as they were computed.
enum class RecordOn : uint8_t { kAll, kTapes, kAccumulators };

// Returns `outputs`, which any host code has computed from `inputs`, with `backward` as their derivative. That is
// called later, so it must own what it uses. It is an error in a graph: use CustomGradient.
std::vector<Tensor> RecordOperation(std::string_view name, const std::vector<Tensor>& inputs,
                                    const std::vector<Tensor>& outputs, BackwardFunction backward,
                                    RecordOn on = RecordOn::kAll);

}  // namespace loopgrad

#endif  // LOOPGRAD_EAGER_RECORDING_H_
