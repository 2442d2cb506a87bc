// Making the way of a value through a variable part of the dataflow, so that derivatives follow it.
//
// Beside each write goes a node that computes what the variable then holds. Loops, branches and calls that write it
// carry that value along. Whatever reads the variable afterwards gets its handle through a link (kVariableLinkAttr):
//
//   AssignAdd(v, x)                  held = Read(v) + x; AssignAdd(v, x)
//   y = Read(v)            ==>       y = Read(link(v, held))
//
// The reads and writes stay as they were. Only derivatives use the new nodes, so a run drops them.

#ifndef LOOPGRAD_GRADIENTS_VARIABLE_FLOW_H_
#define LOOPGRAD_GRADIENTS_VARIABLE_FLOW_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// What a tape or an accumulator in a graph has seen of its nodes.
struct Watching {
  // A write that it has not recorded cuts the way.
  std::function<bool(NodeId)> is_recorded;
  // From which node on it watches the variable of a handle.
  std::function<NodeId(Port)> watched_from;
};

// Links the reads that `roots` need. Returns `xs`, with each handle of `graph` replaced by what stands for the value of
// its variable: at the start of the graph, or when `watching` began for it.
absl::StatusOr<Tensors> FollowVariables(GraphBuilder& graph, const std::vector<NodeId>& roots, Tensors xs,
                                        const Watching* watching = nullptr);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_VARIABLE_FLOW_H_
