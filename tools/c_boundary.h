// What a function that is compiled ahead of time takes from its caller.

#ifndef TOOLS_C_BOUNDARY_H_
#define TOOLS_C_BOUNDARY_H_

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::cli {

// `function` with the saved value of each variable of `graph` built in, unless it writes that one or it is `passed`.
absl::StatusOr<Function> WithSavedValues(const Function& function, const FuncGraph& graph,
                                         const std::set<std::string>& passed);

// `function` on the dtypes that hold its arguments and its results. A complex tensor gets a last axis for its two
// parts.
absl::StatusOr<Function> OnHeldDTypes(const Function& function);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_C_BOUNDARY_H_
