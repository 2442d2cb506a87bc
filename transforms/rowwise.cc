#include "loopgrad/transforms/rowwise.h"

#include <algorithm>

#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/strided_slice_spec.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// Whether a strided slice of a tensor of type `whole` keeps its first axis as it is.
bool SliceKeepsRows(const FuncGraph& graph, const Node& node, const Type& whole) {
  const auto bounds = [&](int i) { return PeekInts(graph.type(node.inputs[i])).value_or(Dims()); };
  const auto spec = ResolveStridedSlice(whole.dims(), bounds(1), bounds(2), bounds(3), node.attrs);
  if (!spec.ok()) return false;
  const SlicedAxis& first = spec->axes[0];
  return first.result_axis == 0 && first.start == 0 && first.stride == 1 && first.length == whole.dim(0);
}

// The same for any op whose data have as many rows as its result.
bool KeepsRows(const FuncGraph& graph, const Node& node, int data) {
  const Type& whole = graph.type(node.inputs[data]);
  const auto ints = [&](size_t i) { return graph.type(node.inputs[i]).known_values(); };
  const auto starts_at_zero = [&](size_t i) {
    const std::optional<Dims> values = graph.type(node.inputs[i]).fixed_values();
    return values && values->front() == 0;
  };
  const auto spares_first_axis = [&](size_t i) {
    const auto is_first = [&](int64_t axis) { return axis == 0 || axis == -whole.rank(); };
    return ints(i) && std::ranges::none_of(*ints(i), is_first);
  };
  if (Is(node, {"Reshape", "Slice", "PadV2"})) return Is(node, "Reshape") || starts_at_zero(1);
  if (Is(node, "BroadcastTo")) return whole.rank() == node.outputs[0].rank();
  if (Is(node, "Transpose")) return ints(1) && ints(1)->front() == 0;
  if (Is(node, "MatMul")) return !node.attrs.Bool("transpose_a");
  if (Is(node, "ConcatV2")) return spares_first_axis(node.inputs.size() - 1);
  if (Is(node, "GatherV2")) return node.attrs.Int("batch_dims") == 0 && spares_first_axis(2);
  if (Is(node, "StridedSlice")) return SliceKeepsRows(graph, node, whole);
  if (Is(node, "StridedSliceGrad")) return SliceKeepsRows(graph, node, node.outputs[0]);
  return Is(node, {"Sum", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "Cumsum", "ReverseV2"}) &&
         spares_first_axis(1);
}

}  // namespace

std::optional<std::vector<bool>> RowInputs(const FuncGraph& graph, const Node& node, Dim rows) {
  const auto has_rows = [&](const Type& type) { return type.is_fixed() && type.rank() > 0 && type.dim(0) == rows; };
  if (node.typing != Typing::kStatic || node.outputs.size() != 1 || !has_rows(node.outputs[0])) return std::nullopt;
  std::vector<bool> by_row(node.inputs.size());
  if (node.op->has(kElementwise)) {
    for (size_t i = 0; i < by_row.size(); ++i) {
      const Type& type = graph.type(node.inputs[i]);
      by_row[i] = has_rows(type) && type.rank() == node.outputs[0].rank();
    }
    return by_row;
  }
  const int data = Is(node, "StridedSliceGrad") ? 4 : 0;
  if (node.inputs.empty() || !has_rows(graph.type(node.inputs[data])) || !KeepsRows(graph, node, data))
    return std::nullopt;
  by_row[data] = true;
  if (Is(node, "ConcatV2")) std::fill(by_row.begin(), by_row.end() - 1, true);
  return by_row;
}

Tensor ApplyToOneRow(const Node& node, Tensors inputs) {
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
