// The IR as text for people.

#ifndef LOOPGRAD_GRAPH_TEXT_LISTING_H_
#define LOOPGRAD_GRAPH_TEXT_LISTING_H_

#include <string>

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

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_TEXT_LISTING_H_
