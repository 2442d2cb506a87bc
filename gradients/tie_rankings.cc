#include "loopgrad/gradients/tie_rankings.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <vector>

#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

using PortSet = std::set<Port>;

// `ports` and all that is computed from their elements, except by a node that also reads another port of `barred`.
PortSet Downstream(const FuncGraph& graph, PortSet ports, const PortSet& barred = {}) {
  for (NodeId id : graph.Order()) {
    const Node& node = graph.node(id);
    const auto is_in = [&](Port input) { return ports.contains(input); };
    const auto is_barred = [&](Port input) { return barred.contains(input) && !is_in(input); };
    if (node.op->has(kReadsShapeOnly) || std::ranges::none_of(node.inputs, is_in) ||
        std::ranges::any_of(node.inputs, is_barred))
      continue;
    for (int i = 0; i < std::ssize(node.outputs); ++i) ports.insert({id, i});
  }
  return ports;
}

// The outputs of `nodes` that pass `test`.
PortSet OutputsWhere(const FuncGraph& graph, absl::Span<const NodeId> nodes, absl::FunctionRef<bool(Port)> test) {
  PortSet ports;
  for (NodeId id : nodes) {
    for (int i = 0; i < std::ssize(graph.node(id).outputs); ++i) {
      if (test({id, i})) ports.insert({id, i});
    }
  }
  return ports;
}

// The largest or smallest of several values, and what is made of those while each still has a place of its own. One
// that is combined with other values, as a scale or a shift, treats them all alike.
PortSet ExtremesAmong(const FuncGraph& graph, const PortSet& values) {
  PortSet extremes;
  for (NodeId id : graph.Order()) {
    const Node& node = graph.node(id);
    if (!values.contains({id, 0})) continue;
    const auto is_extreme = [&](Port input) { return extremes.contains(input); };
    const auto is_plain = [&](Port input) { return values.contains(input) && !is_extreme(input); };
    const bool compares = Is(node, {"Maximum", "Minimum"}) && std::ranges::all_of(node.inputs, is_plain) &&
                          graph.type(node.inputs[0]).SameShape(graph.type(node.inputs[1]));
    const bool passes_on = std::ranges::any_of(node.inputs, is_extreme) &&
                           (PlacesOperands(*node.op) || std::ranges::none_of(node.inputs, is_plain));
    if (Is(node, {"Max", "Min"}) || compares || passes_on) extremes.insert({id, 0});
  }
  return extremes;
}

}  // namespace

bool SortsValuesApart(const FuncGraph& graph, const TwinPorts& twins, absl::Span<const NodeId> decompositions,
                      absl::Span<const NodeId> region) {
  const PortSet of_vectors = Downstream(graph, OutputsWhere(graph, decompositions, [](Port x) { return x.index > 0; }));
  const PortSet with_values =
      Downstream(graph, OutputsWhere(graph, decompositions, [](Port x) { return x.index == 0; }));
  PortSet of_values = with_values;
  std::erase_if(of_values, [&](Port port) { return of_vectors.contains(port); });

  // At a tie an extreme belongs to no one vector.
  const PortSet extremes = ExtremesAmong(graph, of_values);
  const auto pairs_extreme_with_vector = [&](NodeId id) {
    const Ports& inputs = graph.node(id).inputs;
    return std::ranges::any_of(inputs, [&](Port x) { return extremes.contains(x); }) &&
           std::ranges::any_of(inputs, [&](Port x) { return of_vectors.contains(x) && !with_values.contains(x); });
  };
  if (std::ranges::any_of(region, pairs_extreme_with_vector)) return true;

  // What comes from the values alone, and meets the vectors in the region.
  std::vector<Port> met;
  for (NodeId id : region) {
    if (!of_vectors.contains({id, 0})) continue;
    std::ranges::copy_if(graph.node(id).inputs, std::back_inserter(met), [&](Port x) { return of_values.contains(x); });
  }
  std::map<NodeId, std::vector<NodeId>> rankings;
  for (Port port : of_values) {
    if (port.index == 0 && Is(graph.node(port.node), {"TopKV2", "ArgMax", "ArgMin"}))
      rankings[twins.FirstLike(port).node].push_back(port.node);
  }
  return std::ranges::any_of(std::views::values(rankings), [&](const std::vector<NodeId>& alike) {
    const PortSet ranked = Downstream(graph, OutputsWhere(graph, alike, [](Port /*x*/) { return true; }));
    const PortSet orders =
        Downstream(graph, OutputsWhere(graph, alike, [&](Port x) { return !graph.type(x).is_inexact(); }), of_values);
    std::vector<Port> values = met;
    const bool reorders_vectors = std::erase_if(values, [&](Port x) { return orders.contains(x); }) > 0;
    const bool reorders_values = std::ranges::any_of(values, [&](Port x) { return ranked.contains(x); });
    return !values.empty() && reorders_values != reorders_vectors;
  });
}

}  // namespace loopgrad::internal
