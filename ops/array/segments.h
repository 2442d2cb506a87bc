// Combining the rows that have one label.

#ifndef LOOPGRAD_OPS_ARRAY_SEGMENTS_H_
#define LOOPGRAD_OPS_ARRAY_SEGMENTS_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// `count` rows, of which row i is the sum of the rows of `x` whose label is i. The shape of `x` starts with that of
// `labels`, which may be in any order. A row with a negative label is left out.
Tensor SegmentSum(const Operand& x, const Operand& labels, const Operand& count);
// The same for the largest and the smallest. A row that has no label is the dtype's lowest or highest finite number.
Tensor SegmentMax(const Operand& x, const Operand& labels, const Operand& count);
Tensor SegmentMin(const Operand& x, const Operand& labels, const Operand& count);

// The same for the product. A row that has no label is ones.
Tensor SegmentProd(const Operand& x, const Operand& labels, const Operand& count);

// SegmentSum(Take(x, indices), labels, count), for a vector of `labels` that is sorted.
Tensor SparseSegmentSum(const Operand& x, const Operand& indices, const Operand& labels, const Operand& count);
// The same for the mean. A row that has no label is zeros.
Tensor SparseSegmentMean(const Operand& x, const Operand& indices, const Operand& labels, const Operand& count);
// The same for the sum over the square root of the number of its terms.
Tensor SparseSegmentSqrtN(const Operand& x, const Operand& indices, const Operand& labels, const Operand& count);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_SEGMENTS_H_
