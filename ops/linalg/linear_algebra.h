// Solving and factoring. The last two axes of a tensor are a matrix's rows and columns; any others are a batch.

#ifndef LOOPGRAD_OPS_LINALG_LINEAR_ALGEBRA_H_
#define LOOPGRAD_OPS_LINALG_LINEAR_ALGEBRA_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Each matrix with its rows and columns exchanged.
Tensor MatrixTranspose(const Operand& a);

// The `x` for which MatMul(a, x) is `b`, which is one vector or has a matrix for each in `a`. It is an error if `a` is
// singular.
Tensor Solve(const Operand& a, const Operand& b);
// The inverse. It is an error if `a` is singular.
Tensor Inverse(const Operand& a);

// How SolveTriangular reads its matrix.
struct TriangularOptions {
  // Reads the lower triangle rather than the upper.
  bool lower = true;
  // Solves with the transpose of that triangle.
  bool transpose = false;
};

// Like Solve, for a triangular matrix. Batches broadcast, and a zero on the diagonal gives infinities or NaN.
Tensor SolveTriangular(const Operand& a, const Operand& b, TriangularOptions options = {});

// The lower triangular `l` for which `l` times its transpose is the symmetric `a`; NaN unless `a` is positive
// definite. Only the lower triangle of `a` is read, but its gradient is symmetric.
Tensor Cholesky(const Operand& a);
// Solve(a, b), given Cholesky(a).
Tensor CholeskySolve(const Operand& factor, const Operand& b);

// The determinant. Its gradient at a singular matrix is an error.
Tensor Det(const Operand& a);
// The logarithm of the determinant's absolute value, without overflow.
Tensor LogAbsDet(const Operand& a);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_LINALG_LINEAR_ALGEBRA_H_
