// A complex eigenvector, or a pair of singular vectors, is settled only up to a factor of magnitude one. The routines
// choose those phases as TensorFlow does, in a way that has no derivative, and so the rules leave their turning out.

#ifndef LOOPGRAD_OPS_LINALG_PHASES_H_
#define LOOPGRAD_OPS_LINALG_PHASES_H_

#include <string_view>

#include "loopgrad/graph/rule_contexts.h"

namespace loopgrad::internal {

// On an Eigh or an Svd: nothing that follows depends on its phases.
inline constexpr std::string_view kAnyPhasesAttr = "_any_phases";

// The row of factors that make the largest element of each of the `columns` real and positive.
Tensor StandardPhases(const Tensor& columns);

// The `turn` that a rule has found for its vectors, all together. The run fails if a result depends on their phases.
Tensor CheckPhases(VjpContext& c, const Tensor& turn);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_PHASES_H_
