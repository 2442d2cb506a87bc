// A kernel that goes through several pieces of its elements side by side.

#ifndef LOOPGRAD_COMPILER_PLANNING_PIECES_H_
#define LOOPGRAD_COMPILER_PLANNING_PIECES_H_

#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// One kernel that does the work of `kernel` on all the `pieces` of it, which have one shape.
Kernel OnPieces(const Kernel& kernel, absl::Span<const AxisMap> pieces);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_PIECES_H_
