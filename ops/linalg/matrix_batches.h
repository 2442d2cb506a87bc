// Tensors as batches of matrices: the last two axes are rows and columns, and the others number the matrices.

#ifndef LOOPGRAD_OPS_LINALG_MATRIX_BATCHES_H_
#define LOOPGRAD_OPS_LINALG_MATRIX_BATCHES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/array.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad::internal {

// The type of a batch of matrices, taken apart.
struct MatrixType {
  // Fails if `type` has fewer than two dimensions.
  static absl::StatusOr<MatrixType> Of(const Type& type);
  // Fails too if the matrices cannot be square.
  static absl::StatusOr<MatrixType> OfSquare(const Type& type);

  MatrixType Transposed(bool transpose) const { return transpose ? MatrixType{batch, columns, rows} : *this; }
  // Put together again.
  Type type() const;

  Type batch;  // A tensor with one element per matrix. Its rank may be unknown.
  Dim rows;
  Dim columns;
};

// The rows and the columns of each matrix in `x`.
inline int64_t Rows(const Array& x) { return x.dim(x.rank() - 2); }
inline int64_t Columns(const Array& x) { return x.dim(x.rank() - 1); }

// Visits each matrix of `result` and those of `a` and `b` that broadcast to it, by their first elements' indices.
void ForEachMatrix(const Array& a, const Array& b, const Array& result,
                   absl::FunctionRef<void(int64_t a_start, int64_t b_start, int64_t result_start)> visit);

// `x` with the scalar `axis` and its last axis exchanged. Neither the axis nor the rank need be known.
Tensor SwapWithLast(const Operand& x, const Tensor& axis);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_MATRIX_BATCHES_H_
