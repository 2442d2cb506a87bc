// Giving a fixed shape to a window that moves, such as x[t:t + 8] or the batch x[i * n:(i + 1) * n].

#ifndef LOOPGRAD_TRANSFORMS_WHOLE_WINDOWS_H_
#define LOOPGRAD_TRANSFORMS_WHOLE_WINDOWS_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// The slices and Ranges, at any depth, whose bounds move but lie a fixed distance apart that their tensors are sure to
// have room for.
int CountMovingWindows(const FuncGraph& function);

// `function`, which is simplified, with that length for each such window. A slice is shorter if it reaches past an end
// of its tensor, so the result asserts that none does. If the run `may_start_again`, that is a failed speculation, and
// nothing changes from the first effect on. Else it is an error.
absl::StatusOr<Function> AssumeWholeWindows(const Function& function, bool may_start_again);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_WHOLE_WINDOWS_H_
