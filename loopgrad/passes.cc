#include "loopgrad/passes.h"

#include <cstdlib>

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/subnormals.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/batch_products.h"
#include "loopgrad/transforms/block_sums.h"
#include "loopgrad/transforms/defer_products.h"
#include "loopgrad/transforms/fuse_maps.h"
#include "loopgrad/transforms/padding/pad_shapes.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/simplify.h"
#include "loopgrad/transforms/speculate.h"
#include "loopgrad/transforms/split_dtypes.h"
#include "loopgrad/transforms/split_rows.h"
#include "loopgrad/transforms/straighten_maps.h"
#include "loopgrad/transforms/whole_windows.h"

namespace loopgrad::internal {
namespace {

bool IsSymbolicGradient(const Node& node) { return Is(node, "SymbolicGradient"); }

Function ReplaceSymbolicGradient(const Node& node, absl::Span<const Type> inputs) {
  return IsSymbolicGradient(node) ? GradientFunction(node.functions()[0], inputs).value_or(nullptr) : nullptr;
}

struct Pass {
  const char* name;
  absl::StatusOr<Function> (*run)(const Function& function);
};

constexpr Pass kSimplify = {"Simplify", [](const Function& f) { return Simplify(*f, ReplaceSymbolicGradient); }};
constexpr Pass kPrune = {"Prune", [](const Function& f) { return Prune(*f); }};
// FuseMaps needs the results of a backward loop that nothing uses yet.
constexpr Pass kPruneAroundLoops = {"PruneAroundLoops", [](const Function& f) { return PruneAroundLoops(*f); }};

// For a function with emulated dtypes, after its first Simplify.
constexpr Pass kDTypePasses[] = {kPruneAroundLoops, {"SplitDTypes", SplitDTypes}, kPruneAroundLoops, kSimplify};

constexpr Pass kGuessWindows[] = {
    kPruneAroundLoops,
    {"AssumeWholeWindows", [](const Function& f) { return AssumeWholeWindows(f, /*may_start_again=*/true); }},
    kSimplify,
};
// A window that no result needs must not fail a call.
constexpr Pass kDemandWindows[] = {
    kPrune,
    {"AssumeWholeWindows", [](const Function& f) { return AssumeWholeWindows(f, /*may_start_again=*/false); }},
    kSimplify,
};

// For a function with an independent loop, after its first Simplify.
constexpr Pass kMapPasses[] = {
    {"StraightenMaps", StraightenMaps},
    kSimplify,
    {"FuseMaps", FuseMaps},
    kPrune,
    {"BatchProducts", [](const Function& f) { return Simplify(*f, BatchProducts); }},
};

// Inlining has shown which variables pass through calls and branches untouched, and so what else can be hoisted.
constexpr Pass kLoopPasses[] = {
    {"DeferProducts", [](const Function& f) { return Simplify(*f, DeferProducts); }},
    kPrune,
    {"BlockSums", BlockSums},
};

absl::StatusOr<Function> SplitRowsAndSimplify(const Function& function) {
  const Function split = SplitRows(*function);
  if (split == nullptr) return function;
  LG_ASSIGN_OR_RETURN(const Function simple, kSimplify.run(split));
  return Prune(*simple);
}

// For native code that speculates.
constexpr Pass kSplitRows = {"SplitRows", SplitRowsAndSimplify};

absl::Status VerifyIfAsked(const FuncGraph& function, std::string_view pass) {
  static const bool kIsAsked = std::getenv("LOOPGRAD_VERIFY_PASSES") != nullptr;
  return kIsAsked ? WithContext(Verify(function), Text("a fault in the pass ", pass)) : absl::OkStatus();
}

absl::StatusOr<Function> Run(absl::Span<const Pass> passes, Function function) {
  for (const Pass& pass : passes) {
    LG_ASSIGN_OR_RETURN(function, pass.run(function));
    LG_RETURN_IF_ERROR(VerifyIfAsked(*function, pass.name));
  }
  return function;
}

// Gives fixed shapes to what it can of the tensors whose sizes depend on the data.
absl::StatusOr<Speculation> FixShapes(Function simple, PassOptions options, Assumptions assumptions) {
  const bool may_start_again = assumptions == Assumptions::kMayStartAgain;
  const bool fixes_windows = assumptions != Assumptions::kNone && CountMovingWindows(*simple) > 0;
  if (fixes_windows) {
    LG_ASSIGN_OR_RETURN(simple, Run(may_start_again ? kGuessWindows : kDemandWindows, simple));
  }
  const bool assumes = fixes_windows && may_start_again;
  // The interpreter takes any shape, so it would only lose by the padding of a slice.
  if (options.is_interpreted) assumptions = Assumptions::kNone;
  if (!HasShapeToPad(*simple, assumptions)) return Speculation{simple, assumes};
  // As for a window, a size that no result needs must not fail a call.
  LG_ASSIGN_OR_RETURN(simple, Run({assumptions == Assumptions::kMustHold ? kPrune : kPruneAroundLoops}, simple));
  LG_ASSIGN_OR_RETURN(const PaddedFunction padded, PadShapes(*simple, {assumptions, !options.is_standalone}));
  LG_RETURN_IF_ERROR(VerifyIfAsked(*padded.function, "PadShapes"));
  LG_ASSIGN_OR_RETURN(simple, Run({kPruneAroundLoops, kSimplify}, padded.function));
  return Speculation{simple, assumes || padded.may_start_again};
}

// Every function goes through this. Each later pass may count on a function that is simplified and pruned.
absl::StatusOr<Speculation> SimplifyAndPrune(const Function& function, PassOptions options, Assumptions assumptions) {
  LG_ASSIGN_OR_RETURN(Function simple, Run({kSimplify}, function));
  if (HasEmulatedDTypes(*simple)) {
    LG_ASSIGN_OR_RETURN(simple, Run(kDTypePasses, simple));
  }
  LG_ASSIGN_OR_RETURN(Speculation result, FixShapes(simple, options, assumptions));
  if (HasIndependentLoop(*result.function)) {
    LG_ASSIGN_OR_RETURN(result.function, Run(kMapPasses, result.function));
  }
  LG_ASSIGN_OR_RETURN(result.function, Run({kPrune}, result.function));
  return result;
}

absl::StatusOr<Function> OptimizeLoops(const Function& simple) {
  return HasLoop(*simple) ? Run(kLoopPasses, simple) : simple;
}

}  // namespace

absl::StatusOr<Function> Optimize(const Function& function, PassOptions options) {
  const SubnormalMode of_folding(!options.keeps_subnormals);
  const Assumptions assumptions = options.is_standalone ? Assumptions::kMustHold : Assumptions::kNone;
  LG_ASSIGN_OR_RETURN(const Speculation simple, SimplifyAndPrune(function, options, assumptions));
  return OptimizeLoops(simple.function);
}

absl::StatusOr<Speculation> OptimizeSpeculatively(const Function& function, PassOptions options) {
  const SubnormalMode of_folding(!options.keeps_subnormals);
  const Assumptions assumptions = options.is_standalone ? Assumptions::kMustHold : Assumptions::kMayStartAgain;
  LG_ASSIGN_OR_RETURN(Speculation result, SimplifyAndPrune(function, options, assumptions));
  if (const Function plain = Speculate(*result.function)) {
    LG_RETURN_IF_ERROR(VerifyIfAsked(*plain, "Speculate"));
    LG_ASSIGN_OR_RETURN(result.function, Run({kSimplify, kPrune}, plain));
    result.needs_fallback = true;
    if (!options.is_interpreted) {
      LG_ASSIGN_OR_RETURN(result.function, Run({kSplitRows}, result.function));
    }
  }
  LG_ASSIGN_OR_RETURN(result.function, OptimizeLoops(result.function));
  return result;
}

absl::StatusOr<Function> MakeRunnable(const Function& function) {
  return function->HasNode(IsSymbolicGradient) ? Run({kSimplify}, function) : function;
}

bool HasLoop(const FuncGraph& function) {
  return function.HasNode([](const Node& node) { return node.op->role == Role::kWhile; });
}

}  // namespace loopgrad::internal
