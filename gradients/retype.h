// Rewriting a function so that some of its arguments, and what is made from them, have other dtypes.
#ifndef LOOPGRAD_GRADIENTS_RETYPE_H_
#define LOOPGRAD_GRADIENTS_RETYPE_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// `function`, taking the value of each variable that it does not write in the place of its handle.
absl::StatusOr<Function> WithValuesForHandles(const FuncGraph& function);

// The same without its assertions and printing. Fails, with the reason, unless that leaves it pure.
absl::StatusOr<Function> AsPure(const FuncGraph& function);

// `function` taking an int32 length in the place of the list that is argument `list`, and returning lengths for the
// lists made from that one. Null if it reads an element of any of them.
Function WithLengthForList(const FuncGraph& function, int list);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_RETYPE_H_
