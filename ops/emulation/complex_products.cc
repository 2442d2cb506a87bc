#include "loopgrad/ops/emulation/complex_products.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/labels.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/segments.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/array/sorting.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

Tensor Counts(const Tensor& like) { return Ones(ShapeOf(like), kInt32); }

// Nothing unless it is a number.
std::optional<int64_t> LengthOf(const Tensor& z, int axis) {
  const Type type = TypeOf(z);
  const absl::StatusOr<int> index = NormalizeAxis(axis, type.rank());
  return type.has_rank() && index.ok() && type.dim(*index).known() ? std::optional(type.dim(*index).value())
                                                                   : std::nullopt;
}

// Makes each element the product of those up to it along `axis`, by reaching twice as far back at each step.
Tensor ByDoubling(Tensor z, int axis, absl::FunctionRef<Tensor(const Tensor& z, const Tensor& reach)> reached) {
  if (const std::optional<int64_t> length = LengthOf(z, axis)) {
    for (int64_t reach = 1; reach < *length; reach *= 2) z *= reached(z, IntScalar(reach));
    return z;
  }
  const Tensor length = Cast(DimOf(z, axis), kInt64);
  const auto is_short = [&](const Tensor& reach, const Tensor& /*products*/) { return reach < length; };
  const auto step = [&](const Tensor& reach, const Tensor& products) {
    return std::pair(2 * reach, products * reached(products, Cast(reach, kInt32)));
  };
  return ReshapeAs(While(is_short, step, std::pair(IntScalar(1, kInt64), z), {.name = "doubling"}).second, z);
}

// Along an axis that stays, with a size of 1.
Tensor ProductAlong(Tensor z, int axis) {
  const std::optional<int64_t> length = LengthOf(z, axis);
  if (!length) {
    const Tensor is_first = Cumsum(Counts(z), axis) == 1;
    const Tensor product = Sum(Where(is_first, Cumprod(z, axis, {.reverse = true}), 0), axis, {.keep_dims = true});
    return Where(DimOf(z, axis) == 0, 1, product);
  }
  if (*length == 0) return 1 + Sum(z, axis, {.keep_dims = true});
  for (int64_t left = *length; left > 1; left -= left / 2) {
    const Tensors parts = SplitInto(z, {left / 2, left / 2, left % 2}, axis);
    z = Concatenate({parts[0] * parts[1], parts[2]}, axis);
  }
  return z;
}

// The first element of each matrix that is marked.
Tensor FirstInMatrix(const Tensor& marks) {
  const Tensor counts = Cast(marks, kInt32);
  return marks && Cumsum(counts, -1) == 1 && Cumsum(Sum(counts, -1, {.keep_dims = true}), -2, {.exclusive = true}) == 0;
}

}  // namespace

Tensor ComplexCumprod(const ExpandContext& c) {
  if (c.type(1).rank() > 0) return Tensor(InvalidArgument("its axis must be a scalar"));
  const std::optional<Sizes> axes = c.Ints(1);
  if (!axes) return Tensor(NotKnownYet("its axis"));
  const auto axis = static_cast<int>(axes->front());
  const bool is_reversed = c.attrs().Bool("reverse");
  const Tensor before = Cumsum(Counts(c.input(0)), axis, {.exclusive = true, .reverse = is_reversed});
  const auto shifted = [&](const Tensor& x, const Tensor& reach) {
    return Where(before >= reach, Roll(x, is_reversed ? -reach : reach, axis), 1);
  };
  return ByDoubling(c.attrs().Bool("exclusive") ? shifted(c.input(0), IntScalar(1)) : c.input(0), axis, shifted);
}

Tensor ComplexProd(const ExpandContext& c) {
  const std::optional<Sizes> axes = c.Ints(1);
  if (!axes) return Tensor(NotKnownYet("its axes"));
  Tensor z = c.input(0);
  for (int64_t axis : *axes) z = ProductAlong(z, static_cast<int>(axis));
  return Sum(z, c.input(1), {.keep_dims = c.attrs().Bool("keep_dims")});
}

// The rows are sorted by label and multiplied up as in Cumprod, so that the last of each segment has its product.
Tensor ComplexSegmentProd(const ExpandContext& c) {
  if (const absl::Status status = CheckLabels(c.type(0), c.type(1)); !status.ok()) return Tensor(status);
  const Tensor given = Reshape(c.input(1), {-1});
  const Tensor length = DimOf(given, 0);
  const Tensor order = ArgSort(given);
  const Tensor labels = Take(given, order);
  const Tensor places = Iota(length);
  const auto swap = [](const Tensor& x) { return SwapWithLast(x, IntScalar(0)); };
  const auto in_segment = [&](const Tensor& x, const Tensor& reach) {
    return Where(places >= reach && Roll(labels, reach, 0) == labels, Roll(x, reach, -1), 1);
  };
  const Tensor products = ByDoubling(swap(Take(LabelledRows(c.input(0), c.input(1)), order)), -1, in_segment);
  const Tensor is_last = places == length - 1 || Roll(labels, -1, 0) != labels;
  const Tensor rows = swap(Where(is_last, products, 0));
  const auto by_segment = [&](const Tensor& x) { return SegmentSum(x, labels, c.input(2)); };
  return Where(by_segment(Counts(rows)) > 0, by_segment(rows), 1);
}

// Elimination that takes the largest element left as each pivot. It marks rows and columns rather than exchange them.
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
    pivots.push_back(Squeeze(Where(is_odd, -pivot, pivot), -1));
    rest -= column * DivNoNan(row, pivot);
    is_left = is_left && !is_row && !is_column;
  }
  return Concatenate(pivots, -1);
}

}  // namespace loopgrad::internal
