// Taking the lines of logging out of a function.

#ifndef LOOPGRAD_TRANSFORMS_DROP_LOGGING_H_
#define LOOPGRAD_TRANSFORMS_DROP_LOGGING_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

bool IsLogging(const Node& node);

// `function` without such nodes, at any depth. What only they needed is left for Prune.
absl::StatusOr<Function> DropLogging(const FuncGraph& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_DROP_LOGGING_H_
