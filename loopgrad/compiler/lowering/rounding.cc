#include "loopgrad/compiler/lowering/rounding.h"

#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/bodies.h"
#include "loopgrad/passes/decisions.h"

namespace loopgrad::internal::native {

const std::vector<bool>& Rounding::StrictNodes(const FuncGraph& graph) {
  if (const auto known = strict_.find(&graph); known != strict_.end()) return known->second;
  std::vector<bool> strict(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.node(id);
    if (node.op->is_control_flow()) {
      for (const Function& body : node.functions()) {
        for (int i = 0; i < body->argument_count(); ++i) {
          const bool passes = node.op->role != Role::kWhile || BodyOf(node)->IsInvariant(i);
          if (passes && StrictNodes(*body)[body->arguments()[i]])
            strict[node.inputs[FirstOperand(node) + i].node] = true;
        }
      }
      continue;
    }
    const bool is_sum = node.op->name == "Sum" || node.op->cost == Cost::kHeavy;
    if (!IsDecision(node) && (!strict[id] || is_sum)) continue;
    for (Port input : node.inputs) strict[input.node] = true;
  }
  return strict_[&graph] = std::move(strict);
}

}  // namespace loopgrad::internal::native
