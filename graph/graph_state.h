// The library's view of a Graph.

#ifndef LOOPGRAD_GRAPH_GRAPH_STATE_H_
#define LOOPGRAD_GRAPH_GRAPH_STATE_H_

#include <memory>
#include <string>

#include "loopgrad/graph/graph.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {

struct GraphState {
  std::shared_ptr<GraphBuilder> root = GraphBuilder::Create("");
  // A serialized GraphDef with the parts of a loaded file that the IR has no place for, to be written back.
  std::string file_extras;
};

struct GraphAccess {
  static GraphState& State(const Graph& graph) { return *graph.state_; }
};

// The top level of `graph`.
inline GraphBuilder& RootOf(const Graph& graph) { return *GraphAccess::State(graph).root; }

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_GRAPH_STATE_H_
