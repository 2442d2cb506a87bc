#include "loopgrad/ops/linalg/matrix_batches.h"

#include <numeric>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/broadcast_runs.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {

absl::StatusOr<MatrixType> MatrixType::Of(const Type& type) {
  if (!type.has_rank()) return MatrixType{.batch = Type::Any(type.dtype())};
  const int rank = type.rank();
  if (rank < 2) return InvalidArgument("needs a matrix or a batch of matrices, but got ", type);
  return MatrixType{.batch = Type::Tensor(type.dtype(), Dims(type.dims().begin(), type.dims().end() - 2)),
                    .rows = type.dim(rank - 2),
                    .columns = type.dim(rank - 1)};
}

absl::StatusOr<MatrixType> MatrixType::OfSquare(const Type& type) {
  LG_ASSIGN_OR_RETURN(const MatrixType matrix, Of(type));
  const std::optional<Dim> order = Merge(matrix.rows, matrix.columns);
  if (!order) return InvalidArgument("needs square matrices, but got ", type);
  return MatrixType{.batch = matrix.batch, .rows = *order, .columns = *order};
}

Type MatrixType::type() const {
  if (!batch.has_rank()) return Type::Any(batch.dtype());
  Dims dims(batch.dims().begin(), batch.dims().end());
  dims.insert(dims.end(), {rows, columns});
  return Type::Tensor(batch.dtype(), std::move(dims));
}

void ForEachMatrix(const Array& a, const Array& b, const Array& result,
                   absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  if (result.size() == 0) return;
  const auto batch = [](const Array& x) { return absl::MakeConstSpan(x.sizes()).first(x.rank() - 2); };
  const auto area = [](const Array& x) { return Rows(x) * Columns(x); };
  ForEachRun(batch(result), {batch(a), batch(b)}, [&](const BroadcastRun& run) {
    for (int64_t i = 0; i < run.length; ++i) {
      visit(run.At(0, i) * area(a), run.At(1, i) * area(b), (run.start + i) * area(result));
    }
  });
}

Tensor SwapWithLast(const Operand& x, const Tensor& axis) {
  Tensor tensor = x.tensor();
  const int rank = TypeOf(tensor).rank();
  if (const std::optional<Sizes> known = TypeOf(axis).known_values(); known && rank >= 0) {
    const absl::StatusOr<int> chosen = NormalizeAxis((*known)[0], rank);
    if (!chosen.ok()) return Fail(chosen.status());
    if (*chosen == rank - 1) return tensor;
    std::vector<int64_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[*chosen], order.back());
    return Op("Transpose", {x, order});
  }
  const Tensor count = Op("Size", {ShapeOf(tensor)});
  const Tensor chosen = Cast(axis, kInt32) % count;
  const Tensor axes = Op("Range", {0, count, 1});
  return Op("Transpose", {x, Where(axes == chosen, count - 1, Where(axes == count - 1, chosen, axes))});
}

}  // namespace loopgrad::internal
