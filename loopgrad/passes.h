// The passes between a graph and an engine, in their order.

#ifndef LOOPGRAD_PASSES_H_
#define LOOPGRAD_PASSES_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

struct PassOptions {
  bool keeps_subnormals = false;
  // Whether it is for code that cannot call the interpreter, and so must have fixed shapes at any cost.
  bool is_standalone = false;
  // Whether it is for the interpreter, which is slow on many small problems.
  bool is_interpreted = false;
};

// `function`, which is typed for its arguments, in the form that the engines run fastest.
absl::StatusOr<Function> Optimize(const Function& function, PassOptions options = {});

// The same with plain products and whole windows where those can be assumed. Then it needs WithCarefulFallback.
struct Speculation {
  Function function;
  bool needs_fallback;
};
absl::StatusOr<Speculation> OptimizeSpeculatively(const Function& function, PassOptions options = {});

// `function` itself, unless it has a SymbolicGradient, which no engine can run as it is.
absl::StatusOr<Function> MakeRunnable(const Function& function);

// Whether it has a While at any depth.
bool HasLoop(const FuncGraph& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_PASSES_H_
