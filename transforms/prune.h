// Removing what nothing needs.

#ifndef LOOPGRAD_TRANSFORMS_PRUNE_H_
#define LOOPGRAD_TRANSFORMS_PRUNE_H_

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// `function` without the nodes, loop variables, branch arguments and branch results that neither its results nor
// its effects need. Its own arguments stay. Its nodes must be in the order in which they run; so are the result's.
absl::StatusOr<Function> Prune(const FuncGraph& function);

// The same, but it keeps all the variables of every loop, for a pass that may yet give them a use.
absl::StatusOr<Function> PruneAroundLoops(const FuncGraph& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_PRUNE_H_
