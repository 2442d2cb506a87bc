#include "loopgrad/gradients/iteration.h"

#include <algorithm>
#include <limits>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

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

}  // namespace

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

std::optional<Iteration> DerivativeIteration(const Node& node) {
  const auto* tolerance = node.attrs.FindAs<float>(kToleranceAttr);
  const auto* iterations = node.attrs.FindAs<int64_t>(kIterationsAttr);
  if (tolerance == nullptr || iterations == nullptr) return std::nullopt;
  const int64_t most = std::clamp<int64_t>(*iterations, 1, std::numeric_limits<int32_t>::max());
  // The problem is linear, so a tiny cotangent must be solved for as closely as a large one.
  return Iteration{*tolerance, /*least_scale=*/0, static_cast<int>(most), node.name};
}

}  // namespace loopgrad::internal
