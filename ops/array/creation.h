// Making tensors from a few numbers.

#ifndef LOOPGRAD_OPS_ARRAY_CREATION_H_
#define LOOPGRAD_OPS_ARRAY_CREATION_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Zeros, or ones. A `shape` is a list such as `{2, 3}`, or an integer vector such as `Dimensions(x)`.
Tensor Zeros(const Operand& shape, DType dtype = kFloat64);
Tensor Ones(const Operand& shape, DType dtype = kFloat64);
// The scalar `value` everywhere.
Tensor Full(const Operand& shape, const Operand& value);

// 0, 1, ... up to but without `stop`.
Tensor Range(const Operand& stop);
// `start`, `start + step`, ... up to but without `stop`, which must not lie behind `start`.
Tensor Range(const Operand& start, const Operand& stop, const Operand& step = 1);
// `count` evenly spaced floats from `start` to `stop`, both included.
Tensor LinSpace(const Operand& start, const Operand& stop, const Operand& count);
// `indices` with a new last axis of size `depth`, which is 1 at each index and else 0.
Tensor OneHot(const Operand& indices, const Operand& depth, DType dtype = kFloat64);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_CREATION_H_
