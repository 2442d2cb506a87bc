// Factoring and solving one small row-major matrix of order `n` in place. Whether a pivot comes out as exactly zero
// depends on the order of the operations, so the interpreter and native code both use these.

#ifndef LOOPGRAD_OPS_LINALG_ELIMINATION_H_
#define LOOPGRAD_OPS_LINALG_ELIMINATION_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace loopgrad::internal::elimination {

// A larger matrix gains from blocking.
inline constexpr int64_t kMaxOrder = 48;

// The functions are static lest the linker choose one copy: that for native code is optimised harder.

template <typename T>
static void SubtractMultiple(T* __restrict row, T factor, const T* __restrict other, int64_t length) {
  for (int64_t j = 0; j < length; ++j) row[j] -= factor * other[j];
}

// Reads only the lower triangle. If the matrix is not positive definite, the factor's triangle is NaN.
template <typename T>
static void Cholesky(T* a, int64_t n) {
  bool is_positive = true;
  // Each column of the factor is also kept as a row of the upper triangle, where vectors can run along it.
  for (int64_t j = 0; j < n; ++j) {
    T* column = a + j * n;
    const T diagonal = column[j];
    std::fill(column + j, column + n, 0);
    for (int64_t k = 0; k < j; ++k) SubtractMultiple(column + j, column[k], a + k * n + j, n - j);
    const T rest = diagonal + column[j];
    is_positive = is_positive && !(rest <= 0);
    column[j] = std::sqrt(rest);
    for (int64_t i = j + 1; i < n; ++i) a[i * n + j] = column[i] = (a[i * n + j] + column[i]) / column[j];
  }
  for (int64_t i = 0; i < n; ++i) std::fill(a + i * n + i + 1, a + i * n + n, 0);
  for (int64_t i = 0; i < n && !is_positive; ++i) std::fill_n(a + i * n, i + 1, std::numeric_limits<T>::quiet_NaN());
}

// Replaces the `m` right-hand sides in `b` by their solutions, reading only one triangle of `a`.
template <typename T>
static void SolveTriangular(const T* a, T* b, int64_t n, int64_t m, bool lower) {
  for (int64_t done = 0; done < n; ++done) {
    const int64_t i = lower ? done : n - 1 - done;
    for (int64_t j = 0; j < m; ++j) b[i * m + j] /= a[i * n + i];
    for (int64_t k = lower ? i + 1 : 0; k < (lower ? n : i); ++k)
      SubtractMultiple(b + k * m, a[k * n + i], b + i * m, m);
  }
}

// Makes `a` upper triangular with partial pivoting, and does the same to the rows of `b`. Returns the sign of the
// exchanges, or zero if a pivot is zero.
template <typename T>
static int Eliminate(T* a, T* b, int64_t n, int64_t m) {
  int sign = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i) pivot = std::abs(a[i * n + k]) > std::abs(a[pivot * n + k]) ? i : pivot;
    if (a[pivot * n + k] == 0) return 0;
    if (pivot != k) {
      sign = -sign;
      std::swap_ranges(a + k * n + k, a + k * n + n, a + pivot * n + k);
      std::swap_ranges(b + k * m, b + k * m + m, b + pivot * m);
    }
    for (int64_t i = k + 1; i < n; ++i) {
      const T factor = a[i * n + k] / a[k * n + k];
      SubtractMultiple(a + i * n + k + 1, factor, a + k * n + k + 1, n - k - 1);
      SubtractMultiple(b + i * m, factor, b + k * m, m);
    }
  }
  return sign;
}

// As SolveTriangular, for all of `a`, which it overwrites. Returns false if a pivot is zero.
template <typename T>
static bool Solve(T* a, T* b, int64_t n, int64_t m) {
  if (Eliminate(a, b, n, m) == 0) return false;
  SolveTriangular(a, b, n, m, /*lower=*/false);
  return true;
}

// The sign of the determinant, and the logarithm of its magnitude. It overwrites `a`.
template <typename T>
static void LogDeterminant(T* a, int64_t n, T& sign, T& log_magnitude) {
  const bool has_nan = std::any_of(a, a + n * n, [](T element) { return std::isnan(element); });
  sign = has_nan ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(Eliminate(a, a, n, 0));
  log_magnitude = std::log(std::abs(sign));
  for (int64_t i = 0; i < n && sign != 0; ++i) {
    const T pivot = a[i * n + i];
    sign *= std::isnan(pivot) ? pivot : std::copysign(T{1}, pivot);
    log_magnitude += std::log(std::abs(pivot));
  }
}

}  // namespace loopgrad::internal::elimination

#endif  // LOOPGRAD_OPS_LINALG_ELIMINATION_H_
