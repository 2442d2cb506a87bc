// The IR as a drawing.

#ifndef LOOPGRAD_FORMATS_GRAPHVIZ_H_
#define LOOPGRAD_FORMATS_GRAPHVIZ_H_

#include <string>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Source for Graphviz's `dot`: a box per node, and one cluster per function however many nodes use it.
std::string GraphvizSource(const FuncGraph& graph);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_GRAPHVIZ_H_
