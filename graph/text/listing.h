// The IR as text for people.

#ifndef LOOPGRAD_GRAPH_TEXT_LISTING_H_
#define LOOPGRAD_GRAPH_TEXT_LISTING_H_

#include <string>
#include <vector>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// One line per node, each after its inputs, with every function under the first node that uses it:
//
//   x: f32[] = Placeholder()
//   loop: f32[] = While(x)
//     cond small(v: f32[]) {
//       less: bool[] = Less(v, 100)
//       yield less
//     }
//     body ...
//
// Inside a function, a small constant stands where it is used.
std::string Listing(const FuncGraph& graph);

// What the listing and the drawing both say of a node.

// A function, and what it is to the node that holds it: "cond", "then_branch", "branches[2]".
struct LabelledBody {
  std::string label;
  Function function;
};

// In the order of the op's signature.
std::vector<LabelledBody> BodiesOf(const Node& node);

// Each attribute as "name=value", but for defaults, bodies, private ones and what the types show. Not escaped.
std::vector<std::string> AttributeTexts(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_TEXT_LISTING_H_
