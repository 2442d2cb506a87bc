// The kernels that take their elements one after another.

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/library/library.h"

namespace loopgrad::internal {
namespace {

// Gaussian elimination on the bands of one matrix, in the place of the `m` columns of `x`. False if it is singular.
template <typename T>
bool SolveBands(const T* bands, T* x, int64_t n, int64_t m, bool exchanges_rows, T* scratch) {
  // The three elements of a row from the column that is being cleared.
  struct Row {
    T first;
    T second;
    T third;
  };
  // Row i of the triangular factor has these three, from its diagonal on.
  T* main = scratch;
  T* upper = scratch + n;
  T* fill = scratch + 2 * n;
  Row pivot = {bands[n], n > 1 ? bands[0] : T{}, {}};
  for (int64_t i = 0; i < n; ++i) {
    T* sides = x + i * m;
    const bool is_last = i + 1 == n;
    Row below = is_last ? Row{} : Row{bands[2 * n + i + 1], bands[n + i + 1], i + 2 < n ? bands[i + 1] : T{}};
    if (exchanges_rows && std::abs(below.first) > std::abs(pivot.first)) {
      std::swap(pivot, below);
      std::swap_ranges(sides, sides + m, sides + m);
    }
    if (pivot.first == T{}) return false;
    const T factor = below.first / pivot.first;
    for (int64_t j = 0; j < m && !is_last; ++j) sides[m + j] -= factor * sides[j];
    main[i] = pivot.first;
    upper[i] = pivot.second;
    fill[i] = pivot.third;
    pivot = {below.second - factor * pivot.second, below.third - factor * pivot.third, {}};
  }
  for (int64_t j = 0; j < m; ++j) {
    T next = x[(n - 1) * m + j] /= main[n - 1];
    T after_next = {};
    for (int64_t i = n - 2; i >= 0; --i) {
      const T solved = (x[i * m + j] - fill[i] * after_next - upper[i] * next) / main[i];
      after_next = std::exchange(next, x[i * m + j] = solved);
    }
  }
  return true;
}

// Puts the indices of the `k` largest of `row` at the front of `order`.
template <typename T>
void RankRow(const T* row, int64_t* order, int64_t length, int64_t k) {
  const auto above = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
  const auto comes_first = [&](int64_t i, int64_t j) {
    return above(row[i], row[j]) || (i < j && !above(row[j], row[i]));
  };
  std::iota(order, order + length, 0);
  std::nth_element(order, order + k, order + length, comes_first);
  std::sort(order, order + k, comes_first);
}

double LogAddExp(double a, double b) {
  if (a == b) return a + std::log(2.0);  // Infinities too.
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// Integers wrap.
template <typename T>
T Product(T a, T b) {
  if constexpr (std::integral<T>)
    return static_cast<T>(static_cast<std::make_unsigned_t<T>>(a) * static_cast<std::make_unsigned_t<T>>(b));
  return a * b;
}

}  // namespace

int LoopgradTridiagonalSolve(void* const* buffers, const int64_t* parameters) {
  const int64_t n = parameters[2];
  const int64_t m = parameters[3];
  const auto solve = [&]<typename T> {
    for (int64_t i = 0; i < parameters[1] && n * m > 0; ++i) {
      T* x = static_cast<T*>(buffers[2]) + i * n * m;
      std::copy_n(static_cast<const T*>(buffers[1]) + i * n * m, n * m, x);
      if (SolveBands(static_cast<const T*>(buffers[0]) + i * 3 * n, x, n, m, parameters[4] != 0,
                     static_cast<T*>(buffers[3])))
        continue;
      std::fill_n(x, n * m, T(NAN));
    }
  };
  const auto dtype = static_cast<DType>(parameters[0]);
  DispatchFloat(HeldAs(dtype), [&]<typename T> {
    IsComplex(dtype) ? solve.template operator()<std::complex<T>>() : solve.template operator()<T>();
  });
  return 0;
}

int LoopgradTopK(void* const* buffers, const int64_t* parameters) {
  const int64_t length = parameters[2];
  const int64_t k = parameters[3];
  auto* order = static_cast<int64_t*>(buffers[4]);
  for (int64_t i = 0; i < parameters[1] && k > 0; ++i) {
    DispatchNumeric(static_cast<DType>(parameters[0]), [&]<typename T> {
      const T* row = static_cast<const T*>(buffers[0]) + i * length;
      RankRow(row, order, length, k);
      std::transform(order, order + k, static_cast<T*>(buffers[2]) + i * k, [&](int64_t at) { return row[at]; });
    });
    DispatchInteger(static_cast<DType>(parameters[4]),
                    [&]<typename T> { std::copy_n(order, k, static_cast<T*>(buffers[3]) + i * k); });
  }
  return 0;
}

int LoopgradCumulativeLogSumExp(void* const* buffers, const int64_t* parameters) {
  const int64_t length = parameters[2];
  const int64_t stride = parameters[3];
  const bool is_exclusive = parameters[4] != 0;
  const bool is_reversed = parameters[5] != 0;
  DispatchFloat(static_cast<DType>(parameters[0]), [&]<typename T> {
    for (int64_t line = 0; line < parameters[1] * stride; ++line) {
      const int64_t start = line / stride * stride * length + line % stride;
      double total = -std::numeric_limits<double>::infinity();
      for (int64_t k = 0; k < length; ++k) {
        const int64_t at = start + (is_reversed ? length - 1 - k : k) * stride;
        const double before = std::exchange(total, LogAddExp(total, static_cast<const T*>(buffers[0])[at]));
        static_cast<T*>(buffers[2])[at] = static_cast<T>(is_exclusive ? before : total);
      }
    }
  });
  return 0;
}

int LoopgradSegmentProd(void* const* buffers, const int64_t* parameters) {
  const int64_t width = parameters[2];
  const int64_t count = parameters[3];
  const auto label_of = [&](int64_t i) {
    return DispatchInteger(static_cast<DType>(parameters[4]),
                           [&]<typename T>() -> int64_t { return static_cast<const T*>(buffers[1])[i]; });
  };
  return DispatchNumeric(static_cast<DType>(parameters[0]), [&]<typename T> {
    T* products = static_cast<T*>(buffers[3]);
    std::fill_n(products, count * width, 1);
    for (int64_t i = 0; i < parameters[1]; ++i) {
      const int64_t label = label_of(i);
      if (label >= count) return 1;
      if (label < 0) continue;
      const T* row = static_cast<const T*>(buffers[0]) + i * width;
      std::transform(row, row + width, products + label * width, products + label * width, Product<T>);
    }
    return 0;
  });
}

}  // namespace loopgrad::internal
