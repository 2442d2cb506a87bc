// Setting aside the parts of a graph that cannot be raised, so that the rest can.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_ISOLATION_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_ISOLATION_H_

#include <string>

#include "absl/status/statusor.h"
#include "loopgrad/formats/wiring.h"

namespace loopgrad::internal::raise_v1 {

// Makes the node `name`, and all that need it, Placeholders that fail for `reason`. False if there is no such node.
absl::StatusOr<bool> GiveUp(NodeDefs& nodes, const std::string& name, const std::string& reason);

// Does so for TensorFlow 1's own gradients of loops, and takes what records values for them out of the forward loops.
absl::Status GiveUpLoopGradients(NodeDefs& nodes);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_ISOLATION_H_
