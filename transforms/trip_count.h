// What can be proved of a loop's integer variables and of its number of trips.
#ifndef LOOPGRAD_TRANSFORMS_TRIP_COUNT_H_
#define LOOPGRAD_TRANSFORMS_TRIP_COUNT_H_

#include <optional>
#include <vector>

#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {

// An integer scalar that moves by the same step on every trip.
struct Induction {
  Port step;  // In the body: a constant or an invariant.
  bool subtracts;
};

std::optional<Induction> InductionOf(const FuncGraph& body, int variable);

// The step of that variable, if it is a constant.
std::optional<int64_t> ConstantStep(const FuncGraph& body, int variable);

// A part of a loop's condition that holds until a variable with a constant step reaches a fixed bound.
struct CountingTerm {
  int variable;
  int64_t step;
  Port bound;  // In the condition: a constant or an invariant.
  bool includes_bound;
};

// The loop makes as many trips as the shortest of these allows. Nothing if it may end in another way.
std::optional<std::vector<CountingTerm>> CountingTerms(const Node& loop);
// The same terms of any loop, which may then end sooner.
std::vector<CountingTerm> BoundingTerms(const Node& loop);

// The number of trips of a loop that only counts, if the types of its `inputs` tell it.
std::optional<int64_t> KnownTrips(const Node& loop, absl::Span<const Type> inputs);
// The same, or else a formula of run-time sizes, or else unknown.
Dim FixedTrips(const Node& loop, absl::Span<const Type> inputs);

// The value of such a variable of `loop`, a node of `graph`, at the start of trip number `trip`.
Tensor InductionValue(GraphBuilder& graph, const Node& loop, int variable, const Tensor& trip);

// The number of trips of the loop `id`, from a variable that counts them and cannot overflow; undefined if it has none.
// TensorFlow's int32 counter can overflow, unless it is bounded.
Tensor CountedTrips(GraphBuilder& graph, NodeId id);

// An int32 that the number of trips cannot pass, such as maximum_iterations; undefined if none is known.
Tensor TripBound(GraphBuilder& graph, const Node& loop);

// The number of trips as a function of the loop's inputs, in new nodes of `graph`; undefined unless it only counts.
Tensor TripCountFormula(GraphBuilder& graph, const Node& loop);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_TRIP_COUNT_H_
