#include "loopgrad/runtime/prepare.h"

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/passes/prune.h"
#include "loopgrad/passes/simplify.h"

namespace loopgrad::internal {
namespace {

Function ReplaceSymbolicGradient(const Node& node, absl::Span<const Type> inputs) {
  if (node.op->name != "SymbolicGradient") return nullptr;
  return GradientFunction(node.functions()[0], inputs).value_or(nullptr);
}

}  // namespace

absl::StatusOr<Function> Optimize(const Function& function) {
  LG_ASSIGN_OR_RETURN(Function simple, Simplify(*function, ReplaceSymbolicGradient));
  simple = Prune(*simple);
  if (!HasLoop(*simple)) return simple;
  // Inlining shows which variables pass through calls and branches untouched, and so what else can be hoisted.
  LG_ASSIGN_OR_RETURN(simple, Simplify(*simple));
  return Prune(*simple);
}

bool HasLoop(const FuncGraph& function) {
  for (NodeId id = 0; id < function.size(); ++id) {
    if (function.node(id).op->role == Role::kWhile) return true;
    for (const Function& inner : function.node(id).functions()) {
      if (HasLoop(*inner)) return true;
    }
  }
  return false;
}

}  // namespace loopgrad::internal
