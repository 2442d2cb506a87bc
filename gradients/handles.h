// Telling which variable a handle belongs to.

#ifndef LOOPGRAD_GRADIENTS_HANDLES_H_
#define LOOPGRAD_GRADIENTS_HANDLES_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {

struct Handle {
  // The same for all the handles of one variable. Empty if that depends on the run.
  std::string variable;
  // Whether it came through a StopGradient, so that nothing read from it has a derivative.
  bool is_stopped = false;
};

// The port that the handle `port` is a copy of, through Identities and through bodies that only pass it on.
Port FirstHandle(const FuncGraph& graph, Port port);

// The handles of one use of a graph.
class Handles {
 public:
  // For the top level, or for a body that is being built.
  explicit Handles(const GraphBuilder& graph) : graph_(graph) {}
  // For `body`, which belongs to `owner`, a node of the graph of `outer`.
  Handles(const Handles& outer, const Node& owner, const GraphBuilder& body);

  Handle Of(Port port) const;

 private:
  Handle OfArgument(NodeId id) const;

  const GraphBuilder& graph_;
  absl::flat_hash_map<NodeId, Handle> arguments_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_HANDLES_H_
