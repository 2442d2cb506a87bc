// The nodes that must stay where they are, as running them early or needlessly could end a run.
#ifndef LOOPGRAD_TRANSFORMS_MAY_FAIL_H_
#define LOOPGRAD_TRANSFORMS_MAY_FAIL_H_

#include "loopgrad/graph/node.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// Whether some values of its inputs make it fail. A division or a power does so only on integers.
inline bool MayFail(const Node& node) {
  const bool is_on_floats = node.op->has(kElementwise) && !node.outputs.empty() && node.outputs[0].is_float();
  return node.op->has(kMayFail) && !is_on_floats;
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_MAY_FAIL_H_
