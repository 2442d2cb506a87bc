// One trip of a loop as a function, for the derivatives that run the body again rather than record it.
#ifndef LOOPGRAD_GRADIENTS_TRIP_H_
#define LOOPGRAD_GRADIENTS_TRIP_H_

#include <string>

#include "loopgrad/gradients/frame.h"

namespace loopgrad::internal {

// The body of `loop`, a node of `graph`, as AsPure gives it. The error says why it cannot be run again.
absl::StatusOr<Function> PureTrip(const FuncGraph& graph, const Node& loop);

// What PureTrip takes for the invariant i of the loop `id`. A variable is read before that loop, which then waits.
Tensor InvariantOf(GraphBuilder& graph, NodeId id, int i);

// The function from the arguments of `trip` and the cotangents of its `seeded` results to those of its `wanted`
// arguments. The tapes of loops inside last for one call, and are explained under `path`. If it `keeps_results`, those
// of `trip` follow.
absl::StatusOr<Function> Pullback(const FuncGraph& trip, absl::Span<const int> seeded, absl::Span<const int> wanted,
                                  GradientJob& job, std::string path, bool keeps_results = false);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TRIP_H_
