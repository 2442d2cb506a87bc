// The solvers. Each gives the fields of its solution as a list.

#include <optional>
#include <string>
#include <vector>

#include "loopgrad/graph/tensor_state.h"
#include "python/binding/calls.h"

namespace loopgrad::internal::python {
namespace {

using MaybeFunction = std::optional<py::function>;

TensorFunction OfOne(const py::function& function) {
  return [call = Callback(function)](const Tensor& x) { return call({x})[0]; };
}

OdeFunction OfTwo(const MaybeFunction& function) {
  if (!function) return nullptr;
  return [call = Callback(*function)](const Tensor& t, const Tensor& y) { return call({t, y})[0]; };
}

Tensors SolveOde(const py::function& f, const Tensor& start, const Tensor& times, const py::kwargs& given) {
  const OdeFunction slope = OfTwo(f);
  const OdeOptions options = {.method = given["is_stiff"].cast<bool>() ? OdeMethod::kStiff : OdeMethod::kExplicit,
                              .relative_tolerance = given["rtol"].cast<double>(),
                              .absolute_tolerance = given["atol"].cast<double>(),
                              .maximum_step = given["max_step"].cast<double>(),
                              .maximum_steps = given["max_steps"].cast<int>(),
                              .jump_times = given["jump_times"].cast<std::optional<Tensor>>().value_or(Tensor()),
                              .jump = OfTwo(given["jump"].cast<MaybeFunction>()),
                              .event = OfTwo(given["event"].cast<MaybeFunction>()),
                              .returns_status = given["returns_status"].cast<bool>()};
  return RunForAll([&] {
    const OdeSolution solution = OdeSolve(slope, start, times, options);
    return Tensors{solution.states, solution.end_time, solution.end_state, solution.status, solution.steps};
  });
}

void BindSolver(py::module_& module, const char* name,
                Solution (*solve)(const TensorFunction&, const Tensors&, const SolverOptions&)) {
  module.def(name, [solve](const py::function& function, const Tensors& given, std::optional<double> tolerance,
                           int maximum_iterations, bool returns_status, const MaybeFunction& progress) {
    const TensorFunction f = OfOne(function);
    SolverOptions options = {tolerance, maximum_iterations, returns_status};
    absl::Status reported;
    if (progress) {
      options.progress = [&, call = Callback(*progress)](const Tensor& done, const Tensor& x, const Tensor& merit) {
        reported.Update(FirstError(call({done, x, merit})));
      };
    }
    return RunForAll([&] {
      const Solution solution = solve(f, given, options);
      return reported.ok() ? Tensors{solution.x, solution.status, solution.iterations} : Tensors{Tensor(reported)};
    });
  });
}

// The weights, the means, the mean squares, and the number of steps.
std::tuple<Tensors, Tensors, Tensors, Tensor> StepAdam(const Tensors& weights, const Tensors& gradients,
                                                       const AdamMoments<Tensors>& moments, py::handle learning_rate,
                                                       double beta1, double beta2, double epsilon) {
  const AdamOptions options = {OperandOf(learning_rate), beta1, beta2, epsilon};
  std::tuple<Tensors, AdamMoments<Tensors>> next;
  Run([&] { return FirstError(std::get<0>(next = AdamStep(weights, gradients, moments, options))); });
  return std::tuple_cat(std::tuple(std::get<0>(next)), std::get<1>(next));
}

}  // namespace

void BindSolvers(py::module_& module) {
  module.def("ode_solve", SolveOde);
  BindSolver(module, "newton",
             [](const auto& f, const auto& given, const auto& options) { return FindRoot(f, given[0], options); });
  BindSolver(module, "bracket", [](const auto& f, const auto& given, const auto& options) {
    return FindRoot(f, Bracket{given[0], given[1]}, options);
  });
  BindSolver(module, "gmres", [](const auto& f, const auto& given, const auto& options) {
    return SolveLinear(f, given[0], LinearMethod::kGmres, options);
  });
  BindSolver(module, "cg", [](const auto& f, const auto& given, const auto& options) {
    return SolveLinear(f, given[0], LinearMethod::kConjugateGradients, options);
  });
  BindSolver(module, "minimize",
             [](const auto& f, const auto& given, const auto& options) { return Minimize(f, given[0], options); });
  BindSolver(module, "least_squares",
             [](const auto& f, const auto& given, const auto& options) { return LeastSquares(f, given[0], options); });
  module.def("adam_step", StepAdam);
}

}  // namespace loopgrad::internal::python
