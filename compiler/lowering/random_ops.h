// The random ops, but for those that take a key and a counter.
#ifndef LOOPGRAD_COMPILER_LOWERING_RANDOM_OPS_H_
#define LOOPGRAD_COMPILER_LOWERING_RANDOM_OPS_H_

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

bool IsRandomOp(const OpDef& op);

// Null for a use of such an op that is left to its kernel.
Dense LowerRandomOp(Builder& b, const Node& node, absl::Span<const Lowered> inputs);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_RANDOM_OPS_H_
