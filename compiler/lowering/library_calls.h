// The ops that have a LibraryCall.

#ifndef LOOPGRAD_COMPILER_LOWERING_LIBRARY_CALLS_H_
#define LOOPGRAD_COMPILER_LOWERING_LIBRARY_CALLS_H_

#include <optional>

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

// Nothing for any other op, or unless all its tensors have fixed shapes.
std::optional<Outputs> LowerLibraryCall(Builder& b, const FuncGraph& graph, const Node& node, const Outputs& inputs);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_LIBRARY_CALLS_H_
