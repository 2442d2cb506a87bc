// Reading a tensor's shape, and giving its elements another.

#ifndef LOOPGRAD_OPS_ARRAY_RESHAPING_H_
#define LOOPGRAD_OPS_ARRAY_RESHAPING_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// The sizes of `x` at run time, as an int32 vector.
Tensor Dimensions(const Operand& x);
// The number of its elements, as an int32 scalar.
Tensor Size(const Operand& x);
// Its size along `axis`. Here and everywhere, a negative axis counts from the end.
Tensor Size(const Operand& x, int axis);
// The number of its axes, as an int32 scalar.
Tensor Rank(const Operand& x);

// The same elements in row-major order under `shape`, in which one size may be -1 for "the rest".
Tensor Reshape(const Operand& x, const Operand& shape);
// `x` with a new axis of size 1, which is `axis` of the result.
Tensor ExpandDims(const Operand& x, int axis);
// `x` without its axes of size 1.
Tensor Squeeze(const Operand& x);
// `x` without `axis`, whose size must be 1.
Tensor Squeeze(const Operand& x, int axis);
// `x`, known from here on to fit `shape`. A run in which it does not fails.
Tensor EnsureShape(const Operand& x, const Shape& shape);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_RESHAPING_H_
