#include "loopgrad/ops/array/labels.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {

absl::Status CheckLabels(const Type& data, const Type& labels) {
  if (!data.has_rank() || !labels.has_rank()) return absl::OkStatus();
  bool fits = labels.rank() <= data.rank();
  for (int axis = 0; fits && axis < labels.rank(); ++axis) fits = !labels.dim(axis).Contradicts(data.dim(axis));
  if (fits) return absl::OkStatus();
  return InvalidArgument("the shape of its data, ", data.shape(), ", must start with that of its indices, ",
                         labels.shape());
}

Tensor ShapeOfRows(const Tensor& count, const Tensor& data, const Tensor& labels) {
  const int rank = TypeOf(labels).rank();
  const Tensor row = ElementsFrom(ShapeOf(data), rank < 0 ? Rank(labels) : IntScalar(rank));
  return Concatenate({PackInts({count}), CastTo(row, count.dtype())});
}

Tensor LabelledRows(const Tensor& data, const Tensor& labels) {
  return TypeOf(labels).rank() == 1 ? data : Reshape(data, ShapeOfRows(Size(labels), data, labels));
}

Tensor CountOf(const Tensor& labels) { return Op("Max", {Concatenate({labels, {-1}}), 0}) + 1; }

absl::Status AssertSorted(const Tensor& labels) {
  const Tensor in_order = Concatenate({{0}, labels})[Slice(kOpen, -1)] <= labels;
  return Assert(All(in_order),
                "the segment_ids must be sorted, from zero up; UnsortedSegmentSum and its kin take any order")
      .status();
}

}  // namespace loopgrad::internal
