// A frame as a While.

#ifndef LOOPGRAD_PASSES_RAISE_V1_LOOPS_H_
#define LOOPGRAD_PASSES_RAISE_V1_LOOPS_H_

#include "absl/status/status.h"
#include "loopgrad/passes/raise_v1/scopes.h"

namespace loopgrad::internal::raise_v1 {

// Adds a While over [counter, limit, variables..., invariants...] to the parent of `scope`, and makes each Exit an
// Identity of its result. The scopes inside must have been raised.
absl::Status RaiseLoop(FlowGraph& graph, const Scopes& scopes, int scope);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_PASSES_RAISE_V1_LOOPS_H_
