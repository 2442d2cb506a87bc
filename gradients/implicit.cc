// Let the loop end at x = f(x, p), with A = df/dx and P = df/dp there. The tangent of x solves v = A v + P dp. A
// cotangent g gives p the cotangent P'u, where u = g + A'u. The first x gets nothing.

#include "loopgrad/gradients/implicit.h"

#include "loopgrad/gradients/iteration.h"
#include "loopgrad/gradients/loop_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"

namespace loopgrad::internal {
namespace {

struct Solution {
  // f, and its arguments at the fixed point. As x is the loop's own result, higher orders are implicit too.
  Function trip;
  Tensors arguments;
  // The active variables that make up x, those that make up p, and both in that order.
  std::vector<int> state;
  std::vector<int> parameters;
  std::vector<int> both;
};

absl::StatusOr<Solution> SolutionOf(GraphBuilder& graph, NodeId id, absl::Span<const int> active) {
  const Node& loop = graph.node(id);
  const FuncGraph& body = *WhileOp(loop).body();
  const absl::StatusOr<Function> trip = PureTrip(graph, loop);
  if (!trip.ok()) return WithContext(trip.status(), "it has no implicit derivative");
  Solution solution{.trip = *trip};
  for (int i = 0; i < body.argument_count(); ++i) {
    solution.arguments.push_back(body.IsInvariant(i) ? InvariantOf(graph, id, i) : TensorAt(graph, {id, i}));
  }
  for (int i : active) {
    if (!body.IsInvariant(i) && !loop.outputs[i].is_float()) {
      return InvalidArgument("the state of a fixed point must be floats, unlike ", loop.outputs[i]);
    }
    (body.IsInvariant(i) ? solution.parameters : solution.state).push_back(i);
  }
  solution.both = solution.state;
  solution.both.insert(solution.both.end(), solution.parameters.begin(), solution.parameters.end());
  return solution;
}

Tensors Picked(const Tensors& all, absl::Span<const int> indices) {
  Tensors picked;
  picked.reserve(indices.size());
  for (int i : indices) picked.push_back(all[i]);
  return picked;
}

// The function from the trip's arguments, v and dp to A v + P dp.
absl::StatusOr<std::shared_ptr<GraphBuilder>> Pushforward(const Solution& at) {
  constexpr GradientOptions kAlreadyChecked = {.ignore_custom_gradients = true};
  const int count = at.trip->argument_count();
  std::vector<Type> types = at.trip->argument_types();
  for (int i : at.both) types.push_back(DerivativeType(types[i]));
  return Trace("pushforward", nullptr, types, [&](const Tensors& arguments) {
    return Jvp(Picked(Inline(*at.trip, arguments), at.state), Picked(arguments, at.both),
               {arguments.begin() + count, arguments.end()}, kAlreadyChecked);
  });
}

}  // namespace

bool IsFixedPoint(const Node& node) { return DerivativeIteration(node).has_value(); }

absl::Status DifferentiateFixedPoint(Sweep& sweep, NodeId id, absl::Span<const int> active, const Tensors& cotangents) {
  Frame& frame = sweep.frame();
  const Node& loop = frame.forward.node(id);
  LG_ASSIGN_OR_RETURN(const Solution at, SolutionOf(frame.forward, id, active));
  Explanation::Loop explained = {.name = frame.path + loop.name, .bytes_per_iteration = 0};
  for (int i : at.state) {
    explained.values.push_back({WhileOp(loop).body()->TensorName(WhileOp(loop).body()->argument(i)), "reused",
                                "it is a fixed point, so the derivative needs only its last value"});
  }
  frame.job.explanation.loops.push_back(std::move(explained));
  if (at.parameters.empty()) return absl::OkStatus();

  const std::string path = frame.path + loop.name + "/";
  LG_ASSIGN_OR_RETURN(const Function to_state, Pullback(*at.trip, at.state, at.state, frame.job, path));
  LG_ASSIGN_OR_RETURN(const Function to_parameters, Pullback(*at.trip, at.both, at.parameters, frame.job, path));
  const auto initial = [&](absl::Span<const int> variables) {
    const NamePrefix prefix(BackwardScope(loop.name));
    Tensors seeds;
    for (int i : variables) seeds.push_back(InitialCotangent(sweep, id, i, cotangents[i]));
    return seeds;
  };
  const Tensors g = initial(at.state);
  const auto step = [&](const Tensors& u) -> absl::StatusOr<Tensors> {
    Tensors next = Inline(*to_state, Joined(at.arguments, u));
    for (size_t k = 0; k < next.size(); ++k) next[k] = Accumulate(next[k], g[k]);
    return next;
  };
  Iteration iteration = *DerivativeIteration(loop);
  iteration.name = BackwardScope(loop.name);
  LG_ASSIGN_OR_RETURN(const Tensors u, Iterate(step, g, iteration));
  const Tensors sums = Inline(*to_parameters, Joined(Joined(at.arguments, u), initial(at.parameters)));
  for (size_t k = 0; k < sums.size(); ++k) sweep.Add(loop.inputs[at.parameters[k]], sums[k]);
  return FirstError(sums);
}

absl::StatusOr<Tensors> FixedPointTangents(GraphBuilder& graph, NodeId id, absl::Span<const int> active,
                                           const Tensors& tangents) {
  std::vector<int> moving(active.begin(), active.end());
  std::erase_if(moving,
                [&](int i) { return WhileOp(graph.node(id)).body()->IsInvariant(i) && !tangents[i].defined(); });
  LG_ASSIGN_OR_RETURN(const Solution at, SolutionOf(graph, id, moving));
  Tensors results(tangents.size());
  if (at.parameters.empty()) return results;

  LG_ASSIGN_OR_RETURN(const auto pushforward, Pushforward(at));
  const auto step = [&](const Tensors& v) -> absl::StatusOr<Tensors> {
    return Inline(*pushforward, Joined(Joined(at.arguments, v), Picked(tangents, at.parameters)));
  };
  Tensors zeros;
  for (int i : at.state) zeros.push_back(ZerosOf(at.arguments[i]));
  Iteration iteration = *DerivativeIteration(graph.node(id));
  iteration.name = TangentScope(iteration.name);
  LG_ASSIGN_OR_RETURN(const Tensors v, Iterate(step, zeros, iteration));
  for (size_t k = 0; k < v.size(); ++k) results[at.state[k]] = v[k];
  for (int i : at.parameters) results[i] = tangents[i];
  return results;
}

}  // namespace loopgrad::internal
