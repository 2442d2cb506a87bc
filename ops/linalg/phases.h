// A complex eigenvector, or a pair of singular vectors, is settled only up to a factor of magnitude one. The routines
// make the *anchor* of each eigenvector and of each column of `v`, its largest element, real and positive. So as the
// matrix changes, each vector also spins by whatever keeps its anchor real.

#ifndef LOOPGRAD_OPS_LINALG_PHASES_H_
#define LOOPGRAD_OPS_LINALG_PHASES_H_

#include "absl/types/span.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// The row of factors that make the anchor of each of the `columns` real and positive.
Tensor StandardPhases(const Tensor& columns);

// For the `vectors` of an Eigh, or `u` and `v` of an Svd: their `tangents` with that spin added, and the transpose of
// that for their `cotangents`. Those of real vectors stay as they are.
Tensors TangentsWithSpin(absl::Span<const Tensor> vectors, Tensors tangents);
Tensors CotangentsWithSpin(absl::Span<const Tensor> vectors, Tensors cotangents);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_PHASES_H_
