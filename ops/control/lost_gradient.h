// Nodes whose custom gradient was Python code that their file does not hold.

#ifndef LOOPGRAD_OPS_CONTROL_LOST_GRADIENT_H_
#define LOOPGRAD_OPS_CONTROL_LOST_GRADIENT_H_

#include "loopgrad/graph/node.h"

namespace loopgrad::internal {

// Whether tf.custom_gradient or gradient_override_map named a rule for `node` that is not available. The derivative
// of its op is then not the one that its author meant.
bool HasLostGradient(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_CONTROL_LOST_GRADIENT_H_
