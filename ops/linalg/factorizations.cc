#include "loopgrad/ops/linalg/factorizations.h"

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <cmath>
#include <limits>

#include "loopgrad/ops/linalg/elimination.h"

namespace loopgrad::internal {
namespace {

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Factorizations of this type work in place.
template <typename T>
using View = Eigen::Ref<Matrix<T>>;

template <typename T>
View<T> ViewOf(T* data, int64_t rows, int64_t columns) {
  Eigen::Map<Matrix<T>> map(data, rows, columns);
  return map;
}

// Whether some pivot of LU factors is so much smaller than an element above it that it may be a rounding error.
template <typename T>
bool HasCancelledPivot(const View<T>& lu) {
  const T error = std::sqrt(std::numeric_limits<T>::epsilon());
  for (int64_t i = 0; i < lu.rows(); ++i) {
    for (int64_t k = i + 1; k < lu.cols(); ++k) {
      if (std::abs(lu(k, k)) <= error * std::abs(lu(i, k))) return true;
    }
  }
  return false;
}

}  // namespace

template <typename T>
void SquareMatrix<T>::FactorCholesky() {
  if (order <= elimination::kMaxOrder) return elimination::Cholesky(data, order);
  View<T> matrix = ViewOf(data, order, order);
  if (Eigen::LLT<View<T>>(matrix).info() != Eigen::Success) matrix.fill(std::numeric_limits<T>::quiet_NaN());
  matrix.template triangularView<Eigen::StrictlyUpper>().setZero();
}

template <typename T>
bool SquareMatrix<T>::Solve(T* rhs, int64_t columns) {
  if (order <= elimination::kMaxOrder) return elimination::Solve(data, rhs, order, columns);
  View<T> matrix = ViewOf(data, order, order);
  Matrix<T> given = matrix;
  const Eigen::PartialPivLU<View<T>> lu(matrix);
  if ((matrix.diagonal().array() == 0).any()) return false;
  // Blocks round equal rows differently, and so leave a trace of what plain elimination cancels exactly.
  if (HasCancelledPivot<T>(matrix)) return elimination::Solve(given.data(), rhs, order, columns);
  View<T> solution = ViewOf(rhs, order, columns);
  solution = lu.permutationP() * solution;
  matrix.template triangularView<Eigen::UnitLower>().solveInPlace(solution);
  matrix.template triangularView<Eigen::Upper>().solveInPlace(solution);
  return true;
}

template <typename T>
void SquareMatrix<T>::SolveTriangular(bool lower, T* rhs, int64_t columns) const {
  if (order <= elimination::kMaxOrder) return elimination::SolveTriangular(data, rhs, order, columns, lower);
  const View<T> matrix = ViewOf(data, order, order);
  View<T> solution = ViewOf(rhs, order, columns);
  if (lower) {
    matrix.template triangularView<Eigen::Lower>().solveInPlace(solution);
  } else {
    matrix.template triangularView<Eigen::Upper>().solveInPlace(solution);
  }
}

template <typename T>
void SquareMatrix<T>::LogDeterminant(T& sign, T& log_magnitude) {
  if (order <= elimination::kMaxOrder) return elimination::LogDeterminant(data, order, sign, log_magnitude);
  log_magnitude = 0;
  View<T> matrix = ViewOf(data, order, order);
  sign = static_cast<T>(Eigen::PartialPivLU<View<T>>(matrix).permutationP().determinant());
  for (int64_t i = 0; i < order; ++i) {
    const T pivot = matrix(i, i);
    sign *= std::isnan(pivot) ? pivot : static_cast<T>((pivot > 0) - (pivot < 0));
    log_magnitude += std::log(std::abs(pivot));
  }
}

template <typename T>
void SquareMatrix<T>::Transpose() {
  for (int64_t i = 0; i < order; ++i) {
    for (int64_t j = 0; j < i; ++j) std::swap(data[i * order + j], data[j * order + i]);
  }
}

template struct SquareMatrix<float>;
template struct SquareMatrix<double>;

}  // namespace loopgrad::internal
