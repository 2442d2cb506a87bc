// Factoring and solving one row-major square matrix in memory. These stand apart from the ops so that Eigen is
// compiled once. T is float or double.

#ifndef LOOPGRAD_OPS_LINALG_FACTORIZATIONS_H_
#define LOOPGRAD_OPS_LINALG_FACTORIZATIONS_H_

#include <cstdint>

namespace loopgrad::internal {

template <typename T>
struct SquareMatrix {
  // Replaces the matrix, of which only the lower triangle is read, by its Cholesky factor. If it is not positive
  // definite the factor's triangle is NaN.
  void FactorCholesky();
  // Replaces the `columns` right-hand sides in `rhs` by their solutions, with partial pivoting, and overwrites the
  // matrix. Returns false if a pivot is zero.
  bool Solve(T* rhs, int64_t columns);
  // Replaces the right-hand sides in `rhs` by their solutions, reading only one triangle.
  void SolveTriangular(bool lower, T* rhs, int64_t columns) const;
  // Replaces the matrix by its LU factors. A singular matrix has sign 0.
  void LogDeterminant(T& sign, T& log_magnitude);
  // Exchanges rows and columns in place.
  void Transpose();

  T* data;
  int64_t order;
};

extern template struct SquareMatrix<float>;
extern template struct SquareMatrix<double>;

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_FACTORIZATIONS_H_
