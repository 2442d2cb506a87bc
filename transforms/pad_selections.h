// Giving fixed shapes to what a mask selects, so that machine code can work on it.
#ifndef LOOPGRAD_TRANSFORMS_PAD_SELECTIONS_H_
#define LOOPGRAD_TRANSFORMS_PAD_SELECTIONS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Whether it has a Where of a tensor of fixed shape, at any depth.
bool HasSelection(const FuncGraph& function);

// Pads the result of each such Where, and what is computed from it, to the size that it has if all is selected:
//
//   Sum(Exp(Take(x, Where(mask))))     ==>     Sum(Select(Range(n) < count, Exp(Take(x, padded places)), 0))
//
// A tensor is cut back to its true size for an op that has no rule, for a result, and for a list. None is
// padded beyond `max_elements`. It takes a simplified function, and makes composites.
absl::StatusOr<Function> PadSelections(const Function& function, int64_t max_elements);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_PAD_SELECTIONS_H_
