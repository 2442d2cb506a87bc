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

// `guess` if it is `sound`, as it mostly is; else what `find` gives.
Dense OrElse(Builder& b, ValueId sound, const Dense& guess, absl::FunctionRef<Dense()> find);

// The int64 number of trips that `loop` makes from `inputs`; kNone unless it only counts.
ValueId CountTrips(Builder& b, const Node& loop, const Outputs& inputs);

// A loop that is no node of the graph.
struct Count {
  Builder& b;
  // int64.
  ValueId begin;
  ValueId end;
  int64_t step = 1;
  // The tensors that it carries.
  Outputs initial;
  // For each, whether it IsUpdatedByIndex; by default none is.
  std::vector<bool> is_indexed;
  // Among the program's loop names, if it has one.
  int name = kNone;
};

// `for (i = begin; i < end; i += step) state = body(i, state)`. Returns the last state.
Outputs LowerCount(const Count& count, absl::FunctionRef<Outputs(ValueId index, const Outputs& state)> body);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_CONTROL_FLOW_H_
