// The builder of Implicit.

#include <algorithm>
#include <functional>
#include <iterator>
#include <optional>
#include <string>

#include "loopgrad/gradients/custom.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

using Residual = std::function<Tensor(const Tensor&)>;
using Solver = std::function<Tensor(const Tensor&, const Tensor&)>;

// Tracing `residual` shows what it uses. Those tensors become the arguments of a custom gradient.
Tensor WithRule(const Residual& residual, const Tensor& solution, const Solver& solve, GraphBuilder& outer,
                Location location) {
  const auto body =
      Trace("residual", &outer, {TypeOf(solution)}, [&](const Tensors& x) { return Tensors{residual(x[0])}; });
  if (!body.ok()) return Tensor(body.status());
  Tensors used;
  const Function function = ShareCaptures(outer, {*body}, used)[0];
  const auto has_derivative = [](const Tensor& x) { return TypeOf(x).is_differentiable(); };
  Tensors parameters;
  std::ranges::copy_if(used, std::back_inserter(parameters), has_derivative);
  Tensor fixed = StopGradient(solution);
  if (parameters.empty()) return fixed;
  const auto rule = [&](const Tensors& own, const Tensors& x, const Tensors& dx) {
    Tensors arguments = x;
    auto next = own.begin();
    for (const Tensor& each : used) arguments.push_back(has_derivative(each) ? *next++ : each);
    return Vjp({Op("StatefulPartitionedCall", AsOperands(arguments), {{"f", function}})}, own, {-solve(x[0], dx[0])});
  };
  return FlatCustomGradient([&](const Tensors&) { return Tensors{fixed}; }, rule, parameters, location)[0];
}

}  // namespace

}  // namespace internal

Tensor Implicit(const std::function<Tensor(const Tensor& x)>& residual, const Tensor& solution,
                const std::function<Tensor(const Tensor& x, const Tensor& dx)>& solve, std::source_location location) {
  using namespace internal;  // NOLINT(google-build-using-namespace)
  if (!solution.ok()) return solution;
  GraphBuilder* outer = TargetGraph({solution});
  if (outer == nullptr) {
    Recorder* recorder = Context::Current().listening_recorder();
    const auto build = [&](const Tensors& x) { return Tensors{Implicit(residual, x[0], solve, location)}; };
    return recorder ? recorder->CallTraced(build, {solution})[0] : solution;
  }
  std::optional<Context> in_graph;
  if (Context::Current().graph() != outer) in_graph.emplace(outer);
  absl::Status error;
  {
    GraphBuilder::Transaction attempt(*outer);
    Tensor result = WithRule(residual, solution, solve, *outer, location);
    error = result.status();
    if (error.ok()) {
      attempt.Commit();
      return result;
    }
  }
  // A residual that has no derivative still has a solution, whose own is then refused.
  return Op("PreventGradient", {solution}, {{"message", std::string(error.message())}});
}

}  // namespace loopgrad
