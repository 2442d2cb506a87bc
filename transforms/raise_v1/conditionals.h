// The branches of a predicate as Ifs, or those of an index as Cases.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_CONDITIONALS_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_CONDITIONALS_H_

#include "absl/status/status.h"
#include "loopgrad/transforms/raise_v1/scopes.h"

namespace loopgrad::internal::raise_v1 {

// Gives each `value_index` that is read a Merge of its own, of constants.
void SeparateValueIndices(FlowGraph& graph, Scopes& scopes);

// Makes each Merge of the conditional an Identity of an If's result. Merges whose branches have work in common share
// an If; the others do not, so that a run still needs no more than it did. The scopes inside must have been raised.
absl::Status RaiseConditional(FlowGraph& graph, const Scopes& scopes, int first_branch);

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_CONDITIONALS_H_
