// FixedPoint: the iteration, its builder and its derivatives.

#include "loopgrad/gradients/implicit.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/gradients/custom.h"
#include "loopgrad/gradients/loop_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Applying a function to its own result until that stops changing.
struct Iteration {
  // It ends when no element changes by more than `tolerance` times the largest element, or times `least_scale`.
  double tolerance;
  double least_scale;
  int maximum_iterations;
  std::string name;
};

// The marks of a fixed point, which files keep.
constexpr std::string_view kToleranceAttr = "_fixed_point_tolerance";
constexpr std::string_view kIterationsAttr = "_fixed_point_iterations";

using Step = absl::FunctionRef<absl::StatusOr<Tensors>(const Tensors&)>;

// Whether the step from `state` to `next`, which is number `trip`, has converged. The last one that may fails if not.
absl::StatusOr<Tensor> HasConverged(const Tensors& state, const Tensors& next, const Tensor& trip,
                                    const Iteration& iteration) {
  const NamePrefix prefix("converged");
  Tensor change = Operand(0.0).tensor();
  Tensor scale = Operand(iteration.least_scale).tensor();
  for (size_t i = 0; i < state.size(); ++i) {
    change = Maximum(change, Cast(Max(Abs(next[i] - state[i])), kFloat64));
    scale = Maximum(scale, Cast(Max(Abs(next[i])), kFloat64));
  }
  Tensor converged = IsFinite(change) && change <= iteration.tolerance * scale;
  const std::string message = Text(Quoted(iteration.name), " has not converged in ", iteration.maximum_iterations,
                                   " iterations; the last change was");
  const Tensor text = EagerTensor(ForeignValue{kString, message});
  LG_RETURN_IF_ERROR(ApplyOp("Assert", {converged || trip < iteration.maximum_iterations - 1, text, change}).status());
  return converged;
}

absl::StatusOr<Tensors> IterateAtOnce(Step step, Tensors state, const Iteration& iteration) {
  for (int trip = 0;; ++trip) {
    LG_ASSIGN_OR_RETURN(Tensors next, step(state));
    if (TargetGraph(next)) return InvalidArgument("its function uses a graph's tensor; build it in a GraphScope");
    LG_ASSIGN_OR_RETURN(const Tensor converged, HasConverged(state, next, Operand(trip).tensor(), iteration));
    if (IsTrue(ValueOf(converged)->array())) return next;
    state = std::move(next);
  }
}

// In a graph, a While that is marked as a fixed point and fails the run unless it converges. Otherwise it runs at once.
absl::StatusOr<Tensors> Iterate(Step step, const Tensors& initial, const Iteration& iteration) {
  LG_RETURN_IF_ERROR(FirstError(initial));
  GraphBuilder* graph = TargetGraph(initial);
  if (graph == nullptr) return IterateAtOnce(step, initial, iteration);

  LoopBuilder loop(*graph, iteration.name);
  const LoopBuilder::Variable counter = loop.AddCounter().trips;
  const LoopBuilder::Variable converged = loop.Add(Operand(false).tensor(), Type::Scalar(kBool), "converged");
  std::vector<Type> types = TypesOf(initial);
  for (Type& type : types) type = type.WithoutSymbols();
  const LoopBuilder::Group state = loop.AddAll(initial, types);
  {
    const Context in_body(loop.body());
    LG_ASSIGN_OR_RETURN(const Tensors next, step(state.in_body));
    loop.SetNext(state, next);
    LG_ASSIGN_OR_RETURN(Tensor is_done, HasConverged(state.in_body, next, counter.in_body, iteration));
    loop.SetNext(converged.index, std::move(is_done));
  }
  {
    // The count ends a replay too, which has no assertion.
    const Context in_cond(loop.cond());
    loop.SetCondition(counter.in_cond < iteration.maximum_iterations && !converged.in_cond);
  }
  const Results results = loop.Finish({{std::string(kToleranceAttr), static_cast<float>(iteration.tolerance)},
                                       {std::string(kIterationsAttr), int64_t{iteration.maximum_iterations}}});
  LG_RETURN_IF_ERROR(results.status());
  return state.Among(results);
}

// How to solve for a derivative of `node`; nothing unless Iterate made it.
std::optional<Iteration> DerivativeIteration(const Node& node) {
  const auto* tolerance = node.attrs.FindAs<float>(kToleranceAttr);
  const auto* iterations = node.attrs.FindAs<int64_t>(kIterationsAttr);
  if (tolerance == nullptr || iterations == nullptr) return std::nullopt;
  const int64_t most = std::clamp<int64_t>(*iterations, 1, std::numeric_limits<int32_t>::max());
  // The problem is linear, so a tiny cotangent must be solved for as closely as a large one.
  return Iteration{*tolerance, /*least_scale=*/0, static_cast<int>(most), node.name};
}

constexpr double kDoubleTolerance = 1e-10;
constexpr double kFloatTolerance = 1e-5;

absl::StatusOr<Tensors> CheckedStep(const StateFunction& function, const Tensors& state) {
  Tensors next = function(state);
  LG_RETURN_IF_ERROR(FirstError(next));
  if (next.size() != state.size()) {
    return InvalidArgument("has ", state.size(), " variables, but the function returns ", next.size());
  }
  for (size_t i = 0; i < next.size(); ++i) {
    if (!Merge(TypeOf(state[i]), TypeOf(next[i]))) {
      return InvalidArgument("variable ", i, " enters as ", TypeOf(state[i]), " but the function returns ",
                             TypeOf(next[i]));
    }
    // Where the shapes are not known to agree, a wrong one must fail rather than broadcast.
    next[i] = ReshapeAs(next[i], state[i]);
  }
  return next;
}

absl::StatusOr<Tensors> Solve(const StateFunction& function, const Tensors& initial, const FixedPointOptions& options) {
  for (const Tensor& value : initial) {
    if (!TypeOf(value).is_float()) return InvalidArgument("the state must be floats, unlike ", value);
  }
  const bool is_single = std::ranges::count(initial, kFloat32, &Tensor::dtype) > 0;
  const double tolerance = options.tolerance.value_or(is_single ? kFloatTolerance : kDoubleTolerance);
  if (std::isnan(tolerance) || tolerance < 0 || tolerance >= 1) {
    return InvalidArgument("the tolerance must be at least 0 and below 1, but is ", tolerance);
  }
  if (options.maximum_iterations < 1) {
    return InvalidArgument("maximum_iterations must be positive, but is ", options.maximum_iterations);
  }
  return Iterate([&](const Tensors& state) { return CheckedStep(function, state); }, initial,
                 {tolerance, /*least_scale=*/1, options.maximum_iterations, options.name});
}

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

Tensors FlatFixedPoint(const StateFunction& function, const Tensors& initial, const FixedPointOptions& options,
                       Location location) {
  if (Recorder* recorder = Context::Current().listening_recorder(); recorder && !TargetGraph(initial)) {
    // A tape would otherwise differentiate the steps, of which there may be none to speak of.
    const auto build = [&](const Tensors& xs) { return FlatFixedPoint(function, xs, options, location); };
    Tensors solution = recorder->CallTraced(build, initial);
    if (!solution.empty()) solution.resize(std::max(solution.size(), initial.size()), Tensor(solution[0]));
    return solution;
  }
  absl::Status error = FirstError(initial);
  if (error.ok()) {
    absl::StatusOr<Tensors> solution = Solve(function, initial, options);
    if (solution.ok()) return *std::move(solution);
    error = WithContext(solution.status(), Text("FixedPoint at ", location.file_name(), ":", location.line()));
  }
  if (GraphBuilder* graph = TargetGraph(initial)) graph->RecordError(error);
  return {std::max<size_t>(initial.size(), 1), Tensor(error)};
}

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
