// The rows of a kernel that lie away from its edges, where a stencil need test no bounds.

#ifndef LOOPGRAD_COMPILER_LLVM_INTERIOR_H_
#define LOOPGRAD_COMPILER_LLVM_INTERIOR_H_

#include <optional>

#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

struct Interior {
  Bounds indices;
  // It has the same shape, and is right for those indices.
  Kernel kernel;
};

// Along an axis that is not the last. Nothing if no bound lies near its ends, or if the kernel scatters.
std::optional<Interior> InteriorAlong(const Kernel& kernel, size_t axis);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_INTERIOR_H_
