#include "loopgrad/ops/emulation/complex_products.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

Tensor Counts(const Tensor& like) { return Ones(ShapeOf(like), kInt32); }

// Each element becomes the product of those up to it, by reaching twice as far back at each step.
Tensor RunningProducts(const Tensor& z, int64_t axis, CumulativeOptions options) {
  const Type type = TypeOf(z);
  if (!type.has_rank()) return Tensor(NotKnownYet("its rank"));
  const absl::StatusOr<int> index = NormalizeAxis(axis, type.rank());
  if (!index.ok()) return Tensor(index.status());
  if (!type.dim(*index).is_fixed()) return Tensor(NotKnownYet("the length of its axis"));
  const Tensor before = Cumsum(Counts(z), axis, {.exclusive = true, .reverse = options.reverse});
  const auto shifted = [&](const Tensor& x, int64_t reach) {
    return Where(before >= reach, Roll(x, options.reverse ? -reach : reach, *index), 1);
  };
  Tensor products = options.exclusive ? shifted(z, 1) : z;
  for (int64_t reach = 1; reach < type.dim(*index).most(); reach *= 2) products *= shifted(products, reach);
  return products;
}

// The first element of each matrix that is marked.
Tensor FirstInMatrix(const Tensor& marks) {
  const Tensor counts = Cast(marks, kInt32);
  return marks && Cumsum(counts, -1) == 1 && Cumsum(Sum(counts, -1, {.keep_dims = true}), -2, {.exclusive = true}) == 0;
}

}  // namespace

Tensor ComplexCumprod(const ExpandContext& c) {
  const std::optional<Sizes> axis = c.Ints(1);
  if (!axis) return Tensor(NotKnownYet("its axis"));
  if (c.type(1).rank() != 0) return Tensor(InvalidArgument("its axis must be a scalar"));
  return RunningProducts(c.input(0), axis->front(), {c.attrs().Bool("exclusive"), c.attrs().Bool("reverse")});
}

Tensor ComplexProd(const ExpandContext& c) {
  const std::optional<Sizes> axes = c.Ints(1);
  if (!axes) return Tensor(NotKnownYet("its axes"));
  Tensor z = c.input(0);
  for (int64_t axis : *axes) {
    const Tensor is_last = Cumsum(Counts(z), axis, {.reverse = true}) == 1;
    const Tensor last = Sum(Where(is_last, RunningProducts(z, axis, {}), 0), axis, {.keep_dims = true});
    z = Where(Any(is_last, axis, {.keep_dims = true}), last, 1);
  }
  return Sum(z, c.input(1), {.keep_dims = c.attrs().Bool("keep_dims")});
}

// Elimination that takes the largest element left as each pivot, so that a singular matrix has its zeros last.
Tensor SignedPivots(const Tensor& a) {
  const Type type = TypeOf(a);
  if (!type.has_rank() || !type.dims().back().known()) return Tensor(NotKnownYet("the order of its matrices"));
  const int64_t order = type.dims().back().value();
  if (order == 0) return Diagonal(a);
  Tensor rest = a;
  Tensor is_left = Counts(a) == 1;
  Tensors pivots;
  for (int64_t k = 0; k < order; ++k) {
    const Tensor sizes = Where(is_left, Abs(StopGradient(rest)), -1);
    const Tensor is_pivot = FirstInMatrix(is_left && !(sizes < Max(sizes, {-2, -1}, {.keep_dims = true})));
    const Tensor is_row = Any(is_pivot, -1, {.keep_dims = true});
    const Tensor is_column = Any(is_pivot, -2, {.keep_dims = true});
    const Tensor row = Sum(Where(is_row, rest, 0), -2, {.keep_dims = true});
    const Tensor column = Sum(Where(is_column, rest, 0), -1, {.keep_dims = true});
    const Tensor pivot = Sum(Where(is_column, row, 0), -1, {.keep_dims = true});
    const Tensor counts = Cast(is_left, kInt32);
    const Tensor is_odd =
        Sum(Where(is_pivot, Cumsum(counts, -1) + Cumsum(counts, -2), 0), {-2, -1}, {.keep_dims = true}) % 2 == 1;
    // A zero before the last eliminates nothing, so only a derivative of zero is right. Its root makes any other
    // infinite.
    const Tensor factor = k + 1 < order ? Where(pivot == 0, Sqrt(pivot), pivot) : pivot;
    pivots.push_back(Squeeze(Where(is_odd, -factor, factor), -1));
    rest -= column * DivNoNan(row, pivot);
    is_left = is_left && !is_row && !is_column;
  }
  return Concatenate(pivots, -1);
}

}  // namespace loopgrad::internal
