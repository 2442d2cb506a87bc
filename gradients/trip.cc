#include "loopgrad/gradients/trip.h"

#include "loopgrad/gradients/retype.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/sweep.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {

absl::StatusOr<Function> PureTrip(const FuncGraph& graph, const Node& loop) {
  const FuncGraph& body = *WhileOp(loop).body();
  if (!EffectsOf(graph, loop).written.empty()) return Unimplemented("it writes a variable");
  if (body.effects().unrepeatable)
    return Unimplemented("it draws stateful random numbers, or has an unknown op or an impure host function");
  for (int i = 0; i < body.argument_count(); ++i) {
    const Type& type = loop.outputs[i];
    if (body.IsInvariant(i) || type.is_tensor() || type.dtype() == kVariant) continue;
    return Unimplemented("its state holds a ", type, ", which cannot be stored");
  }
  return AsPure(body);
}

Tensor InvariantOf(GraphBuilder& graph, NodeId id, int i) {
  const Port input = graph.node(id).inputs[i];
  const Type& type = graph.node(id).outputs[i];
  if (!type.is_resource() || !type.element().is_tensor()) return TensorAt(graph, input);
  const Node read = {.name = "read",
                     .op = &OpNamed("ReadVariableOp"),
                     .attrs = {{"dtype", type.element().dtype()}},
                     .outputs = {type.element()}};
  Tensor value = ReadBeforehand({graph, id}, read, input);
  graph.AddControlInput(id, PortOf(value).node);
  return value;
}

absl::StatusOr<Function> Pullback(const FuncGraph& trip, absl::Span<const int> seeded, absl::Span<const int> wanted,
                                  GradientJob& job, std::string path, bool keeps_results) {
  std::vector<Port> sources;
  for (int i : wanted) sources.push_back(trip.argument(i));
  std::vector<Port> sinks;
  for (int i : seeded) sinks.push_back(trip.results()[i]);
  Activity activity(trip);
  activity.Vary(sources);
  activity.Use(sinks);

  const std::shared_ptr<GraphBuilder> graph = GraphBuilder::CopyOf(trip);
  const Context context(graph.get());
  Frame frame{.job = job, .forward = *graph, .backward = *graph, .activity = activity, .path = std::move(path)};
  Sweep sweep(frame, {});
  for (Port sink : sinks) {
    sweep.Add(sink, TensorAt(*graph, graph->AddArgument(DerivativeType(graph->type(sink)), "cotangent")));
  }
  LG_RETURN_IF_ERROR(sweep.Run());
  graph->set_results({});
  for (Port source : sources) {
    const Tensor sum = sweep.Sum(source);
    LG_RETURN_IF_ERROR(graph->AddResults({sum.defined() ? sum : ZerosOf(TensorAt(*graph, source))}));
  }
  if (keeps_results) LG_RETURN_IF_ERROR(graph->AddResults(TensorsAt(*graph, trip.results())));
  LG_RETURN_IF_ERROR(graph->status());
  return Prune(*graph);
}

}  // namespace loopgrad::internal
