// Changing the order of axes, and of the elements along them.

#ifndef LOOPGRAD_OPS_ARRAY_REORDERING_H_
#define LOOPGRAD_OPS_ARRAY_REORDERING_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// `x` with its axes in reverse order.
Tensor Transpose(const Operand& x);
// The tensor whose axis i is axis `axes[i]` of `x`.
Tensor Transpose(const Operand& x, const Operand& axes);
// `x` backwards along `axis`.
Tensor Flip(const Operand& x, int axis = 0);
// `x` moved on by the scalar `shift` along `axis`. What leaves at one end enters at the other.
Tensor Roll(const Operand& x, const Operand& shift, int axis = 0);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_REORDERING_H_
