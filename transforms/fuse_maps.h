// Running an independent loop and its gradient as one.
#ifndef LOOPGRAD_TRANSFORMS_FUSE_MAPS_H_
#define LOOPGRAD_TRANSFORMS_FUSE_MAPS_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// The backward loop of an independent loop solves each problem again, and has all the results of the forward loop
// among its own. If a problem's cotangent depends on no other problem's result, it can stand for both:
//
//   for i: y[i] = f(x[i])                            for i: y[i] = f(x[i]), g = 2 y[i], dx[i] = f'(x[i]) g
//   g = 2 y                                 ==>
//   for i: y'[i] = f(x[i]), dx[i] = f'(x[i]) g[i]
//
// `function` must have been through StraightenMaps and Simplify, but not yet Prune, which would remove y'. The result
// needs Simplify again.
absl::StatusOr<Function> FuseMaps(const Function& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_FUSE_MAPS_H_
