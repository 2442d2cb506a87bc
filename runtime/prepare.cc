#include "loopgrad/runtime/prepare.h"

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/transforms/block_sums.h"
#include "loopgrad/transforms/defer_products.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/simplify.h"
#include "loopgrad/transforms/speculate.h"

namespace loopgrad::internal {
namespace {

Function ReplaceSymbolicGradient(const Node& node, absl::Span<const Type> inputs) {
  if (node.op->name != "SymbolicGradient") return nullptr;
  return GradientFunction(node.functions()[0], inputs).value_or(nullptr);
}

bool HasOp(const FuncGraph& function, std::string_view op) {
  for (NodeId id = 0; id < function.size(); ++id) {
    if (function.node(id).op->name == op) return true;
    for (const Function& inner : function.node(id).functions()) {
      if (HasOp(*inner, op)) return true;
    }
  }
  return false;
}

absl::StatusOr<Function> Simplified(const FuncGraph& function) {
  LG_ASSIGN_OR_RETURN(const Function simple, Simplify(function, ReplaceSymbolicGradient));
  return Prune(*simple);
}

absl::StatusOr<Function> OptimizeLoops(Function simple) {
  // Inlining shows which variables pass through calls and branches untouched, and so what else can be hoisted.
  LG_ASSIGN_OR_RETURN(simple, Simplify(*simple, DeferProducts));
  return BlockSums(Prune(*simple));
}

}  // namespace

absl::StatusOr<Function> Optimize(const Function& function) {
  LG_ASSIGN_OR_RETURN(Function simple, Simplified(*function));
  return HasLoop(*simple) ? OptimizeLoops(simple) : simple;
}

absl::StatusOr<Speculation> OptimizeSpeculatively(const Function& function) {
  LG_ASSIGN_OR_RETURN(Function simple, Simplified(*function));
  const Function plain = Speculate(*simple);
  if (plain) {
    LG_ASSIGN_OR_RETURN(simple, Simplified(*plain));
  }
  if (HasLoop(*simple)) {
    LG_ASSIGN_OR_RETURN(simple, OptimizeLoops(simple));
  }
  return Speculation{simple, plain != nullptr};
}

absl::StatusOr<Function> MakeRunnable(const Function& function) {
  return HasOp(*function, "SymbolicGradient") ? Simplify(*function, ReplaceSymbolicGradient) : function;
}

bool HasLoop(const FuncGraph& function) { return HasOp(function, "While"); }

}  // namespace loopgrad::internal
