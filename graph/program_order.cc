#include "loopgrad/graph/program_order.h"

#include <set>

namespace loopgrad::internal {

void ProgramOrder::Add(const FuncGraph& graph, Node& node) {
  const Effects effects = EffectsOf(graph, node);
  std::set<std::string> variables;
  for (Port input : node.inputs) {
    if (graph.type(input).is_resource()) variables.insert(graph.type(input).variable());
  }
  std::set<NodeId> before(node.control_inputs.begin(), node.control_inputs.end());
  for (const std::string& variable : variables) {
    for (const auto& [other, earlier] : accesses_) {
      if (other != variable && !other.empty() && !variable.empty()) continue;
      if (earlier.last_write != kNoNode) before.insert(earlier.last_write);
      if (effects.MayWrite(variable)) before.insert(earlier.reads_since.begin(), earlier.reads_since.end());
    }
  }
  node.control_inputs.assign(before.begin(), before.end());
  const NodeId id = graph.size();
  for (const std::string& variable : variables) {
    if (effects.MayWrite(variable)) {
      accesses_[variable] = {.last_write = id};
    } else {
      accesses_[variable].reads_since.push_back(id);
    }
  }
}

}  // namespace loopgrad::internal
