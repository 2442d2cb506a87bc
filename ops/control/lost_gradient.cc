#include "loopgrad/ops/control/lost_gradient.h"

#include <string>

#include "loopgrad/graph/attrs.h"

namespace loopgrad::internal {

// Loading leaves the attribute only where it names a custom rule that could not be bound.
bool HasLostGradient(const Node& node) { return node.attrs.FindAs<std::string>(kGradientOpTypeAttr) != nullptr; }

}  // namespace loopgrad::internal
