#include "tests/support/structure.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "loopgrad/graph/op_def.h"

namespace loopgrad::testing {

using internal::FuncGraph;
using internal::NodeId;
using internal::Role;

int CountOps(const FuncGraph& graph, std::string_view op) {
  int count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    count += graph.node(id).op_name() == op ? 1 : 0;
    for (const internal::Function& body : graph.node(id).functions()) count += CountOps(*body, op);
  }
  return count;
}

std::vector<std::string> OpsOf(const FuncGraph& graph) {
  std::vector<std::string> ops;
  for (NodeId id : graph.Order()) {
    const Role role = graph.node(id).op->role;
    if (role != Role::kArgument && role != Role::kConstant) ops.push_back(graph.node(id).op_name());
  }
  return ops;
}

const internal::Node& FirstNode(const FuncGraph& graph, std::string_view op) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.node(id).op_name() == op) return graph.node(id);
  }
  ADD_FAILURE() << "the graph '" << graph.name() << "' has no " << op;
  std::abort();
}

}  // namespace loopgrad::testing
