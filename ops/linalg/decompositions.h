// Orthogonal decompositions of matrices, or of batches of them, and the matrix exponential. For complex ones, a
// transpose is a conjugate transpose. Their singular values and eigenvalues are real, and so is the largest element of
// each eigenvector and of each column of `v`.

#ifndef LOOPGRAD_OPS_LINALG_DECOMPOSITIONS_H_
#define LOOPGRAD_OPS_LINALG_DECOMPOSITIONS_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// `q` has orthonormal columns, as many as the smaller size of the matrix, and `r` is upper triangular.
struct QrFactors {
  Tensor q;
  Tensor r;
};

// The factors for which MatMul(q, r) is `a`.
QrFactors Qr(const Operand& a);

// `s` has the singular values, largest first. `u` and `v` have one orthonormal column for each.
struct SvdFactors {
  Tensor u;
  Tensor s;
  Tensor v;
};

// The factors for which `u` times Diag(s) times the transpose of `v` is `a`.
SvdFactors Svd(const Operand& a);

// The eigenvalues, smallest first, and an orthonormal column of `vectors` for each.
struct Eigenpairs {
  Tensor values;
  Tensor vectors;
};

// Of the symmetric matrix whose lower triangle is that of `a`.
Eigenpairs Eigh(const Operand& a);

// The exponential of a square matrix.
Tensor MatrixExp(const Operand& a);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_LINALG_DECOMPOSITIONS_H_
