// Making the gradient of a Max or a Min in a loop cost as much as its results, not as its input.

#ifndef LOOPGRAD_GRADIENTS_PICK_EXTREMES_H_
#define LOOPGRAD_GRADIENTS_PICK_EXTREMES_H_

#include "loopgrad/gradients/activity.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// A function that does what `loop` does, but computes each large extreme of its body once more, from just the elements
// that make it. The derivative goes that way unless there is a tie, so a trip stores and reads only their indices:
//
//   Max(p[:, None] + a, 0)     ==>     p[k[j]] + a[k[j], j] for each j, where k[j] is the best row of column j
//
// `inside` is that of the body. Null if nothing would gain.
Function PickExtremes(const Node& loop, absl::Span<const Type> inputs, const Activity& inside);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_PICK_EXTREMES_H_
