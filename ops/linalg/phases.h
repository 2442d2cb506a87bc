// A complex eigenvector, or a pair of singular vectors, is settled only up to a factor of magnitude one. The routines
// make the *anchor* of each eigenvector and of each column of `v`, its largest element, real and positive. So as the
// matrix changes, each vector also spins by whatever keeps its anchor real.

#ifndef LOOPGRAD_OPS_LINALG_PHASES_H_
#define LOOPGRAD_OPS_LINALG_PHASES_H_

#include <string_view>

#include "absl/types/span.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// Among the attributes that a rule is given: its cotangents only stand in for others, and tell nothing of the phases.
inline constexpr std::string_view kStandInsAttr = " stand_ins";

// The row of factors that make the anchor of each of the `columns` real and positive.
Tensor StandardPhases(const Tensor& columns);

// For the `vectors` of an Eigh, or `u` and `v` of an Svd: their `tangents` with that spin added, and the transpose of
// that for their `cotangents`. Those of real vectors stay as they are.
Tensors TangentsWithSpin(absl::Span<const Tensor> vectors, Tensors tangents);
Tensors CotangentsWithSpin(absl::Span<const Tensor> vectors, Tensors cotangents);

// A scalar 1 for those `cotangents` to be multiplied by. TensorFlow chooses other phases, so a graph that it runs fails
// there if a result depends on them.
Tensor OneUnlessPhasesDiffer(absl::Span<const Tensor> vectors, absl::Span<const Tensor> cotangents);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_PHASES_H_
