// Building a tensor from parts, as TensorFlow does in place. Here each op gives a new one.

#include <string_view>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// The same slice of the elements' own numbers says where the updates go.
Tensors ExpandSliceUpdate(const ExpandContext& c) {
  const Tensor& x = c.input(0);
  const Tensor numbers = ReshapeAs(Iota(Size(x)), x);
  const Tensor places = Op("StridedSlice", {numbers, c.input(1), c.input(2), c.input(3)}, c.attrs());
  const Tensor updates = Reshape(BroadcastAs(c.input(4), places), {-1});
  return {ReshapeAs(ScatterSet(Reshape(x, {-1}), Reshape(places, {-1, 1}), updates), x)};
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
             .expand = ExpandSliceUpdate});
  table.Add({.name = "ParallelConcat",
             .signature = "values: N*T -> output: T; shape: shape",
             .traits = kLinear,
             .expand = ExpandParallelConcat});
  table.AddAlias("ScatterNdNonAliasingAdd", "TensorScatterAdd");
}

}  // namespace loopgrad::internal
