// Taking the functions of large invariants out of a loop before it is differentiated.
#ifndef LOOPGRAD_GRADIENTS_HOIST_INVARIANTS_H_
#define LOOPGRAD_GRADIENTS_HOIST_INVARIANTS_H_

#include <vector>

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// A function that does what `loop` does, with those computed beforehand. Each then has one cotangent, to which a trip
// adds only the rows that it read, and which goes back through the function once:
//
//   for i: h = f(h, Exp(table)[i])     ==>     e = Exp(table); for i: h = f(h, e[i])
//
// A table whose columns are looked up is transposed there too, so that a trip works on contiguous memory.
// It does so only for what depends on an input that `is_active`. Null if there is nothing to take out.
Function HoistInvariants(const Node& loop, absl::Span<const Type> inputs, const std::vector<bool>& is_active);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_HOIST_INVARIANTS_H_
