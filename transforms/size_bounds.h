// How large a size can be that is computed from the counts of selections, such as Size(selected) + 1, or from
// the labels that Unique gives, such as Max(labels) + 1.
#ifndef LOOPGRAD_TRANSFORMS_SIZE_BOUNDS_H_
#define LOOPGRAD_TRANSFORMS_SIZE_BOUNDS_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// The most that each of the few integers at `port` can be, where `most` gives that for a symbol. Nothing unless all
// have a fixed bound, and are sure not to be negative.
std::optional<Dims> BoundsOfSizes(const FuncGraph& graph, Port port, absl::FunctionRef<Dim(Dim)> most);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_SIZE_BOUNDS_H_
