#include "loopgrad/compiler/support/small_systems.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace loopgrad::internal::native {
namespace {

using Method = SmallSystems::Method;

template <typename T>
void Cholesky(T* a, int64_t n) {
  bool is_positive = true;
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      T rest = a[i * n + j];
      for (int64_t k = 0; k < j; ++k) rest -= a[i * n + k] * a[j * n + k];
      is_positive = is_positive && !(i == j && rest <= 0);
      a[i * n + j] = i == j ? std::sqrt(rest) : rest / a[j * n + j];
    }
    std::fill(a + i * n + i + 1, a + i * n + n, 0);
  }
  for (int64_t i = 0; i < n && !is_positive; ++i) std::fill_n(a + i * n, i + 1, std::numeric_limits<T>::quiet_NaN());
}

template <typename T>
void SubtractMultiple(T* __restrict row, T factor, const T* __restrict other, int64_t length) {
  for (int64_t j = 0; j < length; ++j) row[j] -= factor * other[j];
}

template <typename T>
void Substitute(const T* a, T* b, int64_t n, int64_t m, bool lower) {
  for (int64_t done = 0; done < n; ++done) {
    const int64_t i = lower ? done : n - 1 - done;
    for (int64_t j = 0; j < m; ++j) b[i * m + j] /= a[i * n + i];
    for (int64_t k = lower ? i + 1 : 0; k < (lower ? n : i); ++k)
      SubtractMultiple(b + k * m, a[k * n + i], b + i * m, m);
  }
}

template <typename T>
bool Eliminate(T* a, T* b, int64_t n, int64_t m) {
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i) pivot = std::abs(a[i * n + k]) > std::abs(a[pivot * n + k]) ? i : pivot;
    if (a[pivot * n + k] == 0) return false;
    if (pivot != k) {
      std::swap_ranges(a + k * n + k, a + k * n + n, a + pivot * n + k);
      std::swap_ranges(b + k * m, b + k * m + m, b + pivot * m);
    }
    for (int64_t i = k + 1; i < n; ++i) {
      const T factor = a[i * n + k] / a[k * n + k];
      SubtractMultiple(a + i * n + k + 1, factor, a + k * n + k + 1, n - k - 1);
      SubtractMultiple(b + i * m, factor, b + k * m, m);
    }
  }
  return true;
}

template <typename T>
bool FactorAll(const SmallSystems& systems, T* a, T* b) {
  const auto [method, count, n, m] = systems;
  for (int64_t i = 0; i < count; ++i, a += n * n, b += n * m) {
    if (method == Method::kGeneral && !Eliminate(a, b, n, m)) return false;
    method == Method::kCholesky ? Cholesky(a, n) : Substitute(a, b, n, m, method == Method::kLower);
  }
  return true;
}

}  // namespace

bool LoopgradFactor(int64_t method, int64_t count, int64_t order, int64_t columns, int64_t element_bytes,
                    void* matrices, void* sides) {
  const SmallSystems systems{static_cast<Method>(method), count, order, columns};
  return element_bytes == sizeof(float)
             ? FactorAll(systems, static_cast<float*>(matrices), static_cast<float*>(sides))
             : FactorAll(systems, static_cast<double*>(matrices), static_cast<double*>(sides));
}

}  // namespace loopgrad::internal::native
