// The library's view of a HostFunction.

#ifndef LOOPGRAD_OPS_HOST_OP_H_
#define LOOPGRAD_OPS_HOST_OP_H_

#include <string>

#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// On its nodes, so that a reader knows the op for one. It says whether the function is pure.
inline constexpr std::string_view kHostFunctionAttr = "_host_function_is_pure";

// The op of every such node. It is in no table, as each node has a name of its own for it.
const OpDef& HostOp(bool is_pure);

// Makes `attrs` those of a call of the function `name`, and binds them to the newest one that lives, if any does.
void BindHostFunction(const std::string& name, Attrs& attrs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_HOST_OP_H_
