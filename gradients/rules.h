// Applying the derivative of one op, for graphs and tapes alike.
#ifndef LOOPGRAD_GRADIENTS_RULES_H_
#define LOOPGRAD_GRADIENTS_RULES_H_

#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/rule_contexts.h"

namespace loopgrad::internal {

// Whether the op has a rule of its own. Without one, a composite is differentiated through its expansion.
inline bool HasOwnRule(const OpDef& op) { return op.vjp || op.partial; }

// Runs that rule.
void ApplyOwnRule(const OpDef& op, VjpContext& context);

// Whether the node calls a function whose derivative was replaced.
bool HasCustomGradient(const Node& node);

// Calls that replacement.
void ApplyCustomGradient(const FuncGraph& function, VjpContext& context);

// The sum of two cotangents or tangents of any kind. An undefined one is zero.
Tensor Accumulate(const Tensor& sum, const Tensor& term);

// The type of the cotangents and tangents of values of `type`.
Type DerivativeType(const Type& type);

// Whether the derivative by the node's one input is that of its one output: an Identity, or a variable's read.
bool PassesDerivativeOn(const Node& node);

// Adds the expansion of the composite `id` beside it, so that its steps can be differentiated and stored like any
// others. Returns its results; its nodes are the last of `graph`.
absl::StatusOr<Tensors> ExpandBeside(GraphBuilder& graph, NodeId id);

// Whether any node of `graph` from `first` on has bodies, of which an earlier analysis knows nothing.
bool HasBodiesFrom(const FuncGraph& graph, NodeId first);
// The expansion of the composite `id`, as a function of its inputs.
absl::StatusOr<Function> ExpansionOf(const FuncGraph& graph, NodeId id);

// The error for a node that lies on the way of a derivative and has none.
absl::Status NoDerivative(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_RULES_H_
