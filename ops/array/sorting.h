// Putting elements in order, and looking them up. Indices are int32.

#ifndef LOOPGRAD_OPS_ARRAY_SORTING_H_
#define LOOPGRAD_OPS_ARRAY_SORTING_H_

#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/array/selection.h"

namespace loopgrad {

// `x` in ascending order along its last axis. Equal elements keep their order, and NaN comes last.
Tensor Sort(const Operand& x);
// The index along that axis that each element of Sort(x) comes from.
Tensor ArgSort(const Operand& x);

// Where SearchSorted puts a value among those that equal it.
enum class Side : uint8_t { kLeft, kRight };

// For each of `values`, the index at which it would go into the ascending vector `sorted`.
Tensor SearchSorted(const Operand& sorted, const Operand& values, Side side = Side::kLeft);

// The distinct elements of a vector in the order in which they first occur, and for each element its index among them.
ValuesAndIndices Unique(const Operand& x);
// The elements of the vector `x` that the vector `y` lacks, and their indices in `x`.
ValuesAndIndices SetDifference(const Operand& x, const Operand& y);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_SORTING_H_
