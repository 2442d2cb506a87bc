// The diagonals of matrices, or of batches of them. Diagonal `k` lies `k` places above the main one.

#ifndef LOOPGRAD_OPS_ARRAY_DIAGONALS_H_
#define LOOPGRAD_OPS_ARRAY_DIAGONALS_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// The identity matrix of `n` rows.
Tensor Eye(const Operand& n, DType dtype = kFloat64);
// The square matrix that has `values` on diagonal `k` and zeros elsewhere.
Tensor Diag(const Operand& values, int k = 0);
// Diagonal `k` of `a`.
Tensor Diagonal(const Operand& a, int k = 0);
// `a` with `values` on diagonal `k`.
Tensor SetDiagonal(const Operand& a, const Operand& values, int k = 0);
// The sum of the main diagonal.
Tensor Trace(const Operand& a);
// `a` with zeros above diagonal `k`.
Tensor Tril(const Operand& a, int k = 0);
// `a` with zeros below diagonal `k`.
Tensor Triu(const Operand& a, int k = 0);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_DIAGONALS_H_
