// The invariants of the IR, checked.

#ifndef LOOPGRAD_GRAPH_VERIFY_H_
#define LOOPGRAD_GRAPH_VERIFY_H_

#include "absl/status/status.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Fails, naming the node, unless in `graph` and in every body: each edge leads to a node and port that exist, there
// is no cycle, names are unique, attributes are bound, types agree with a fresh inference, and bodies are finished
// and fit their nodes. A failure is a fault of the code that made the graph, not of its user.
absl::Status Verify(const FuncGraph& graph);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_VERIFY_H_
