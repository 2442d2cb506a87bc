#include "loopgrad/ops/array/selection.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

int64_t CountNonzero(const Array& x) {
  return Dispatch(x.dtype(),
                  [&]<typename T> { return x.size() - std::count(x.data<T>(), x.data<T>() + x.size(), T{0}); });
}

absl::Status WhereShape(ShapeContext& c) {
  const Array* x = c.Actual(0);
  const Dim rank = c.input(0).has_rank() ? Dim(c.input(0).rank()) : Dim();
  return c.Output(Type::Tensor(kInt64, {x ? Dim(CountNonzero(*x)) : Dim(), rank}));
}

absl::Status WhereKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const Sizes strides = RowMajorStrides(x.sizes());
  auto* next = c.output().data<int64_t>();
  for (int64_t i = 0; i < x.size(); ++i) {
    if (x.DoubleAt(i) == 0) continue;
    for (int axis = 0; axis < x.rank(); ++axis) *next++ = i / strides[axis] % x.dim(axis);
  }
  return absl::OkStatus();
}

absl::Status TopKShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_ASSIGN_OR_RETURN(const DType index_type, IndexTypeAttr(c.attrs(), "index_type"));
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 0, "k"));
  if (x.rank() == 0) return InvalidArgument("its input must have an axis");
  const Dim k = c.PartialInts(1).value_or(Dims(1))[0];
  const Dim size = x.has_rank() ? x.dims().back() : Dim();
  if (k.known() && (k.value() < 0 || (size.known() && k.value() > size.value()))) {
    return InvalidArgument("cannot take ", k, " of ", size, " elements");
  }
  if (index_type == kInt32 && size.known() && !std::in_range<int32_t>(size.value())) {
    return InvalidArgument("the indices of ", size, " elements do not fit in int32");
  }
  Type values = Type::Any(x.dtype());
  if (x.has_rank()) {
    Dims dims(x.dims().begin(), x.dims().end());
    dims.back() = k;
    values = Type::Tensor(x.dtype(), std::move(dims));
  }
  values = values.WithSymbols();
  c.outputs() = {values, values.WithDType(index_type)};
  return absl::OkStatus();
}

// Puts the indices of the `k` largest of `row` at the front of `order`.
template <typename T>
void RankRow(const T* row, absl::Span<int64_t> order, int64_t k) {
  const auto above = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + k, order.end(),
                    [&](int64_t i, int64_t j) { return above(row[i], row[j]) || (i < j && !above(row[j], row[i])); });
}

// Sorted results also satisfy `sorted = false`, which leaves the order open.
absl::Status TopKKernel(KernelContext& c) {
  const Array& x = c.input(0);
  if (c.output(0).size() == 0) return absl::OkStatus();
  const int64_t size = x.sizes().back();
  const int64_t k = c.output(0).sizes().back();
  LG_ASSIGN_OR_RETURN(Array scratch, Array::Allocate(kInt64, {size}));
  const absl::Span<int64_t> order = scratch.flat<int64_t>();
  for (int64_t row = 0; row < x.size() / size; ++row) {
    DispatchNumeric(x.dtype(), [&]<typename T> { RankRow(x.data<T>() + row * size, order, k); });
    for (int64_t i = 0; i < k; ++i) CopyRun(x, row * size + order[i], c.output(0), row * k + i, 1);
    DispatchInteger(c.output(1).dtype(),
                    [&]<typename T> { std::copy_n(order.begin(), k, c.output(1).data<T>() + row * k); });
  }
  return absl::OkStatus();
}

void TopKVjp(VjpContext& c) {
  const Tensor& indices = c.output(1);
  const int rank = TypeOf(indices).rank();
  if (rank < 0) {
    c.Add(0, Tensor(NotKnownYet("the rank of its input")));
    return;
  }
  Tensors grid;
  Tensors coordinates;
  for (int axis = 0; axis < rank; ++axis) {
    grid.push_back(DimOf(indices, axis, indices.dtype()));
    coordinates.push_back(axis == rank - 1 ? indices : AlongAxis(Iota(grid.back()), rank - 1 - axis));
  }
  AddGradientAt(c, 0, IndexGrid(coordinates, grid), c.cotangent(0));
}

}  // namespace

void AddSelectionOps(OpTable& table) {
  table.Add({.name = "Where",
             .signature = "input: T -> index: int64",
             .traits = kZeroDerivative,
             .cost = Cost::kReduction,
             .shape = WhereShape,
             .kernel = WhereKernel});
  table.Add({.name = "TopKV2",
             .signature = "input: T, k: Tk -> values: T, indices: index_type; T in numeric, Tk in integer, "
                          "sorted: bool = true, index_type: type = int32",
             .cost = Cost::kHeavy,
             .shape = TopKShape,
             .kernel = TopKKernel,
             .vjp = TopKVjp});
}

}  // namespace internal

Tensor ArgWhere(const Operand& x) { return internal::Op("Where", {x}); }

ValuesAndIndices TopK(const Operand& x, const Operand& k) {
  const internal::Results results = internal::ApplyOp("TopKV2", {x, k});
  return {results[0], results[1]};
}

}  // namespace loopgrad
