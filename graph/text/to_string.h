// Graphs as text for people.

#ifndef LOOPGRAD_GRAPH_TEXT_TO_STRING_H_
#define LOOPGRAD_GRAPH_TEXT_TO_STRING_H_

#include <string>

#include "loopgrad/graph/graph.h"

namespace loopgrad {

// A listing with one line per node, and bodies under their loops. Its form may change between releases.
std::string ToString(const Graph& graph);

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAPH_TEXT_TO_STRING_H_
