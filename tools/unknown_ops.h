// Finding the ops that loopgrad carries along but does not know.

#ifndef TOOLS_UNKNOWN_OPS_H_
#define TOOLS_UNKNOWN_OPS_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::cli {

// Fails, naming the op, if `roots` need a foreign node, here or in a body, or a node here whose shapes do not fit.
absl::Status RefuseUnknownOps(const FuncGraph& graph, absl::Span<const NodeId> roots);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_UNKNOWN_OPS_H_
