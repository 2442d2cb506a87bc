// Giving each stateful random op a stream of its own.

#ifndef LOOPGRAD_TRANSFORMS_RANDOM_STREAMS_H_
#define LOOPGRAD_TRANSFORMS_RANDOM_STREAMS_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Names the stream of each random op that has seeds after the op and the nodes around it. As in TensorFlow, ops with
// equal seeds then draw equal numbers, whatever else a run fetches, and so do two calls of one function.
absl::StatusOr<Function> SeparateRandomStreams(const Function& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_RANDOM_STREAMS_H_
