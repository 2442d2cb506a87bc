// Tensors to and from Eigen's matrices and arrays. It is not part of loopgrad.h, as Eigen is slow to compile.

#ifndef LOOPGRAD_EIGEN_H_
#define LOOPGRAD_EIGEN_H_

#include <Eigen/Core>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad {
namespace internal {
template <typename T>
using RowMajorArray = Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr bool FitsEigenSize(int64_t size, int fixed, int most) {
  return (fixed == Eigen::Dynamic || size == fixed) && (most == Eigen::Dynamic || size <= most);
}
}  // namespace internal

// A copy of any dense expression: of rank 1 if its type is a row or column vector, and else of rank 2.
template <typename Derived>
Tensor FromEigen(const Eigen::DenseBase<Derived>& matrix) {
  const internal::RowMajorArray<typename Derived::Scalar> rows = matrix.derived().array();
  const bool is_vector = Derived::IsVectorAtCompileTime && Derived::SizeAtCompileTime != 1;
  return Constant(absl::MakeConstSpan(rows.data(), rows.size()),
                  is_vector ? Shape{rows.size()} : Shape{rows.rows(), rows.cols()});
}

// A copy of a computed tensor, as in `ToEigen<Eigen::MatrixXd>(t)`. Rank 1 gives a column, unless `Matrix` is a row.
template <typename Matrix>
absl::StatusOr<Matrix> ToEigen(const Tensor& tensor) {
  using Scalar = typename Matrix::Scalar;
  const absl::StatusOr<absl::Span<const Scalar>> data = tensor.Data<Scalar>();
  if (!data.ok()) return data.status();
  std::vector<int64_t> sizes = tensor.shape().dims();
  while (sizes.size() < 2) sizes.insert(Matrix::RowsAtCompileTime == 1 ? sizes.begin() : sizes.end(), 1);
  if (sizes.size() > 2 || !internal::FitsEigenSize(sizes[0], Matrix::RowsAtCompileTime, Matrix::MaxRowsAtCompileTime) ||
      !internal::FitsEigenSize(sizes[1], Matrix::ColsAtCompileTime, Matrix::MaxColsAtCompileTime)) {
    const Shape wanted = {Matrix::MaxRowsAtCompileTime, Matrix::MaxColsAtCompileTime};
    return absl::InvalidArgumentError("a tensor of shape " + tensor.shape().ToString() +
                                      " does not fit an Eigen type of shape " + wanted.ToString());
  }
  return Matrix(Eigen::Map<const internal::RowMajorArray<Scalar>>(data->data(), sizes[0], sizes[1]));
}

}  // namespace loopgrad

#endif  // LOOPGRAD_EIGEN_H_
