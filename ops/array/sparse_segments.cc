// Sums and means of rows that are taken from a table, as embeddings use them.

#include <string>
#include <string_view>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/labels.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/segments.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/array/sorting.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// What a segment's sum is divided by: 1, the number of its rows, or the root of that.
enum class Divisor : uint8_t { kOne, kCount, kRootOfCount };

absl::Status CheckIndicesAndLabels(const ExpandContext& c) {
  LG_RETURN_IF_ERROR(CheckRank(c.type(1), 1, "its indices"));
  LG_RETURN_IF_ERROR(CheckRank(c.type(2), 1, "its segment_ids"));
  if (c.type(1).dim(0).Contradicts(c.type(2).dim(0))) return InvalidArgument("needs a segment id for each index");
  return c.input_count() > 3 ? CheckRank(c.type(3), 0, "its number of rows") : absl::OkStatus();
}

// `count` rows of zeros, with each of `rows` added at its element of `targets`.
Tensor AddedUp(const Tensor& rows, const Tensor& targets, const Tensor& count) {
  return ScatterAdd(Zeros(ShapeOfRows(count, rows, targets), rows.dtype()), ExpandDims(targets, -1), rows);
}

// `segments`, each over its divisor.
Tensor Divided(const Tensor& segments, const Tensor& labels, Divisor divisor) {
  if (divisor == Divisor::kOne) return segments;
  const Tensor counts = Maximum(AddedUp(Ones(ShapeOf(labels), segments.dtype()), labels, DimOf(segments, 0)), 1);
  const Tensor first = IntScalar(0);
  return SwapWithLast(SwapWithLast(segments, first) / (divisor == Divisor::kCount ? counts : Sqrt(counts)), first);
}

Tensors ExpandForward(const ExpandContext& c, Divisor divisor) {
  const Tensor& labels = c.input(2);
  absl::Status status = CheckIndicesAndLabels(c);
  if (status.ok()) status = AssertSorted(labels);
  if (!status.ok()) return {Tensor(status)};
  const Tensor count = c.input_count() > 3 ? c.input(3) : CountOf(labels);
  return {Divided(AddedUp(Take(c.input(0), c.input(1)), labels, count), labels, divisor)};
}

// The cotangent of each row that was taken.
Tensor ByTakenRows(const Tensor& cotangent, const Tensor& labels, Divisor divisor) {
  return Take(Divided(cotangent, labels, divisor), labels);
}

// If `is_sparse`, only the rows that the indices name, and which those are.
Tensors ExpandGradient(const ExpandContext& c, Divisor divisor, bool is_sparse) {
  if (const absl::Status status = CheckIndicesAndLabels(c); !status.ok()) return {Tensor(status)};
  const Tensor rows = ByTakenRows(c.input(0), c.input(2), divisor);
  if (!is_sparse) return {AddedUp(rows, c.input(1), c.input(3))};
  // Looking each index up leaves it as it is, and checks its range.
  const Tensor indices = Take(Iota(CastTo(c.input(3), c.input(1).dtype())), c.input(1));
  const Tensor distinct = Unique(Sort(indices)).values;
  return {AddedUp(rows, SearchSorted(distinct, indices), DimOf(distinct, 0)), distinct};
}

void AddFamily(OpTable& table, std::string_view kind, Divisor divisor) {
  const std::string name = Text("SparseSegment", kind);
  const std::string dtypes =
      Text("; T in ", divisor == Divisor::kOne ? "numeric" : "float", ", Tidx in integer, Tsegmentids in integer");
  const auto add = [&](std::string_view suffix, std::string_view first, std::string_view rest, OpDef op) {
    op.name = Text(name, suffix);
    op.signature = Text(first, ": T, indices: Tidx, segment_ids: Tsegmentids", rest).c_str();
    op.traits = kLinear | kMayFail;
    op.cost = Cost::kReduction;
    table.Add(std::move(op));
  };
  // The expansion's Assert would give the gradient's loops an effect.
  const OpDef forward{.expand = [=](const ExpandContext& c) { return ExpandForward(c, divisor); },
                      .vjp =
                          [=](VjpContext& c) {
                            AddGradientAt(c, 0, ExpandDims(c.input(1), -1),
                                          ByTakenRows(c.cotangent(), c.input(2), divisor));
                          }};
  add("", "data", Text(" -> output: T", dtypes), forward);
  add("WithNumSegments", "data", Text(", num_segments: Tnumsegments -> output: T", dtypes, ", Tnumsegments in integer"),
      forward);
  add("Grad", "grad", Text(", output_dim0: int32 -> output: T", dtypes),
      {.expand = [=](const ExpandContext& c) { return ExpandGradient(c, divisor, /*is_sparse=*/false); }});
  add("GradV2", "grad", Text(", dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx", dtypes),
      {.expand = [=](const ExpandContext& c) { return ExpandGradient(c, divisor, /*is_sparse=*/true); }});
}

}  // namespace

void AddSparseSegmentOps(OpTable& table) {
  AddFamily(table, "Sum", Divisor::kOne);
  AddFamily(table, "Mean", Divisor::kCount);
  AddFamily(table, "SqrtN", Divisor::kRootOfCount);
}

}  // namespace internal

Tensor SparseSegmentSum(const Operand& x, const Operand& indices, const Operand& labels, const Operand& count) {
  return internal::Op("SparseSegmentSumWithNumSegments", {x, indices, labels, count});
}

Tensor SparseSegmentMean(const Operand& x, const Operand& indices, const Operand& labels, const Operand& count) {
  return internal::Op("SparseSegmentMeanWithNumSegments", {x, indices, labels, count});
}

Tensor SparseSegmentSqrtN(const Operand& x, const Operand& indices, const Operand& labels, const Operand& count) {
  return internal::Op("SparseSegmentSqrtNWithNumSegments", {x, indices, labels, count});
}

}  // namespace loopgrad
