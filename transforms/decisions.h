// The nodes whose results jump, so that the least change in rounding can change them.
#ifndef LOOPGRAD_TRANSFORMS_DECISIONS_H_
#define LOOPGRAD_TRANSFORMS_DECISIONS_H_

#include <algorithm>

#include "loopgrad/graph/node.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// Comparisons, indices, conversions to integers, signs and roundings.
inline bool IsDecision(const Node& node) {
  return !node.op->has(kReadsShapeOnly) && (!std::ranges::all_of(node.outputs, &Type::is_differentiable) ||
                                            (node.op->has(kElementwise) && node.op->has(kZeroDerivative)));
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_DECISIONS_H_
