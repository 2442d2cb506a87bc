#include "loopgrad/transforms/whole_windows.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/strided_slice_spec.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/linear_sum.h"
#include "loopgrad/transforms/speculate.h"

namespace loopgrad::internal {
namespace {

// From an element of `begin` to that of `end`, unless their sums wrap round. Nothing unless it is fixed and positive.
std::optional<Dim> Distance(const GraphInPlace& place, Port begin, Port end, int position) {
  const Dim distance = LinearSum().Add({&place, end, position}).Add({&place, begin, position}, -1).value();
  return IsAtMost(1, distance) && FitsInInt32(distance) ? std::optional(distance) : std::nullopt;
}

// Along one axis of a slice, whose bounds are at `position`.
struct Window {
  int axis;
  int position;
  Dim length;
};

// None unless they account for all that is not fixed in the shape of a StridedSlice.
std::vector<Window> WindowsOfSlice(const GraphInPlace& place, const Node& slice) {
  const FuncGraph& graph = place.graph;
  const Type& whole = graph.type(slice.inputs[0]);
  const auto bounds = [&](int i) { return PeekInts(graph.type(slice.inputs[i])); };
  if (!whole.is_fixed() || !bounds(1) || !bounds(2) || !graph.type(slice.inputs[3]).known_values()) return {};
  const auto spec = ResolveStridedSlice(whole.dims(), *bounds(1), *bounds(2), *bounds(3), slice.attrs);
  if (!spec.ok()) return {};
  std::vector<Window> windows;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const SlicedAxis& sliced = spec->axes[axis];
    if (sliced.length.is_fixed()) continue;
    const bool is_open = sliced.position < 0 || HasMaskBit(slice.attrs, "begin_mask", sliced.position) ||
                         HasMaskBit(slice.attrs, "end_mask", sliced.position);
    if (is_open || !IsAtMost(1, sliced.stride)) return {};
    const std::optional<Dim> length = Distance(place, slice.inputs[1], slice.inputs[2], sliced.position);
    if (!length || !IsAtMost(*length, whole.dim(axis))) return {};
    windows.push_back({axis, sliced.position, *length});
  }
  return windows;
}

// One whose length is not fixed, but will be.
std::vector<Window> WindowsOf(const GraphInPlace& place, const Node& node) {
  if (!Is(node, {"StridedSlice", "Range"}) || node.typing == Typing::kDeferred || node.outputs[0].is_fixed()) return {};
  if (Is(node, "StridedSlice")) return WindowsOfSlice(place, node);
  const std::optional<Sizes> step = place.graph.type(node.inputs[2]).known_values();
  if (!step || step->front() < 1) return {};
  const std::optional<Dim> length = Distance(place, node.inputs[0], node.inputs[1], 0);
  return length ? std::vector<Window>{{0, 0, *length}} : std::vector<Window>();
}

Tensors WholeRange(const Tensors& inputs, Dim length, const std::string& failure) {
  const Tensor distance = DimScalar(length, inputs[0].dtype());
  Assert(inputs[0] < inputs[1] && inputs[1] - inputs[0] == distance, failure);
  return {inputs[0] + Op("Range", {0, distance, inputs[2]})};
}

// A Slice takes the windows, and leaves the strides and the other axes to the node.
Tensors WholeSlice(NodeId id, Node slice, Tensors inputs, absl::Span<const Window> windows,
                   const std::string& failure) {
  const DType dtype = inputs[1].dtype();
  const Type whole = TypeOf(inputs[0]);
  Dims sizes(whole.dims().begin(), whole.dims().end());
  Tensors starts(sizes.size(), IntScalar(0, dtype));
  for (const auto& [axis, position, length] : windows) {
    const auto from_start = [&, size = DimScalar(sizes[axis], dtype)](const Tensor& bound) {
      return Op("SelectV2", {bound < 0, bound + size, bound});
    };
    const Tensor begin = from_start(ElementOf(inputs[1], position));
    const Tensor end = from_start(ElementOf(inputs[2], position));
    // The Slice must not fail in the place of the assertion.
    starts[axis] = Op("Maximum", {Op("Minimum", {begin, DimScalar(sizes[axis] - length, dtype)}), 0});
    Assert(begin == starts[axis] && end == begin + DimScalar(length, dtype), failure);
    sizes[axis] = length;
    for (const char* mask : {"begin_mask", "end_mask"})
      slice.attrs.Set(mask, slice.attrs.Int(mask) | int64_t{1} << position);
  }
  inputs[0] = Op("Slice", {inputs[0], PackInts(starts), DimVector(sizes, dtype)});
  return CopyNode(id, slice, inputs);
}

// Changes the nodes before `end`, at any depth.
absl::StatusOr<Function> WithWholeWindows(const GraphInPlace& place, NodeId end, bool may_start_again) {
  return Rebuild(place.graph, [&](NodeId id, const Node& node, const Tensors& inputs) {
    if (id >= end || node.typing == Typing::kDeferred) return CopyNode(id, node, inputs);
    if (node.op->is_control_flow()) {
      return CopyWithBodies(node, inputs, [&](const FuncGraph& body, int /*index*/) {
        return WithWholeWindows({body, &place, &node}, body.size(), may_start_again);
      });
    }
    const std::vector<Window> windows = WindowsOf(place, node);
    if (windows.empty()) return CopyNode(id, node, inputs);
    const std::string failure =
        may_start_again ? kFailedSpeculation
                        : Text(node.Describe(), ": compiled code needs its window to lie wholly inside the tensor");
    if (Is(node, "Range")) return WholeRange(inputs, windows[0].length, failure);
    return WholeSlice(id, node, inputs, windows, failure);
  });
}

int CountWindows(const GraphInPlace& place) {
  int count = 0;
  for (NodeId id = 0; id < place.graph.size(); ++id) {
    const Node& node = place.graph.node(id);
    count += static_cast<int>(WindowsOf(place, node).size());
    if (!node.op->is_control_flow()) continue;
    for (const Function& body : node.functions()) count += CountWindows({*body, &place, &node});
  }
  return count;
}

}  // namespace

int CountMovingWindows(const FuncGraph& function) { return CountWindows({function}); }

absl::StatusOr<Function> AssumeWholeWindows(const Function& function, bool may_start_again) {
  const SpecializationCache cache;
  return WithWholeWindows({*function}, may_start_again ? FirstIrreversible(*function) : function->size(),
                          may_start_again);
}

}  // namespace loopgrad::internal
