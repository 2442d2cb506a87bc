// Checks that a graph waits for, though it may not read their results.

#ifndef LOOPGRAD_TRANSFORMS_CHECKS_H_
#define LOOPGRAD_TRANSFORMS_CHECKS_H_

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Later passes drop control edges and keep only what has effects. So each CheckNumerics or EnsureShape behind a
// control edge, and each CheckNumerics that no result reads, gets an Assert, in bodies too:
//
//   c = CheckNumerics(x)      =>      a = Assert(All(IsFinite(x)))
//   y = Identity(x, ^c)               y = Identity(x, ^a)
//
// Other checks stay pure, so that those of tangents and cotangents that a run does not need can go.
absl::StatusOr<Function> ChecksToAssertions(const Function& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_CHECKS_H_
