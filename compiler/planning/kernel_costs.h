// Estimates of what a kernel takes, for choosing among its forms.

#ifndef LOOPGRAD_COMPILER_PLANNING_KERNEL_COSTS_H_
#define LOOPGRAD_COMPILER_PLANNING_KERNEL_COSTS_H_

#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// The longest axis that is written out: enough for a point in space, or a quaternion.
inline constexpr int64_t kMaxUnrolled = 4;
// The longest that is written out if it comes first, such as the nine directions of a lattice, or ten classes. The
// partial results of more would not stay in registers.
inline constexpr int64_t kMaxComponents = 12;

// The kernel's shape without the axes along which `view` repeats.
Dims Footprint(const View& view, Dims shape);

// Whether a kernel of `shape` goes over `view` so often that it repays a copy in the kernel's order.
bool IsReused(const View& view, const Dims& shape);

// In instructions for one element, if vectors run along `axis`.
double CostAlong(const Target& target, const Kernel& kernel, size_t axis);

// The cheapest axis for vectors to run along, of those that only short axes come after.
size_t VectorAxis(const Target& target, const Kernel& kernel);

// Its bytes times the instructions on them.
double WorkOf(const Program& program, const Kernel& kernel);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_KERNEL_COSTS_H_
