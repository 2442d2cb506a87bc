// Matrices that are mostly zeros.

#ifndef LOOPGRAD_OPS_LINALG_SPARSE_H_
#define LOOPGRAD_OPS_LINALG_SPARSE_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// The diagonals of a tridiagonal matrix, or of a batch, each of one length. Element i of each lies in row i, so the
// first of `lower` and the last of `upper` are not read.
struct Tridiagonal {
  Tensor lower;
  Tensor main;
  Tensor upper;
};

// MatMul and Solve for such a matrix, in linear time. `b` has a vector or a matrix for each. A singular one gives NaN.
Tensor TridiagonalMatMul(const Tridiagonal& a, const Operand& b);
Tensor TridiagonalSolve(const Tridiagonal& a, const Operand& b);

// MatMul(a, b) for the matrix `a` of `rows` that has `values` at the (row, column) pairs `indices`. Values at one place
// add up. `b` is a vector or a matrix.
Tensor SparseMatMul(const Operand& indices, const Operand& values, const Operand& rows, const Operand& b);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_LINALG_SPARSE_H_
