// Which ports of a graph hold one value, before any pass has shared them.
#ifndef LOOPGRAD_GRADIENTS_TWIN_PORTS_H_
#define LOOPGRAD_GRADIENTS_TWIN_PORTS_H_

#include <vector>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

class TwinPorts {
 public:
  // Each of the `sources` of a derivative is like no other.
  TwinPorts(const FuncGraph& graph, absl::Span<const NodeId> order, absl::Span<const Port> sources);

  bool IsCopy(NodeId id) const;
  // The port behind any chain of copies.
  Port Original(Port port) const;
  // The first that is written the same way, as a program may build one matrix for its values and again for its vectors.
  Port FirstLike(Port port) const { return {first_[Original(port).node], Original(port).index}; }

 private:
  bool MayHaveTwin(NodeId id) const;

  const FuncGraph& graph_;
  std::vector<bool> is_source_;
  std::vector<NodeId> first_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TWIN_PORTS_H_
