// The rewrites that RaiseV1ControlFlow is made of.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_STEPS_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_STEPS_H_

#include "absl/status/status.h"
#include "loopgrad/transforms/raise_v1/scopes.h"

namespace loopgrad::internal::raise_v1 {

// TensorArrayV3 as TensorLists. An array's flow value, a float that only orders its ops, becomes the list itself. An
// array whose handle or flow reaches any other op, such as TensorArrayGradV3, is left as it is. Nodes must have their
// scopes.
void ReplaceTensorArrays(FlowGraph& graph);

// Adds a While over [counter, limit, variables..., invariants...] to the parent of `scope`, and makes each Exit an
// Identity of its result. The scopes inside must have been raised.
absl::Status RaiseLoop(FlowGraph& graph, const Scopes& scopes, int scope);

// Gives each `value_index` that is read a Merge of its own, of constants.
void SeparateValueIndices(FlowGraph& graph, Scopes& scopes);

// Makes each Merge of the conditional an Identity of an If's result. Merges whose branches have work in common share
// an If; the others do not, so that a run still needs no more than it did. The scopes inside must have been raised.
absl::Status RaiseConditional(FlowGraph& graph, const Scopes& scopes, int first_branch);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_STEPS_H_
