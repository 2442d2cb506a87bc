// The product of the rows that have one label.

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/labels.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/segments.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/array/sorting.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/library/library.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/recurrences.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::Status ProductShape(ShapeContext& c) {
  const Type& data = c.input(0);
  const Type& labels = c.input(1);
  LG_RETURN_IF_ERROR(CheckLabels(data, labels));
  LG_RETURN_IF_ERROR(CheckRank(c.input(2), 0, "the number of segments"));
  Dims dims = c.PartialInts(2).value_or(Dims(1));
  if (dims[0].known() && dims[0].value() < 0)
    return InvalidArgument("the number of segments, ", dims[0], ", is negative");
  if (!data.has_rank() || !labels.has_rank()) return c.Output(Type::Any(data.dtype()));
  dims.insert(dims.end(), data.dims().begin() + labels.rank(), data.dims().end());
  return c.Output(Type::Tensor(data.dtype(), std::move(dims)));
}

LibraryCall ProductCall(absl::Span<const Type> inputs, absl::Span<const Type> outputs, const Attrs& /*attrs*/) {
  const Type& result = outputs[0];
  return {.function = LoopgradSegmentProd,
          .symbol = "LoopgradSegmentProd",
          .parameters = {AsParameter(result.dtype()), inputs[1].element_count(), CountAlong(result, 1, result.rank()),
                         result.dim(0), AsParameter(inputs[1].dtype())},
          .failure = "a segment id is not below the number of segments"};
}

// For each element along the last axis, the product of the others that have its label. The labels are sorted. Nothing
// is divided, so its own derivatives are right at zeros too.
Tensor ProductOfOthers(const Tensor& x, const Tensor& labels) {
  const auto of_one_side = [&](bool upward) {
    // Shifted leaves a zero in the gap, which must differ from every label.
    const Tensor nonzero = Maximum(labels, -1) + 2;
    const Tensor opens = Shifted(nonzero, upward) != nonzero;
    const Tensor closes = Shifted(nonzero, !upward) != nonzero;
    return SolveRecurrence(Where(closes, 0, x), BroadcastAs(Cast(opens, x.dtype()), x), upward);
  };
  return of_one_side(true) * of_one_side(false);
}

void ProductVjp(VjpContext& c) {
  const Tensor rows = LabelledRows(c.input(0), c.input(1));
  const Tensor given = Reshape(c.input(1), {-1});
  const Tensor order = ArgSort(given);
  const Tensor labels = Take(given, order);
  const auto swap = [](const Tensor& t) { return SwapWithLast(t, IntScalar(0)); };
  const auto of_segment = [&](const Tensor& t) { return swap(Take(t, Maximum(labels, 0))); };
  const Tensor x = swap(Take(rows, order));
  // The recurrence runs on through all segments, so a NaN or an infinity must not enter it.
  const Tensor product = of_segment(c.output());
  const Tensor others = Where(IsFinite(product), ProductOfOthers(Where(IsFinite(x), x, 1), labels), product / x);
  const Tensor gradient = swap(Times(Where(labels < 0, 0, of_segment(c.cotangent())), others));
  c.Add(0, ReshapeAs(Take(gradient, ArgSort(order)), c.input(0)));
}

Tensors ExpandSortedProduct(const ExpandContext& c) {
  absl::Status status = CheckRank(c.type(1), 1, "its segment_ids");
  if (status.ok()) status = AssertSorted(c.input(1));
  return {status.ok() ? SegmentProd(c.input(0), c.input(1), CountOf(c.input(1))) : Tensor(status)};
}

}  // namespace

void AddSegmentProductOps(OpTable& table) {
  table.Add({.name = "UnsortedSegmentProd",
             .signature = "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T; T in numeric, "
                          "Tindices in integer, Tnumsegments in integer",
             .traits = kMayFail,
             .cost = Cost::kReduction,
             .shape = ProductShape,
             .vjp = ProductVjp,
             .library_call = ProductCall});
  table.Add({.name = "SegmentProd",
             .signature = "data: T, segment_ids: Tindices -> output: T; T in numeric, Tindices in integer",
             .traits = kMayFail,
             .cost = Cost::kReduction,
             .expand = ExpandSortedProduct,
             .vjp = ProductVjp});
}

}  // namespace internal

Tensor SegmentProd(const Operand& x, const Operand& labels, const Operand& count) {
  return internal::Op("UnsortedSegmentProd", {x, labels, count});
}

}  // namespace loopgrad
