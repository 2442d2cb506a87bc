// Finding elements by their values.

#ifndef LOOPGRAD_OPS_ARRAY_SELECTION_H_
#define LOOPGRAD_OPS_ARRAY_SELECTION_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// An int64 matrix with the coordinates of each element that is true or not zero, in row-major order, for Gather.
Tensor ArgWhere(const Operand& x);

// Elements, and int32 indices along the last axis.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

// The `k` largest elements along the last axis, largest first. Equal ones keep their order, and NaN is the largest.
ValuesAndIndices TopK(const Operand& x, const Operand& k);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_SELECTION_H_
