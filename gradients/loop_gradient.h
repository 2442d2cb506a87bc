// What the ways to differentiate a While share: by a tape, from checkpoints, or as a fixed point.
#ifndef LOOPGRAD_GRADIENTS_LOOP_GRADIENT_H_
#define LOOPGRAD_GRADIENTS_LOOP_GRADIENT_H_

#include "loopgrad/gradients/sweep.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/transforms/independence.h"

namespace loopgrad::internal {

// The number of trips of the loop `id` of the frame's forward graph, which gets a counter if it needs one. It is an
// int32 only where that is sure to hold it, and else an int64.
absl::StatusOr<Tensor> CountTrips(Frame& frame, NodeId id);

// What the backward loop starts from for variable i, whose last value has the cotangent `given`, or none.
Tensor InitialCotangent(Sweep& sweep, NodeId id, int i, const Tensor& given);

// Gives `backward` a variable that starts so for each of the `active` ones.
LoopBuilder::Group AddCotangents(Sweep& sweep, NodeId id, absl::Span<const int> active, const Tensors& given,
                                 LoopBuilder& backward);

// On a While whose trips are few enough for a tape, whatever the options say.
inline constexpr std::string_view kKeepsTapeAttr = "_keeps_tape";
// The number of states that the gradient of `loop` may keep; zero for all.
int CheckpointsFor(const Node& loop, const GradientOptions& options);

// DifferentiateLoop without a tape. `trip` is the loop's PureTrip, and `active` lists its active variables.
absl::Status DifferentiateFromCheckpoints(Sweep& sweep, NodeId id, Function trip, absl::Span<const int> active,
                                          const Tensors& cotangents);

// How the trips of `loop`, a node of `graph`, share its variables. Nothing unless its gradient can take them in any
// order, and from the inputs of the loop alone.
std::optional<std::vector<Sharing>> SharingForGradient(const FuncGraph& graph, const Node& loop,
                                                       absl::Span<const int> active);

// DifferentiateLoop for such a loop.
absl::Status DifferentiateEachProblem(Sweep& sweep, NodeId id, absl::Span<const Sharing> sharing,
                                      absl::Span<const int> active, const Tensors& cotangents);

// DifferentiateLoop for an independent loop whose one active result is the largest or the least of scalar terms;
// nothing for any other.
std::optional<absl::Status> DifferentiateExtreme(Sweep& sweep, NodeId id, absl::Span<const int> active,
                                                 const Tensors& cotangents);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_LOOP_GRADIENT_H_
