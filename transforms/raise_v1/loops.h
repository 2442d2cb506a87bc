// A frame as a While.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_LOOPS_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_LOOPS_H_

#include "absl/status/status.h"
#include "loopgrad/transforms/raise_v1/scopes.h"

namespace loopgrad::internal::raise_v1 {

// Adds a While over [counter, limit, variables..., invariants...] to the parent of `scope`, and makes each Exit an
// Identity of its result. The scopes inside must have been raised.
absl::Status RaiseLoop(FlowGraph& graph, const Scopes& scopes, int scope);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_LOOPS_H_
