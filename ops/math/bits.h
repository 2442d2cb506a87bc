// The bits of numbers.

#ifndef LOOPGRAD_OPS_MATH_BITS_H_
#define LOOPGRAD_OPS_MATH_BITS_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Of integers, each bit by itself.
Tensor BitwiseAnd(const Operand& x, const Operand& y);
Tensor BitwiseOr(const Operand& x, const Operand& y);
Tensor BitwiseXor(const Operand& x, const Operand& y);
Tensor BitwiseNot(const Operand& x);

// How many bits of each integer are set, as a uint8.
Tensor PopulationCount(const Operand& x);

// `count` is held between 0 and one less than the width of `x`. A right shift of a signed integer keeps its sign.
Tensor LeftShift(const Operand& x, const Operand& count);
Tensor RightShift(const Operand& x, const Operand& count);

// The same bytes as another dtype. One that is narrower adds a last axis, and one that is wider takes it away.
Tensor Bitcast(const Operand& x, DType dtype);

// The float next to `x` in the direction of `toward`, subnormal ones included. Its slope by `x` is 1.
Tensor NextAfter(const Operand& x, const Operand& toward);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_MATH_BITS_H_
