// Products of matrices and tensors.

#ifndef LOOPGRAD_OPS_LINALG_PRODUCTS_H_
#define LOOPGRAD_OPS_LINALG_PRODUCTS_H_

#include <string_view>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Which operands of MatMul have their last two axes exchanged first.
struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

// The matrix product, as NumPy's `@`: leading axes are batches and broadcast, and a vector is a row on the left or a
// column on the right. An operand of unknown rank must not be a vector.
Tensor MatMul(const Operand& a, const Operand& b, MatMulOptions options = {});

// Einstein summation of one or two tensors, as in "ij,jk->ik" or "...ii->...". Without "->" the result has the axes of
// any "...", and then the letters that occur once, in alphabetical order.
Tensor Einsum(std::string_view equation, const Operand& x);
Tensor Einsum(std::string_view equation, const Operand& x, const Operand& y);

// The cross product of the vectors of three elements along the last axes of `a` and `b`, which have one shape.
Tensor Cross(const Operand& a, const Operand& b);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_LINALG_PRODUCTS_H_
