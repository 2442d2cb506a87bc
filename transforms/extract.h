// Cutting one run out of a graph.

#ifndef LOOPGRAD_TRANSFORMS_EXTRACT_H_
#define LOOPGRAD_TRANSFORMS_EXTRACT_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// A tensor that a run is given, with the type of its value.
struct FedTensor {
  Port port;
  Type type;
};

// The function from `feeds` to `fetches` that also runs `targets`, typed for the fed shapes. Its nodes are in the
// order in which they must run.
absl::StatusOr<Function> Extract(const FuncGraph& graph, absl::Span<const FedTensor> feeds,
                                 absl::Span<const Port> fetches, absl::Span<const NodeId> targets);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_EXTRACT_H_
