// Keeping the uses of variables in the order in which a program wrote them.

#ifndef LOOPGRAD_GRAPH_PROGRAM_ORDER_H_
#define LOOPGRAD_GRAPH_PROGRAM_ORDER_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

class ProgramOrder {
 public:
  // Makes `node`, which is about to be the next of `graph`, wait for the earlier ones that it could disturb.
  void Add(const FuncGraph& graph, Node& node);

 private:
  struct Accesses {
    NodeId last_write = kNoNode;
    std::vector<NodeId> reads_since;
  };

  // By the name of the variable. An empty one stands for any.
  absl::flat_hash_map<std::string, Accesses> accesses_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_PROGRAM_ORDER_H_
