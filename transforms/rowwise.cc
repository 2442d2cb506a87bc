#include "loopgrad/transforms/rowwise.h"

#include <algorithm>

#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/strided_slice_spec.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

bool IsFolded(const Type& type, Dim rows) { return type.rank() == 0 || type.dim(0) != rows; }

Dim RowSizeOf(const Type& type, Dim rows) { return ExactQuotient(type.element_count(), rows); }

// Whether an op whose data have as many rows as its result keeps their first axis as it is.
bool KeepsRows(const FuncGraph& graph, const Node& node, int data) {
  const Type& whole = graph.type(node.inputs[data]);
  const auto ints = [&](size_t i) { return graph.type(node.inputs[i]).known_values(); };
  const auto starts_at_zero = [&](size_t i) {
    const std::optional<Dims> values = graph.type(node.inputs[i]).fixed_values();
    return values && values->front() == 0;
  };
  const auto spares_first_axis = [&](size_t i) { return SparesAxis(graph.type(node.inputs[i]), 0, whole.rank()); };
  if (Is(node, {"Slice", "PadV2"})) return starts_at_zero(1);
  if (Is(node, "BroadcastTo")) return whole.rank() == node.outputs[0].rank();
  if (Is(node, "Transpose")) return ints(1) && ints(1)->front() == 0;
  if (Is(node, "MatMul")) return !node.attrs.Bool("transpose_a");
  if (Is(node, "ConcatV2")) return spares_first_axis(node.inputs.size() - 1);
  if (Is(node, "GatherV2")) return node.attrs.Int("batch_dims") == 0 && spares_first_axis(2);
  if (Is(node, "StridedSlice")) return SliceKeepsAxis(graph, node, whole, 0, 0);
  if (Is(node, "StridedSliceGrad")) return SliceKeepsAxis(graph, node, node.outputs[0], 0, 0);
  return Is(node, {"Sum", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "Cumsum", "ReverseV2"}) &&
         spares_first_axis(1);
}

}  // namespace

bool SparesAxis(const Type& axes, int axis, int rank) {
  const std::optional<Sizes> named = axes.known_values();
  return named && std::ranges::none_of(*named, [&](int64_t each) { return each == axis || each == axis - rank; });
}

bool SliceKeepsAxis(const FuncGraph& graph, const Node& node, const Type& whole, int axis, int axis_of_part) {
  const auto bounds = [&](int i) { return PeekInts(graph.type(node.inputs[i])).value_or(Dims()); };
  const auto spec = ResolveStridedSlice(whole.dims(), bounds(1), bounds(2), bounds(3), node.attrs);
  if (!spec.ok()) return false;
  const SlicedAxis& taken = spec->axes[axis];
  return taken.result_axis == axis_of_part && taken.start == 0 && taken.stride == 1 && taken.length == whole.dim(axis);
}

std::optional<std::vector<bool>> RowInputs(const FuncGraph& graph, const Node& node, Dim rows) {
  const auto has_rows = [&](const Type& type) { return type.is_fixed() && !IsFolded(type, rows); };
  if (node.typing != Typing::kStatic || node.outputs.size() != 1) return std::nullopt;
  const Type& output = node.outputs[0];
  if (!output.is_fixed() || !RowSizeOf(output, rows).is_fixed()) return std::nullopt;
  if (Is(node, "Reshape")) return std::vector{true, false};
  std::vector<bool> by_row(node.inputs.size());
  if (node.op->has(kElementwise)) {
    for (size_t i = 0; i < by_row.size(); ++i) {
      const Type& type = graph.type(node.inputs[i]);
      by_row[i] = has_rows(output) ? has_rows(type) && type.rank() == output.rank() : type.element_count() != 1;
    }
    return by_row;
  }
  const int data = Is(node, "StridedSliceGrad") ? 4 : 0;
  if (node.inputs.empty() || !has_rows(output) || !has_rows(graph.type(node.inputs[data])) ||
      !KeepsRows(graph, node, data))
    return std::nullopt;
  by_row[data] = true;
  if (Is(node, "ConcatV2")) std::fill(by_row.begin(), by_row.end() - 1, true);
  return by_row;
}

bool IsStretched(const FuncGraph& graph, const Node& node, size_t input, Dim rows) {
  return IsFolded(node.outputs[0], rows) &&
         graph.type(node.inputs[input]).element_count() != node.outputs[0].element_count();
}

Tensor AsRows(const Node& node, const Tensor& input, Dim rows) {
  const Type& output = node.outputs[0];
  if (!IsFolded(output, rows)) return input;
  return Reshape(BroadcastTo(input, FixedShape(output)), DimVector({rows, RowSizeOf(output, rows)}, kInt64));
}

Tensor ApplyToOneRow(const Node& node, Tensors inputs, Dim rows) {
  if (IsFolded(node.outputs[0], rows)) {
    if (Is(node, "Reshape")) return Reshape(inputs[0], {1, -1});
    for (Tensor& input : inputs) input = Reshape(input, {1, -1});
    return CopyNode(kNoNode, node, inputs)[0];
  }
  const auto give_shape = [&](int i) { inputs[i] = DimVector(WithOneRow(node.outputs[0]).dims(), inputs[i].dtype()); };
  if (Is(node, "StridedSliceGrad")) give_shape(0);
  if (Is(node, {"Reshape", "BroadcastTo"})) give_shape(1);
  if (Is(node, "Slice")) give_shape(2);
  return CopyNode(kNoNode, node, inputs)[0];
}

Type WithOneRow(const Type& rows) {
  Dims dims(rows.dims().begin(), rows.dims().end());
  dims[0] = 1;
  return Type::Tensor(rows.dtype(), std::move(dims));
}

}  // namespace loopgrad::internal
