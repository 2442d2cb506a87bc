// Forward-mode derivatives of ops that run at once.

#ifndef LOOPGRAD_EAGER_FORWARD_ACCUMULATOR_H_
#define LOOPGRAD_EAGER_FORWARD_ACCUMULATOR_H_

#include <memory>
#include <vector>

#include "loopgrad/eager/tape.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {
namespace internal {
class Accumulator;
}  // namespace internal

// While it lives, each op of its thread also computes how its results change as the primals move along their
// tangents. It keeps no history: a tangent is freed with its tensor. Accumulators nest, and mix with tapes.
class ForwardAccumulator {
 public:
  // A primal is a float tensor or a variable's handle, and may be named only once.
  ForwardAccumulator(const Tensor& primal, const Tensor& tangent);
  ForwardAccumulator(const std::vector<Tensor>& primals, const std::vector<Tensor>& tangents);
  ~ForwardAccumulator();
  ForwardAccumulator(const ForwardAccumulator&) = delete;
  ForwardAccumulator& operator=(const ForwardAccumulator&) = delete;

  // The tangent of `y`.
  Tensor Jvp(const Tensor& y, Unconnected unconnected = Unconnected::kUndefined) const;

 private:
  std::shared_ptr<internal::Accumulator> accumulator_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_EAGER_FORWARD_ACCUMULATOR_H_
