// Assert.
#ifndef LOOPGRAD_COMPILER_LOWERING_ASSERTIONS_H_
#define LOOPGRAD_COMPILER_LOWERING_ASSERTIONS_H_

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

// For an Assert whose condition is a scalar.
void LowerAssert(Builder& b, const Node& node, Outputs inputs);

// A user's text for the message of a Site, in which a dollar sign would stand for a detail.
std::string Verbatim(std::string_view text);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_ASSERTIONS_H_
