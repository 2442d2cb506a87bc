// Sorting eigenvalues or singular values, which at a tie may pair them with other vectors than it does anywhere near.
#ifndef LOOPGRAD_GRADIENTS_TIE_RANKINGS_H_
#define LOOPGRAD_GRADIENTS_TIE_RANKINGS_H_

#include "loopgrad/gradients/twin_ports.h"

namespace loopgrad::internal {

// Whether the nodes of `region` combine the values of `decompositions` with their vectors, after a ranking of the
// values has reordered only the one or the other.
bool SortsValuesApart(const FuncGraph& graph, const TwinPorts& twins, absl::Span<const NodeId> decompositions,
                      absl::Span<const NodeId> region);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TIE_RANKINGS_H_
