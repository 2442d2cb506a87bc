// What the listing and the drawing both say of a node.

#ifndef LOOPGRAD_GRAPH_TEXT_PIECES_H_
#define LOOPGRAD_GRAPH_TEXT_PIECES_H_

#include <string>
#include <vector>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// A function, and what it is to the node that holds it: "cond", "then_branch", "branches[2]".
struct LabelledBody {
  std::string label;
  Function function;
};

// In the order of the op's signature.
std::vector<LabelledBody> BodiesOf(const Node& node);

// A constant's value, or the first elements of a large one. Not escaped.
std::string ConstantText(const Node& constant);

// Each attribute as "name=value", but for defaults, bodies, private ones and what the types show. Not escaped.
std::vector<std::string> AttributeTexts(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_TEXT_PIECES_H_
