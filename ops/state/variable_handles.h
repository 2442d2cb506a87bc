// The library's view of a Variable.

#ifndef LOOPGRAD_OPS_STATE_VARIABLE_HANDLES_H_
#define LOOPGRAD_OPS_STATE_VARIABLE_HANDLES_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/state/variables.h"

namespace loopgrad::internal {

// On the VarHandleOp of a variable that is not trainable.
inline constexpr std::string_view kUntrainableAttr = "_untrainable";

// On a ReadVariableOp or a VariableShape that runs before the loop whose body needs it. If the variable has no value
// it gives zeros, as the loop may make no trip.
inline constexpr std::string_view kEarlyReadAttr = "_early_read";

// On an IdentityN of a variable's handle and of the value that it holds by then. The derivative of the handle that
// comes out is that of the value, which is how derivatives follow a write.
inline constexpr std::string_view kVariableLinkAttr = "_variable_link";

// On an AssignVariableOp of a constant, at the top level. Each session starts as if it had run.
inline constexpr std::string_view kSavedValueAttr = "_saved_value";

struct SavedValue {
  Type handle;
  Array value;
};

// What those nodes of `graph` assign.
std::vector<SavedValue> SavedValuesOf(const FuncGraph& graph);

// The input whose derivative output i of an Identity, an IdentityN or a read has.
inline int DerivativeSource(const Node& node, int i) {
  return i == 0 && node.inputs.size() == 2 && node.attrs.Find(kVariableLinkAttr) ? 1 : i;
}

// What the variable that holds `value` would hold after `write`, an op with kWritesVariable, on `inputs`. `value` is
// not called if it is all overwritten.
Tensor ValueAfterWrite(const OpDef& write, absl::Span<const Tensor> inputs, const Attrs& attrs,
                       absl::FunctionRef<Tensor()> value);

// Whether it is the eager handle of a mirrored variable, or of one of its copies.
bool IsMirrored(const Tensor& handle);

// The message for using a variable that was never assigned.
std::string HasNoValue(std::string_view variable);

struct VariableAccess {
  // The variable of `handle`, without its initializer.
  static Variable Of(const Tensor& handle) { return {TypeOf(handle).element().dtype(), handle}; }
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_STATE_VARIABLE_HANDLES_H_
