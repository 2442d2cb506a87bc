// Telling whether two traces came out the same.

#ifndef LOOPGRAD_TRANSFORMS_SAME_STRUCTURE_H_
#define LOOPGRAD_TRANSFORMS_SAME_STRUCTURE_H_

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Whether the two take the same types, and have the same ops, attributes and edges in the same order.
bool HaveSameStructure(const FuncGraph& a, const FuncGraph& b);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_SAME_STRUCTURE_H_
