// Repeating a tensor's elements.

#ifndef LOOPGRAD_OPS_ARRAY_BROADCASTING_H_
#define LOOPGRAD_OPS_ARRAY_BROADCASTING_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// `x` stretched to `shape` by NumPy's rules.
Tensor BroadcastTo(const Operand& x, const Operand& shape);
// `x` repeated `multiples[i]` times along each axis i.
Tensor Tile(const Operand& x, const Operand& multiples);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_BROADCASTING_H_
