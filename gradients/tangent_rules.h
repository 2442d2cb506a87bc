// The forward derivative of one op, for graphs and eager accumulators alike.
#ifndef LOOPGRAD_GRADIENTS_TANGENT_RULES_H_
#define LOOPGRAD_GRADIENTS_TANGENT_RULES_H_

#include "loopgrad/gradients/activity.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/rule_contexts.h"

namespace loopgrad::internal {

// In each of these, `tangents` has one for each input and the result one for each output; undefined ones are zero.

// For an op that is linear or has a rule of its own.
bool HasOwnTangents(const OpDef& op);
Tensors OwnTangents(const OpDef& op, const OpValues& values, const Tensors& tangents);

// For a call of `function`, which has a custom gradient. It is an error unless that is linear in its cotangents.
Tensors CustomTangents(const FuncGraph& function, const OpValues& values, const Tensors& tangents);
// The error that CustomTangents would give for `call`, a node of `graph`, with tangents for its active inputs.
absl::Status CheckCustomTangents(const FuncGraph& graph, const Node& call, const Activity& activity);

// A cotangent of `value` at which to differentiate a backward pass, which is linear. Zeros would mask its NaNs.
Tensor StandInCotangent(const Tensor& value);

// The tangent of a value that does not move. A list's has the shapes of its elements.
Tensor ZeroTangent(const Tensor& value);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TANGENT_RULES_H_
