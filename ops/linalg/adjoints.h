// Conjugate transposes of matrices, which for real ones are their transposes.

#ifndef LOOPGRAD_OPS_LINALG_ADJOINTS_H_
#define LOOPGRAD_OPS_LINALG_ADJOINTS_H_

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/operators.h"

namespace loopgrad::internal {

inline Tensor Adjoint(const Tensor& a) { return Conj(MatrixTranspose(a)); }
inline Tensor AdjointTimes(const Tensor& a, const Tensor& b) { return MatMul(Conj(a), b, {.transpose_a = true}); }
inline Tensor TimesAdjoint(const Tensor& a, const Tensor& b) { return MatMul(a, Conj(b), {.transpose_b = true}); }

// The matrix that is its own adjoint and has the lower triangle of `a`, but for the imaginary parts of its diagonal.
inline Tensor FromLowerTriangle(const Tensor& a) {
  const Tensor whole = Tril(a) + Adjoint(Tril(a, -1));
  return IsComplex(a.dtype()) ? 0.5 * (whole + Adjoint(whole)) : whole;
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_ADJOINTS_H_
