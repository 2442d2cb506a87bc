// For the derivatives of ops that go along the last axis one element at a time.

#ifndef LOOPGRAD_OPS_MATH_RECURRENCES_H_
#define LOOPGRAD_OPS_MATH_RECURRENCES_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad::internal {

// Solves s[i] = d[i] + x[i + 1] * s[i + 1] along the last axis, or with i - 1 for i + 1 if `upward`.
Tensor SolveRecurrence(const Tensor& x, const Tensor& d, bool upward);

// `x` moved one place along its last axis, toward the end if `upward`, with a zero in the gap.
Tensor Shifted(const Tensor& x, bool upward);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_MATH_RECURRENCES_H_
