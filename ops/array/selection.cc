#include "loopgrad/ops/array/selection.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/library/library.h"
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
  Dispatch(x.dtype(), [&]<typename T> {
    const T* elements = x.data<T>();
    for (int64_t i = 0; i < x.size() && x.rank() > 0; ++i) {
      if (elements[i] == T{0}) continue;
      int64_t rest = i;
      for (int axis = 0; axis + 1 < x.rank(); rest %= strides[axis++]) *next++ = rest / strides[axis];
      *next++ = rest;
    }
  });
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

// Sorted results also satisfy `sorted = false`, which leaves the order open.
LibraryCall TopKCall(absl::Span<const Type> inputs, absl::Span<const Type> outputs, const Attrs& /*attrs*/) {
  const Type& x = inputs[0];
  return {LoopgradTopK,
          "LoopgradTopK",
          {AsParameter(x.dtype()), CountAlong(x, 0, x.rank() - 1), x.dims().back(), outputs[0].dims().back(),
           AsParameter(outputs[1].dtype())},
          x.dims().back()};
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
             .vjp = TopKVjp,
             .library_call = TopKCall});
}

}  // namespace internal

Tensor ArgWhere(const Operand& x) { return internal::Op("Where", {x}); }

ValuesAndIndices TopK(const Operand& x, const Operand& k) {
  const internal::Results results = internal::ApplyOp("TopKV2", {x, k});
  return {results[0], results[1]};
}

}  // namespace loopgrad
