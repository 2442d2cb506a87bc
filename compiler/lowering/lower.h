// From a graph to the loop-level IR.
#ifndef LOOPGRAD_COMPILER_LOWERING_LOWER_H_
#define LOOPGRAD_COMPILER_LOWERING_LOWER_H_

#include <vector>

#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/compiler/lowering/variables.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal::native {

struct LoweredFunction {
  Program program;
  std::vector<KernelCall> fallbacks;
  std::vector<LoopPlacement> loops;
  // Of code that stands alone, in the order in which they follow its results.
  std::vector<PassedVariable> variables;
};

// `function` must have been through Optimize, and must outlive the program.
absl::StatusOr<LoweredFunction> Lower(const FuncGraph& function, const Target& target);

// Whether Lower has a rule for `op`. Any other op, and any use that its rule does not cover, calls the op's kernel.
bool HasLowering(const OpDef& op);

// The most elements of a tensor that the code for `function` keeps in registers.
int64_t MaxSmallFor(const FuncGraph& function, const Target& target);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_LOWER_H_
