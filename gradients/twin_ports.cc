#include "loopgrad/gradients/twin_ports.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/transforms/simplify.h"

namespace loopgrad::internal {

TwinPorts::TwinPorts(const FuncGraph& graph, absl::Span<const NodeId> order, absl::Span<const Port> sources)
    : graph_(graph), is_source_(graph.size()), first_(graph.size()) {
  for (Port source : sources) is_source_[source.node] = true;
  absl::flat_hash_map<std::pair<size_t, Ports>, std::vector<NodeId>> alike;
  for (NodeId id : order) {
    first_[id] = id;
    if (!MayHaveTwin(id)) continue;
    const Node& node = graph.node(id);
    Ports inputs;
    for (Port input : node.inputs) inputs.push_back(FirstLike(input));
    std::vector<NodeId>& earlier = alike[std::pair(HashOfOpAndValue(node), inputs)];
    const auto is_equal = [&](NodeId other) {
      return graph.node(other).op == node.op && graph.node(other).attrs == node.attrs;
    };
    const auto found = std::ranges::find_if(earlier, is_equal);
    first_[id] = found == earlier.end() ? earlier.emplace_back(id) : *found;
  }
}

bool TwinPorts::IsCopy(NodeId id) const {
  return !is_source_[id] && graph_.node(id).op->has(kIdentity) && DerivativeSource(graph_.node(id), 0) == 0;
}

Port TwinPorts::Original(Port port) const {
  while (IsCopy(port.node)) port = graph_.node(port.node).inputs[port.index];
  return port;
}

// Of the constants, a run is likely to feed those that hold data.
bool TwinPorts::MayHaveTwin(NodeId id) const {
  const Node& node = graph_.node(id);
  if (is_source_[id] || !IsPure(node)) return false;
  if (node.op->role != Role::kConstant) return node.op->role == Role::kOrdinary && !node.inputs.empty();
  return node.outputs[0].rank() == 0 || !node.outputs[0].is_inexact();
}

}  // namespace loopgrad::internal
