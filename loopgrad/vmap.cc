// Vmap is a Map, and the passes choose how its problems run together.

#include "loopgrad/vmap.h"

#include <algorithm>
#include <numeric>

#include "loopgrad/eager/traced_function.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

template <typename... Pieces>
absl::Status Error(const VmapPlan& plan, const Pieces&... pieces) {
  return InvalidArgument("Vmap at ", plan.location.file_name(), ":", plan.location.line(), ": ", pieces...);
}

// `x` with its axis `from` at `to`, and the others in their order.
Tensor MoveAxis(const Tensor& x, int from, int to, const VmapPlan& plan) {
  const Type type = TypeOf(x);
  const int rank = type.rank();
  if (!x.ok() || (from == to && type.is_tensor() && rank != 0)) return x;
  const int axis = from == 0 ? to : from;
  if (axis < -rank || axis >= rank) {
    return Fail(
        Error(plan, type, type.is_tensor() && rank < 0 ? " needs a known rank for the axis " : " has no axis ", axis));
  }
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + (from + rank) % rank);
  order.insert(order.begin() + (to + rank) % rank, (from + rank) % rank);
  return Op("Transpose", {x, IntVector(order)});
}

// In a graph. `axes` has one for each tensor.
Nest MapRows(const std::function<Nest(const Nest&)>& function, Nest arguments,
             const std::vector<std::optional<int>>& axes, const VmapPlan& plan) {
  Tensors rows;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i]) rows.push_back(MoveAxis(arguments.tensors[i], *axes[i], 0, plan));
  }
  Nest results;
  const auto solve = [&](const Tensors& own, const Tensors& none) {
    for (size_t i = 0, next = 0; i < axes.size(); ++i) {
      if (axes[i]) arguments.tensors[i] = own[next++];
    }
    results = function(arguments);
    return std::pair(none, results.tensors);
  };
  // In a function of its own, a run cannot feed the loop another start.
  results.tensors = FlatCall(
      "vmap", [&](const Tensors& given) { return FlatScan(solve, {}, given, {.name = "map"}, plan.location).second; },
      rows);
  for (Tensor& result : results.tensors) result = MoveAxis(result, 0, plan.result_axis, plan);
  return results;
}

}  // namespace

Nest FlatVmap(const std::function<Nest(const Nest&)>& function, const Nest& arguments,
              const std::vector<size_t>& counts, const VmapPlan& plan) {
  if (const absl::Status error = FirstError(arguments.tensors); !error.ok()) return {{Tensor(error)}};
  if (plan.axes.size() != 1 && plan.axes.size() != counts.size()) {
    return {{Fail(Error(plan, "has ", plan.axes.size(), " axes, but is given ", counts.size(), " arguments"))}};
  }
  std::vector<std::optional<int>> axes;
  for (size_t k = 0; k < counts.size(); ++k)
    axes.insert(axes.end(), counts[k], plan.axes[plan.axes.size() == 1 ? 0 : k]);
  if (std::ranges::count(axes, true, &std::optional<int>::has_value) == 0) {
    return {{Fail(Error(plan, "needs a tensor that is not shared"))}};
  }
  if (GraphBuilder* graph = TargetGraph(arguments.tensors)) {
    std::optional<Context> in_graph;
    if (graph != Context::Current().graph()) in_graph.emplace(graph);
    return MapRows(function, arguments, axes, plan);
  }
  Nest results;
  const auto build = [&](const Tensors& given) {
    results = MapRows(function, {given, arguments.lengths}, axes, plan);
    return results.tensors;
  };
  const absl::StatusOr<Closure> closure = TraceClosure(build, arguments.tensors, InterpreterBackend());
  results.tensors = closure.ok() ? closure->Call(arguments.tensors) : Tensors{Tensor(closure.status())};
  return results;
}

}  // namespace loopgrad::internal
