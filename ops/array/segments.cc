#include "loopgrad/ops/array/segments.h"

#include <limits>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/labels.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/selection.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// DynamicPartition makes a few nodes for each part.
constexpr int64_t kMaxPartitions = 1 << 16;

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin };

// What a reduction starts from.
Tensor Neutral(Reduction how, DType dtype, bool finite) {
  Array neutral = Array::Scalar(dtype, 0);
  if (how != Reduction::kMax && how != Reduction::kMin) return EagerTensor(neutral);
  DispatchNumeric(dtype, [&]<typename T> {
    using Limits = std::numeric_limits<T>;
    const bool infinite = Limits::has_infinity && !finite;
    const T highest = infinite ? Limits::infinity() : Limits::max();
    *neutral.data<T>() = how == Reduction::kMin ? highest : (infinite ? -highest : Limits::lowest());
  });
  return EagerTensor(neutral);
}

Tensor Reduce(Reduction how, const Tensor& data, const Tensor& labels, const Tensor& count, bool finite) {
  const std::string_view op = how == Reduction::kMax   ? "TensorScatterMax"
                              : how == Reduction::kMin ? "TensorScatterMin"
                                                       : "TensorScatterAdd";
  const Tensor start = Full(ShapeOfRows(count, data, labels), Neutral(how, data.dtype(), finite));
  return Scatter(op, start, ExpandDims(labels, -1), data);
}

Tensors ExpandUnsorted(const ExpandContext& c, Reduction how) {
  absl::Status status = CheckLabels(c.type(0), c.type(1));
  status.Update(CheckRank(c.type(2), 0, "the number of segments"));
  if (const std::optional<Sizes> count = c.Ints(2); status.ok() && count && count->front() < 0) {
    status = InvalidArgument("the number of segments, ", count->front(), ", is negative");
  }
  if (!status.ok()) return {Tensor(status)};
  const Tensor& labels = c.input(1);
  const Tensor count = CastTo(c.input(2), labels.dtype());
  // Rows with negative labels go to a spare row in front, which shifts the others by one. That one is looked up by the
  // label, so that a label out of range fails there, under the number that the user gave it.
  const Tensor kept = Op("Maximum", {labels, 0});
  const Tensor rows = kept + Take(Ones(PackInts({Op("Maximum", {count, 1})}), labels.dtype()), kept);
  const Tensor targets = Op("SelectV2", {labels < 0, 0, rows});
  const Tensor reduced = Reduce(how, c.input(0), targets, count + 1, /*finite=*/true);
  // The type of a slice would not tell that it has `count` rows, unless that is fixed.
  return {c.type(2).fixed_values() ? reduced[Slice(1, kOpen)] : Take(reduced, Iota(count) + 1)};
}

// A segment with no rows is zero.
Tensors ExpandSorted(const ExpandContext& c, Reduction how) {
  absl::Status status = CheckRank(c.type(1), 1, "its segment_ids");
  status.Update(CheckLabels(c.type(0), c.type(1)));
  if (status.ok()) status = AssertSorted(c.input(1));
  if (!status.ok()) return {Tensor(status)};
  const Tensor& data = c.input(0);
  const Tensor& labels = c.input(1);
  const Tensor count = CountOf(labels);
  const Tensor reduced = Reduce(how, data, labels, count, /*finite=*/false);
  if (how == Reduction::kSum) return {reduced};
  const Tensor members = Reduce(Reduction::kSum, FilledAs(data, 1), labels, count, /*finite=*/false);
  if (how != Reduction::kMean) return {Op("SelectV2", {members > 0, reduced, 0})};
  return {Op(IsFloat(data.dtype()) ? "RealDiv" : "TruncateDiv", {reduced, Op("Maximum", {members, 1})})};
}

// The rows that count for a result share its cotangent equally. The expansion would do, but for its Assert, which
// would give the gradient's loops an effect.
void SortedVjp(VjpContext& c, Reduction how) {
  const Tensor& data = c.input(0);
  const Tensor& labels = c.input(1);
  const Tensor cotangent = Take(c.cotangent(), labels);
  if (how == Reduction::kSum) return c.Add(0, cotangent);
  const Tensor counts =
      how == Reduction::kMean ? FilledAs(data, 1) : CastTo(data == Take(c.output(), labels), data.dtype());
  const Tensor members = Take(Reduce(Reduction::kSum, counts, labels, CountOf(labels), /*finite=*/false), labels);
  c.Add(0, Op("SelectV2", {counts > 0, cotangent / Op("Maximum", {members, 1}), 0}));
}

Tensors ExpandStitch(const ExpandContext& c) {
  const int count = c.input_count() / 2;
  Tensors labels;
  Tensors rows;
  for (int i = 0; i < count; ++i) {
    if (const absl::Status status = CheckLabels(c.type(count + i), c.type(i)); !status.ok()) return {Tensor(status)};
    labels.push_back(Reshape(c.input(i), {-1}));
    rows.push_back(LabelledRows(c.input(count + i), c.input(i)));
  }
  const Tensor all_labels = Concatenate(labels);
  const Tensor all_rows = Concatenate(rows);
  const Tensor zeros = Zeros(ShapeOfRows(CountOf(all_labels), all_rows, all_labels), c.input(count).dtype());
  return {ScatterSet(zeros, ExpandDims(all_labels, -1), all_rows)};
}

Tensors ExpandPartition(const ExpandContext& c) {
  const int64_t count = c.attrs().Int("num_partitions");
  if (count < 1 || count > kMaxPartitions) return {Tensor(InvalidArgument("cannot make ", count, " parts"))};
  if (const absl::Status status = CheckLabels(c.type(0), c.type(1)); !status.ok()) return {Tensor(status)};
  const Tensor rows = LabelledRows(c.input(0), c.input(1));
  // Looking each label up leaves it as it is, and checks its range.
  const Tensor labels = Take(Iota(IntScalar(count)), Reshape(c.input(1), {-1}));
  Tensors parts;
  for (int part = 0; part < count; ++part) parts.push_back(Gather(rows, ArgWhere(labels == part)));
  return parts;
}

void AddReduction(OpTable& table, std::string_view name, Reduction how) {
  const uint32_t traits = how == Reduction::kSum || how == Reduction::kMean ? kMayFail | kLinear : kMayFail;
  table.Add({.name = Text("Segment", name),
             .signature = "data: T, segment_ids: Tindices -> output: T; T in numeric, Tindices in integer",
             .traits = traits,
             .cost = Cost::kReduction,
             .expand = [how](const ExpandContext& c) { return ExpandSorted(c, how); },
             .vjp = [how](VjpContext& c) { SortedVjp(c, how); }});
  if (how == Reduction::kMean) return;  // TensorFlow has no unsorted mean.
  table.Add({.name = Text("UnsortedSegment", name),
             .signature = "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T; T in numeric, "
                          "Tindices in integer, Tnumsegments in integer",
             .traits = traits,
             .cost = Cost::kReduction,
             .expand = [how](const ExpandContext& c) { return ExpandUnsorted(c, how); }});
}

}  // namespace

void AddSegmentOps(OpTable& table) {
  AddReduction(table, "Sum", Reduction::kSum);
  AddReduction(table, "Mean", Reduction::kMean);
  AddReduction(table, "Max", Reduction::kMax);
  AddReduction(table, "Min", Reduction::kMin);
  table.Add({.name = "DynamicStitch",
             .signature = "indices: N*int32, data: N*T -> merged: T",
             .traits = kLinear | kMayFail,
             .expand = ExpandStitch});
  table.AddAlias("ParallelDynamicStitch", "DynamicStitch");
  table.Add({.name = "DynamicPartition",
             .signature = "data: T, partitions: int32 -> outputs: num_partitions*T; num_partitions: int",
             .traits = kLinear | kMayFail,
             .cost = Cost::kReduction,
             .expand = ExpandPartition});
}

}  // namespace internal

Tensor SegmentSum(const Operand& x, const Operand& labels, const Operand& count) {
  return internal::Op("UnsortedSegmentSum", {x, labels, count});
}

Tensor SegmentMax(const Operand& x, const Operand& labels, const Operand& count) {
  return internal::Op("UnsortedSegmentMax", {x, labels, count});
}

Tensor SegmentMin(const Operand& x, const Operand& labels, const Operand& count) {
  return internal::Op("UnsortedSegmentMin", {x, labels, count});
}

}  // namespace loopgrad
