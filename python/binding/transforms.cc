// Loops, branches and derivatives, on flat lists of arrays. The package takes nests apart.

#include <optional>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"
#include "python/binding/calls.h"

namespace loopgrad::internal::python {
namespace {

// The package may trace a loop or a branch again with other dtypes, so one that fails must leave its graph as it was.
Tensors TryTracing(absl::FunctionRef<Tensors()> build) {
  std::optional<GraphBuilder::Transaction> attempt;
  if (GraphBuilder* graph = Context::Current().graph()) attempt.emplace(*graph);
  Tensors results = RunForAll(build);
  if (attempt) attempt->Commit();
  return results;
}

void BindControlFlow(py::module_& module) {
  module.def("while_loop",
             [](const py::function& goes_on, const py::function& body, const Tensors& initial, int checkpoints) {
               const Callback test(goes_on);
               const Callback step(body);
               return TryTracing([&] {
                 return FlatWhile([&](const Tensors& state) { return test(state)[0]; }, step, initial,
                                  {.checkpoints = checkpoints}, {});
               });
             });
  module.def("fori_loop", [](const Tensor& begin, const Tensor& end, const py::function& body, const Tensors& initial,
                             int checkpoints) {
    const Callback step(body);
    return TryTracing([&] {
      return FlatFor(begin, end, [&](const Tensor& i, const Tensors& state) { return step(Joined({i}, state)); },
                     initial, {.checkpoints = checkpoints}, {});
    });
  });
  // The body takes the state and then the rows, and returns the state and then the results' rows, as the whole loop
  // does.
  module.def("scan", [](const py::function& body, const Tensors& initial, const Tensors& xs, int checkpoints) {
    const Callback step(body);
    const auto split = [&](const Tensors& rows, const Tensors& state) {
      const Tensors all = step(Joined(state, rows));
      if (!FirstError(all).ok()) return std::pair(all, all);
      return std::pair(Tensors(all.begin(), all.begin() + std::ssize(state)),
                       Tensors(all.begin() + std::ssize(state), all.end()));
    };
    return TryTracing([&] {
      const auto [last, ys] = FlatScan(split, initial, xs, {.checkpoints = checkpoints, .name = "scan"}, {});
      return Joined(last, ys);
    });
  });
  module.def("branch", [](const Tensor& selector, const std::vector<py::function>& functions) {
    std::vector<BranchFunction> branches(functions.size());
    for (size_t i = 0; i < functions.size(); ++i) branches[i] = [call = Callback(functions[i])] { return call({}); };
    const Operand index = WithoutLine(selector);
    return TryTracing([&] {
      return selector.dtype() == kBool ? FlatIf(index, branches[1], branches[0]) : FlatCase(index, branches);
    });
  });
  module.def("vmap", [](const py::function& function, const Tensors& xs, const std::vector<std::optional<int>>& axes) {
    const Callback call(function);
    const auto on_nests = [&](const Nest& own) { return Nest{call(own.tensors)}; };
    return RunForAll([&] { return FlatVmap(on_nests, {xs}, std::vector<size_t>(xs.size(), 1), {axes, 0}).tensors; });
  });
}

void BindDerivatives(py::module_& module) {
  module.def("value_and_grad", [](const py::function& function, const Tensors& xs) {
    const Callback call(function);
    return RunForAll([&] {
      const auto [value, gradients] = FlatValueAndGrad([&](const Nest& own) { return call(own.tensors)[0]; }, {xs}, {});
      return Joined({value}, gradients.tensors);
    });
  });
  // The results, and then their tangents.
  module.def("jvp", [](const py::function& function, const Tensors& xs, const Tensors& tangents) {
    const Callback call(function);
    return RunForAll([&] {
      const auto [ys, changes] = FlatJvp([&](const Nest& own) { return Nest{call(own.tensors)}; }, {xs}, tangents, {});
      return Joined(ys.tensors, changes.tensors);
    });
  });
  module.def("jacobian", [](const py::function& function, const Tensors& xs, int mode) {
    const Callback call(function);
    return RunForAll([&] {
      return FlatJacobian([&](const Nest& own) { return call(own.tensors)[0]; }, {xs},
                          {.jacobian = static_cast<JacobianMode>(mode)})
          .tensors;
    });
  });
  // The rule takes the arguments and then the cotangents.
  module.def("custom_gradient", [](const py::function& function, const py::function& gradient, const Tensors& xs) {
    const Callback call(function);
    const GradientRule rule = [back = Callback(gradient)](const Tensors& own, const Tensors& /*ys*/,
                                                          const Tensors& cotangents) {
      return back(Joined(own, cotangents));
    };
    return RunForAll([&] { return FlatCustomGradient(call, rule, xs, {}); });
  });
}

}  // namespace

void BindTransforms(py::module_& module) {
  BindControlFlow(module);
  BindDerivatives(module);
}

}  // namespace loopgrad::internal::python
