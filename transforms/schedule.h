// An order of a graph's nodes in which tables and lists can be updated in place.
#ifndef LOOPGRAD_TRANSFORMS_SCHEDULE_H_
#define LOOPGRAD_TRANSFORMS_SCHEDULE_H_

#include <vector>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// The order of the graph, but an update of a tensor or a list waits for the other nodes that read the old value, which
// would else have to be copied. It does not wait for those that need it, and nothing passes a node with effects.
std::vector<NodeId> ReadsBeforeUpdates(const FuncGraph& graph);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_SCHEDULE_H_
