// The constants that a derivative was built for. A rule does not read a constant's value, but a shape or an axis
// decides which nodes it makes, so a run may not feed those anything else.

#ifndef LOOPGRAD_TRANSFORMS_BAKED_CONSTANTS_H_
#define LOOPGRAD_TRANSFORMS_BAKED_CONSTANTS_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// On a node of the top level whose known integers decide a shape or an axis in a derivative.
inline constexpr std::string_view kBakedAttr = "_baked";

// Those nodes, for a derivative of `ys` that is built in `graph`. Their ids are those of the top level around it.
std::vector<NodeId> FindBakedConstants(const GraphBuilder& graph, const Tensors& ys);
absl::Status MarkBakedConstants(GraphBuilder& top, const std::vector<NodeId>& ids);

// Makes the current graph fail unless `fed` has the values that `node`, which is marked, has as its output i.
absl::Status RequireBakedValue(const Node& node, int i, const Tensor& fed);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_BAKED_CONSTANTS_H_
