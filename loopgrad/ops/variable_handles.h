// The library's view of a Variable.

#ifndef LOOPGRAD_OPS_VARIABLE_HANDLES_H_
#define LOOPGRAD_OPS_VARIABLE_HANDLES_H_

#include <string_view>

#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/variables.h"

namespace loopgrad::internal {

// On the VarHandleOp of a variable that is not trainable.
inline constexpr std::string_view kUntrainableAttr = "_untrainable";

struct VariableAccess {
  // The variable of `handle`, without its initializer.
  static Variable Of(const Tensor& handle) { return {TypeOf(handle).element().dtype(), handle}; }
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_VARIABLE_HANDLES_H_
