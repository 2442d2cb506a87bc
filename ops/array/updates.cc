// Building a tensor from parts, as TensorFlow does in place. Here each op gives a new one.

#include <string_view>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

enum SliceUpdateInput : uint8_t { kWhole, kBegin, kEnd, kStrides, kValues };

Tensor SliceOf(const Tensor& x, absl::Span<const Tensor> inputs, const Attrs& attrs) {
  return Op("StridedSlice", {x, inputs[kBegin], inputs[kEnd], inputs[kStrides]}, attrs);
}

// Whether the slice is one known block, with so many of the elements that a pass over all costs less than a scatter.
bool IsLargeSlice(const ExpandContext& c, const Type& slice) {
  constexpr int64_t kMaxWholeOverSlice = 4;
  const Type& whole = c.type(kWhole);
  const std::optional<Sizes> strides = c.Ints(kStrides);
  return c.Ints(kBegin) && c.Ints(kEnd) && strides && std::ranges::count(*strides, 1) == std::ssize(*strides) &&
         whole.is_fixed() && slice.is_fixed() &&
         kMaxWholeOverSlice * slice.element_count().typical() >= whole.element_count().typical();
}

Tensors ExpandSliceUpdate(const ExpandContext& c) {
  const Tensor& x = c.input(kWhole);
  // The same slice of the elements' own numbers says where the updates go.
  const Tensor places = SliceOf(ReshapeAs(Iota(Size(x)), x), c.inputs(), c.attrs());
  const Tensor updates = BroadcastAs(c.input(kValues), places);
  if (!updates.ok() || !IsLargeSlice(c, TypeOf(places)))
    return {ReshapeAs(ScatterSet(Reshape(x, {-1}), Reshape(places, {-1, 1}), Reshape(updates, {-1})), x)};
  const auto in_place = [&](const Tensor& part) {
    const Tensor shape = ShapeOf(x, c.input(kBegin).dtype());
    return Op("StridedSliceGrad", {shape, c.input(kBegin), c.input(kEnd), c.input(kStrides), part}, c.attrs());
  };
  return {Where(in_place(Ones(ShapeOf(places), kBool)), in_place(updates), x)};
}

// With the op itself, so that its form is chosen once the sizes are known.
void SliceUpdateVjp(VjpContext& c) {
  const Tensor g = c.cotangent();
  if (c.wants(kValues)) {
    const Tensor slice = SliceOf(g, c.inputs(), c.attrs());
    c.Add(kValues, Unbroadcast(slice, c.input(kValues), slice));
  }
  if (!c.wants(kWhole)) return;
  c.Add(kWhole, Op("TensorStridedSliceUpdate",
                   {g, c.input(kBegin), c.input(kEnd), c.input(kStrides), Constant(0, g.dtype())}, c.attrs()));
}

Tensors ExpandParallelConcat(const ExpandContext& c) {
  return {EnsureShape(c.input_count() == 1 ? c.input(0) : Concatenate(c.inputs()), c.attrs().Get<Shape>("shape"))};
}

}  // namespace

void AddUpdateOps(OpTable& table) {
  table.Add(
      {.name = "Empty",
       .signature = "shape: int32 -> output: dtype; dtype: type, init: bool = false",
       .traits = kZeroDerivative | kTakesEveryDType,
       .cost = Cost::kFree,
       .expand = [](const ExpandContext& c) { return Tensors{Zeros(c.input(0), c.attrs().Get<DType>("dtype"))}; }});
  for (const std::string_view how : {"Update", "Add", "Sub"}) {
    table.Add({.name = Text("Inplace", how),
               .signature = "x: T, i: int32, v: T -> y: T",
               .traits = kLinear | kMayFail,
               .expand = [how](const ExpandContext& c) {
                 return Tensors{Op(Text("TensorScatter", how), {c.input(0), ExpandDims(c.input(1), -1), c.input(2)})};
               }});
  }
  table.Add({.name = "TensorStridedSliceUpdate",
             .signature =
                 "input: T, begin: Index, end: Index, strides: Index, value: T -> output: T; Index in integer, "
                 "begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, "
                 "shrink_axis_mask: int = 0",
             .traits = kLinear | kMayFail,
             .expand = ExpandSliceUpdate,
             .vjp = SliceUpdateVjp});
  table.Add({.name = "ParallelConcat",
             .signature = "values: N*T -> output: T; shape: shape",
             .traits = kLinear,
             .expand = ExpandParallelConcat});
  table.AddAlias("ScatterNdNonAliasingAdd", "TensorScatterAdd");
}

}  // namespace loopgrad::internal
