// Loops and branches.
#ifndef LOOPGRAD_COMPILER_LOWERING_CONTROL_FLOW_H_
#define LOOPGRAD_COMPILER_LOWERING_CONTROL_FLOW_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/lowering/representation.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::native {

struct ControlFlowOp {
  Builder& b;
  const Node& node;
  const std::vector<Lowered>& inputs;
  // One for each output.
  const std::vector<Representation>& representations;
  absl::FunctionRef<std::vector<Lowered>(const FuncGraph& body, const std::vector<Lowered>& arguments)> lower_body;
};

std::vector<Lowered> LowerLoop(const ControlFlowOp& op);
// For an If or a Case.
std::vector<Lowered> LowerBranches(const ControlFlowOp& op);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_CONTROL_FLOW_H_
