#include "loopgrad/transforms/straighten_maps.h"

#include <algorithm>

#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/loop_rewrites.h"

namespace loopgrad::internal {
namespace {

bool IsFilledWhole(const Node& loop, absl::Span<const Type> inputs, int i, const Sharing& sharing) {
  if (sharing.kind != Sharing::Kind::kRows || sharing.is_sparse) return false;
  const Type row = RowTypeOf(loop.outputs[i]);
  const Dim count = RowCountOf(loop.outputs[i]);
  return row.element_count().least() > 0 && count.least() > 0 && GoesThroughRows(loop, inputs, sharing.index, count);
}

Tensors Straighten(const Node& loop, const Tensors& inputs) {
  if (loop.op->role != Role::kWhile) return CopyNode(kNoNode, loop, inputs);
  const std::vector<Type> types = TypesOf(inputs);
  const std::vector<Sharing> sharing = FindIndependence(loop, types).value_or(std::vector<Sharing>());
  std::vector<int> whole;
  for (int i = 0; i < std::ssize(sharing); ++i) {
    if (IsFilledWhole(loop, types, i, sharing[i])) whole.push_back(i);
  }
  if (whole.empty()) return CopyNode(kNoNode, loop, inputs);

  Tensors initial = inputs;
  for (int i : whole) {
    const Type stacked = Stacked(RowCountOf(loop.outputs[i]), RowTypeOf(loop.outputs[i]));
    initial[i] = Op("BroadcastTo", {EagerTensor(Array::Scalar(stacked.dtype(), 0)), FixedShape(stacked)});
  }
  Tensors outputs = RebuildLoop(loop, initial, [&](const Tensors& state) {
    Tensors indices(state.size());
    Tensors next = ApplyOneTrip(loop, sharing, state, [&](int i, const Tensor& index) {
      indices[i] = index;
      return std::ranges::count(whole, i) > 0 ? RowAt(inputs[i], index, RowTypeOf(loop.outputs[i])) : Tensor();
    });
    for (int i : whole) next[i] = Op("TensorScatterUpdate", {state[i], Op("Reshape", {indices[i], {1}}), next[i]});
    return next;
  });
  for (int i : whole) {
    if (!loop.outputs[i].is_list()) continue;
    outputs[i] = Op("TensorListFromTensor", {outputs[i], FixedShape(RowTypeOf(loop.outputs[i]))});
  }
  return outputs;
}

}  // namespace

bool HasIndependentLoop(const FuncGraph& function) {
  for (NodeId id = 0; id < function.size(); ++id) {
    const Node& node = function.node(id);
    if (!node.op->is_control_flow()) continue;
    const auto has_one = [](const Function& body) { return HasIndependentLoop(*body); };
    if (IsIndependentLoop(function, node) || std::ranges::any_of(node.functions(), has_one)) return true;
  }
  return false;
}

absl::StatusOr<Function> StraightenMaps(const Function& function) {
  const SpecializationCache cache;
  // What cannot be rebuilt runs as it is.
  return RebuildDeeply(*function, Straighten).value_or(function);
}

Port WrittenRow(const Node& loop, absl::Span<const Type> inputs, int i) {
  const FuncGraph& body = *WhileOp(loop).body();
  const Node& write = body.node(body.results()[i].node);
  if (!Is(write, "TensorScatterUpdate") || write.inputs[0] != body.argument(i)) return {};
  const Node& coordinates = body.node(write.inputs[1].node);
  const bool is_whole = Is(coordinates, "Reshape") && coordinates.outputs[0].rank() == 1 &&
                        GoesThroughRows(loop, inputs, coordinates.inputs[0], RowCountOf(loop.outputs[i]));
  return is_whole ? write.inputs[2] : Port();
}

}  // namespace loopgrad::internal
