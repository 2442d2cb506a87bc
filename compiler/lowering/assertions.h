// Assert.
#ifndef LOOPGRAD_COMPILER_LOWERING_ASSERTIONS_H_
#define LOOPGRAD_COMPILER_LOWERING_ASSERTIONS_H_

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

// For an Assert whose condition is a scalar.
void LowerAssert(Builder& b, const Node& node, Outputs inputs);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_ASSERTIONS_H_
