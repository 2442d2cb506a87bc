#include "loopgrad/ops/array/sorting.h"

#include <bit>
#include <optional>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/segments.h"
#include "loopgrad/ops/array/selection.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// Comparing with each of so few is quicker than looking any up.
constexpr int64_t kMaxComparedWithAll = 16;

absl::Status SearchShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const DType dtype, IndexTypeAttr(c.attrs(), "out_type"));
  LG_RETURN_IF_ERROR(CheckRank(c.input(0), 2, "its sorted input"));
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 2, "its values"));
  const std::optional<Dim> rows = Merge(c.input(0).dim(0), c.input(1).dim(0));
  if (!rows) return InvalidArgument("needs a row of values for each sorted row");
  return c.Output(Type::Tensor(dtype, {*rows, c.input(1).dim(1)}));
}

// For numbers or tensors. NaNs at the end of a sorted row come before no number. As in TensorFlow, a NaN that is looked
// for goes to the start or to the end.
template <Side kSide, typename T>
auto ComesBefore(const T& element, const T& value) {
  const auto is_nan = [](const T& x) { return x != x; };
  return kSide == Side::kLeft ? element < value : element <= value || is_nan(value);
}

template <Side kSide>
absl::Status SearchKernel(KernelContext& c) {
  const int64_t length = c.input(0).dim(1);
  const int64_t count = c.input(1).dim(1);
  DispatchNumeric(c.input(0).dtype(), [&]<typename T> {
    for (int64_t i = 0; i < c.output().size(); ++i) {
      const T* row = c.input(0).data<T>() + i / count * length;
      const T value = c.input(1).data<T>()[i];
      const T* place =
          std::partition_point(row, row + length, [&](T element) { return ComesBefore<kSide>(element, value); });
      DispatchInteger(c.output().dtype(), [&]<typename Index> { c.output().data<Index>()[i] = place - row; });
    }
  });
  return absl::OkStatus();
}

// A binary search with its steps written out, from the longest to 1.
template <Side kSide>
Tensors ExpandSearch(const ExpandContext& c, const Types& outputs) {
  const Tensor& sorted = c.input(0);
  const DType dtype = outputs[0].dtype();
  const int64_t longest = c.type(0).dim(1).most();
  if (longest <= kMaxComparedWithAll) {
    return {Sum(Cast(ComesBefore<kSide>(ExpandDims(sorted, 1), ExpandDims(c.input(1), 2)), dtype), 2)};
  }
  const Tensor length = DimOf(sorted, 1, dtype);
  Tensor place = Zeros(FixedShape(outputs[0]), dtype);
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(longest))); step > 0; step /= 2) {
    const Tensor further = Minimum(place + step, length);
    const Tensor element = Op("GatherV2", {sorted, further - 1, 1}, {{"batch_dims", int64_t{1}}});
    place = Where(ComesBefore<kSide>(element, c.input(1)), further, place);
  }
  return {place};
}

template <Side kSide>
OpDef SearchOp(const char* name) {
  return {.name = name,
          .signature = "sorted_inputs: T, values: T -> output: out_type; T in numeric, out_type: type = int32",
          .traits = kZeroDerivative,
          .cost = Cost::kTranscendental,
          .shape = SearchShape,
          .kernel = SearchKernel<kSide>,
          .expand = OnceFixed(SearchShape, ExpandSearch<kSide>)};
}

Tensor Ordered(const Tensor& x) { return x.dtype() == kBool ? Cast(x, kInt32) : x; }

Tensors ExpandUnique(const ExpandContext& c) {
  if (const absl::Status status = CheckRank(c.type(0), 1, "its input"); !status.ok()) return {Tensor(status)};
  const Tensor x = Ordered(Reshape(c.input(0), {-1}));
  const Tensor own = Iota(DimOf(x, 0));
  const Tensor order = ArgSort(x);
  // NaN equals nothing, and so is its own first.
  const Tensor first = Where(x != x, own, Take(order, SearchSorted(Take(x, order), x)));
  const Tensor is_first = first == own;
  const Tensor numbers = Cumsum(Cast(is_first, c.attrs().Get<DType>("out_idx")), 0, {.exclusive = true});
  return {Gather(c.input(0), ArgWhere(is_first)), Take(numbers, first)};
}

Tensors ExpandUniqueWithCounts(const ExpandContext& c) {
  Tensors unique = ExpandUnique(c);
  if (!unique[0].ok()) return unique;
  const Tensor& values = unique[0];
  const Tensor& labels = unique[1];
  return {values, labels, SegmentSum(OnesLike(labels), labels, DimOf(values, 0))};
}

Tensors ExpandListDiff(const ExpandContext& c) {
  for (int i = 0; i < 2; ++i) {
    if (const absl::Status status = CheckRank(c.type(i), 1, "each input"); !status.ok()) return {Tensor(status)};
  }
  const Tensor x = Ordered(c.input(0));
  const Tensor others = Sort(Ordered(Reshape(c.input(1), {-1})));
  const Tensor kept = ArgWhere(x != x || SearchSorted(others, x) == SearchSorted(others, x, Side::kRight));
  return {Gather(c.input(0), kept), CastTo(Squeeze(kept, 1), c.attrs().Get<DType>("out_idx"))};
}

// TopK gives the largest first, and of equal ones the first. So it sorts the reverse.
ValuesAndIndices Ascending(const Operand& x) {
  const Tensor length = DimOf(x.tensor(), -1);
  const auto [values, indices] = TopK(Flip(x, -1), length);
  return {Flip(values, -1), length - 1 - Flip(indices, -1)};
}

ValuesAndIndices Both(const Results& results) { return {results[0], results[1]}; }

}  // namespace

void AddSortingOps(OpTable& table) {
  table.Add(SearchOp<Side::kLeft>("LowerBound"));
  table.Add(SearchOp<Side::kRight>("UpperBound"));
  table.Add({.name = "Unique",
             .signature = "x: T -> y: T, idx: out_idx; out_idx: type = int32",
             .traits = kTakesEveryDType,
             .cost = Cost::kHeavy,
             .expand = ExpandUnique});
  table.Add({.name = "UniqueWithCounts",
             .signature = "x: T -> y: T, idx: out_idx, count: out_idx; out_idx: type = int32",
             .traits = kTakesEveryDType,
             .cost = Cost::kHeavy,
             .expand = ExpandUniqueWithCounts});
  table.Add({.name = "ListDiff",
             .signature = "x: T, y: T -> out: T, idx: out_idx; out_idx: type = int32",
             .traits = kTakesEveryDType,
             .cost = Cost::kHeavy,
             .expand = ExpandListDiff});
}

}  // namespace internal

Tensor Sort(const Operand& x) { return internal::Ascending(x).values; }
Tensor ArgSort(const Operand& x) { return internal::Ascending(x).indices; }

Tensor SearchSorted(const Operand& sorted, const Operand& values, Side side) {
  const Tensor wanted = internal::TensorAccess::Materialize(values, sorted.tensor().dtype());
  const Tensor places = internal::Op(side == Side::kLeft ? "LowerBound" : "UpperBound",
                                     {ExpandDims(sorted, 0), Reshape(wanted, {1, -1})});
  return internal::ReshapeAs(places, wanted);
}

ValuesAndIndices Unique(const Operand& x) { return internal::Both(internal::ApplyOp("Unique", {x})); }
ValuesAndIndices SetDifference(const Operand& x, const Operand& y) {
  return internal::Both(internal::ApplyOp("ListDiff", {x, y}));
}

}  // namespace loopgrad
