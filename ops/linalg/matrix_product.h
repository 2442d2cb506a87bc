// The product of two matrices in memory. It stands apart from the ops so that Eigen is compiled once.

#ifndef LOOPGRAD_OPS_LINALG_MATRIX_PRODUCT_H_
#define LOOPGRAD_OPS_LINALG_MATRIX_PRODUCT_H_

#include <cstdint>

namespace loopgrad::internal {

// The sizes of a product, and whether each row-major operand is stored as its transpose.
struct ProductLayout {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool transpose_a;
  bool transpose_b;
};

// Sets `product` to a times b. T is float, double, int32_t or int64_t.
template <typename T>
void MultiplyMatrices(const ProductLayout& layout, const T* a, const T* b, T* product);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_MATRIX_PRODUCT_H_
