// Loops that iterate to a fixed point, and their derivatives by the implicit function theorem.
#ifndef LOOPGRAD_GRADIENTS_IMPLICIT_H_
#define LOOPGRAD_GRADIENTS_IMPLICIT_H_

#include "loopgrad/gradients/sweep.h"

namespace loopgrad::internal {

// Whether the node is a While that FixedPoint made.
bool IsFixedPoint(const Node& node);

// The two modes for such a loop. Each solves a linear fixed point, which has derivatives of the same kind in its turn.
absl::Status DifferentiateFixedPoint(Sweep& sweep, NodeId id, absl::Span<const int> active, const Tensors& cotangents);
absl::StatusOr<Tensors> FixedPointTangents(GraphBuilder& graph, NodeId id, absl::Span<const int> active,
                                           const Tensors& tangents);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_IMPLICIT_H_
