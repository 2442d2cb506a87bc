// Reading and changing the elements that a tensor of indices names. An index that is negative or too large is an error.

#ifndef LOOPGRAD_OPS_ARRAY_GATHERING_H_
#define LOOPGRAD_OPS_ARRAY_GATHERING_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// The slices of `x` at `indices` along `axis`. The axes of `indices` take the place of that axis.
Tensor Take(const Operand& x, const Operand& indices, int axis = 0);
// `x[i, j, ...]` for each list i, j, ... along the last axis of `indices`.
Tensor Gather(const Operand& x, const Operand& indices);

// A tensor like `x` in which what Gather would read is `updates`. Of equal indices, the last counts.
Tensor ScatterSet(const Operand& x, const Operand& indices, const Operand& updates);
// A tensor like `x` in which `updates` are added to what Gather would read. Of equal indices, all count.
Tensor ScatterAdd(const Operand& x, const Operand& indices, const Operand& updates);

// A tensor like `x` whose row at the scalar `index` is `row`, broadcast. A loop that carries `x` changes it in place.
Tensor SetRow(const Operand& x, const Operand& index, const Operand& row);
// The same with `row` added.
Tensor AddToRow(const Operand& x, const Operand& index, const Operand& row);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_GATHERING_H_
