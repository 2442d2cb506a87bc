// Applying a function to its own result until that stops changing.
#ifndef LOOPGRAD_GRADIENTS_ITERATION_H_
#define LOOPGRAD_GRADIENTS_ITERATION_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

struct Iteration {
  // It ends when no element changes by more than `tolerance` times the largest element, or times `least_scale`.
  double tolerance;
  double least_scale;
  int maximum_iterations;
  std::string name;
};

// In a graph, a While that is marked as a fixed point and fails the run unless it converges. Otherwise it runs at once.
absl::StatusOr<Tensors> Iterate(absl::FunctionRef<absl::StatusOr<Tensors>(const Tensors&)> step, const Tensors& initial,
                                const Iteration& iteration);

// How to solve for a derivative of `node`; nothing unless Iterate made it.
std::optional<Iteration> DerivativeIteration(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_ITERATION_H_
