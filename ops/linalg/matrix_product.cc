#include "loopgrad/ops/linalg/matrix_product.h"

#include <Eigen/Core>
#include <algorithm>

#include "loopgrad/ops/math/scalar_math.h"

namespace loopgrad::internal {
namespace {

// Up to this many multiplications, packing the operands costs more than it saves.
constexpr double kMaxUnpackedWork = 512;
// A deeper float32 product is a sum in float64 of products over stretches of its depth. They are longer for a large
// result, each pass over which costs more.
constexpr int64_t kMinStretch = 512;
constexpr int64_t kStretchPerRow = 16;

template <typename T>
void MultiplyByLoops(const ProductLayout& layout, const T* a, const T* b, T* product) {
  const auto [rows, depth, columns, transpose_a, transpose_b] = layout;
  const int64_t a_step = transpose_a ? rows : 1;
  const int64_t b_step = transpose_b ? 1 : columns;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const int64_t row = transpose_a ? i : i * depth;
      const int64_t column = transpose_b ? j * depth : j;
      T sum = 0;
      for (int64_t k = 0; k < depth; ++k)
        sum = scalar::kPlus(sum, scalar::kTimes(a[row + k * a_step], b[column + k * b_step]));
      product[i * columns + j] = sum;
    }
  }
}

template <typename T, int kOrder>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, kOrder>;

// Calls `use` with a view of `data`. A transposed row-major matrix is a column-major one.
template <typename T, typename Use>
void WithView(const T* data, int64_t rows, int64_t columns, bool transposed, Use use) {
  if (transposed) {
    use(Eigen::Map<const Matrix<T, Eigen::ColMajor>>(data, rows, columns));
  } else {
    use(Eigen::Map<const Matrix<T, Eigen::RowMajor>>(data, rows, columns));
  }
}

// Over `length` of the depth, from `first` on.
template <typename T>
void MultiplyStretch(const ProductLayout& layout, const T* a, const T* b, int64_t first, int64_t length, T* product) {
  Eigen::Map<Matrix<T, Eigen::RowMajor>> result(product, layout.rows, layout.columns);
  WithView(a, layout.rows, layout.depth, layout.transpose_a, [&](const auto& left) {
    WithView(b, layout.depth, layout.columns, layout.transpose_b, [&](const auto& right) {
      result.noalias() = left.middleCols(first, length) * right.middleRows(first, length);
    });
  });
}

template <typename T>
void MultiplyByEigen(const ProductLayout& layout, const T* a, const T* b, T* product) {
  const int64_t stretch = std::max(kMinStretch, kStretchPerRow * std::min(layout.rows, layout.columns));
  if (!std::same_as<T, float> || layout.depth <= stretch)
    return MultiplyStretch(layout, a, b, 0, layout.depth, product);
  Eigen::Map<Eigen::ArrayX<T>> result(product, layout.rows * layout.columns);
  Eigen::ArrayXd totals = Eigen::ArrayXd::Zero(result.size());
  for (int64_t first = 0; first < layout.depth; first += stretch) {
    MultiplyStretch(layout, a, b, first, std::min(stretch, layout.depth - first), product);
    totals += result.template cast<double>();
  }
  result = totals.cast<T>();
}

}  // namespace

template <typename T>
void MultiplyMatrices(const ProductLayout& layout, const T* a, const T* b, T* product) {
  if constexpr (std::floating_point<T>) {
    if (static_cast<double>(layout.rows * layout.columns) * static_cast<double>(layout.depth) > kMaxUnpackedWork) {
      MultiplyByEigen(layout, a, b, product);
      return;
    }
  }
  MultiplyByLoops(layout, a, b, product);
}

template void MultiplyMatrices(const ProductLayout&, const float*, const float*, float*);
template void MultiplyMatrices(const ProductLayout&, const double*, const double*, double*);
template void MultiplyMatrices(const ProductLayout&, const int32_t*, const int32_t*, int32_t*);
template void MultiplyMatrices(const ProductLayout&, const int64_t*, const int64_t*, int64_t*);

}  // namespace loopgrad::internal
