// The builder of FixedPoint.

#include <algorithm>
#include <cmath>

#include "loopgrad/gradients/custom.h"
#include "loopgrad/gradients/iteration.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/ops/array/shapes_of.h"

namespace loopgrad::internal {
namespace {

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

}  // namespace loopgrad::internal
