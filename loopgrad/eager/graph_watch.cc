#include "loopgrad/eager/graph_watch.h"

#include <algorithm>

#include "loopgrad/eager/listeners.h"
#include "loopgrad/gradients/activity.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/variable_handles.h"

namespace loopgrad::internal {
namespace {

bool IsTrainableAt(std::shared_ptr<FuncGraph> graph, Port port) {
  if (!graph->type(port).is_resource()) return false;
  for (; graph->parent(); graph = graph->parent()) {
    const auto capture = std::ranges::find(graph->captures(), port.node, &FuncGraph::Capture::argument);
    if (capture == graph->captures().end()) break;
    port = capture->outer;
  }
  for (const Tensor& eager : graph->eager_captures()) {
    if (PortOf(graph->AsCaptured(eager)) == port) return IsTrainable(eager);
  }
  const Node& node = graph->node(port.node);
  return node.inputs.empty() && !node.attrs.Find(kUntrainableAttr);
}

}  // namespace

GraphWatch::GraphWatch(FuncGraph& graph, bool watches_variables)
    : graph_(graph.shared_from_this()), watches_variables_(watches_variables), switches_{graph.size()} {}

absl::StatusOr<Port> GraphWatch::PortHere(const Tensor& tensor) const {
  if (graph_->finished()) return InvalidArgument("the tape has escaped from the body ", Quoted(graph_->name()));
  if (ValueOf(graph_->AsCaptured(tensor)))
    return InvalidArgument("a graph cannot be differentiated by an eager tensor");
  return graph_->Import(tensor);
}

void GraphWatch::Watch(const Tensor& tensor) {
  const absl::StatusOr<Port> port = PortHere(tensor);
  status_.Update(port.status());
  if (!port.ok() || !watched_.try_emplace(*port, graph_->size()).second) return;
  if (graph_->type(*port).is_resource()) variables_.push_back(*port);
}

bool GraphWatch::WasStartedAt(NodeId id) const {
  return (std::ranges::upper_bound(switches_, id) - switches_.begin()) % 2 == 1;
}

bool GraphWatch::IsWatchedAt(Port port, NodeId id) const {
  const auto found = watched_.find(port);
  return (found != watched_.end() && found->second <= id) || (watches_variables_ && IsTrainableAt(graph_, port));
}

Tensors GraphWatch::Variables() const {
  std::vector<Port> handles = variables_;
  for (NodeId id = switches_.front(); watches_variables_ && id < graph_->size(); ++id) {
    if (!WasStartedAt(id) || graph_->node(id).outputs.empty()) continue;
    for (Port input : graph_->node(id).inputs) {
      if (IsTrainableAt(graph_, input) && std::ranges::count(handles, input) == 0) handles.push_back(input);
    }
  }
  return TensorsAt(*graph_, handles);
}

absl::StatusOr<Tensors> GraphWatch::Connected(const Tensors& ys, const Tensors& xs) const {
  LG_RETURN_IF_ERROR(status_);
  if (TargetGraph(Joined(ys, xs)) != graph_.get()) {
    return InvalidArgument("a tape or an accumulator that was made in a graph must be asked in that same graph");
  }
  std::vector<Port> sinks;
  for (const Tensor& y : ys) {
    LG_ASSIGN_OR_RETURN(sinks.emplace_back(), graph_->Import(y));
  }
  std::vector<Port> sources(xs.size());
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!TypeOf(xs[i]).is_differentiable()) continue;
    LG_ASSIGN_OR_RETURN(sources[i], PortHere(xs[i]));
  }

  std::vector<bool> is_recorded(graph_->size());
  const auto follows = [&](Port input, NodeId id) {
    return WasStartedAt(id) && graph_->type(input).is_differentiable() &&
           (is_recorded[input.node] || IsWatchedAt(input, id));
  };
  for (NodeId id : graph_->Order()) {
    const Node& node = graph_->node(id);
    is_recorded[id] = !node.op->has(kZeroDerivative) &&
                      std::ranges::any_of(node.inputs, [&](Port input) { return follows(input, id); });
  }
  LG_RETURN_IF_ERROR(CheckInlinedSize(*graph_));
  Activity activity(*graph_);
  activity.Use(sinks);
  Tensors connected(xs.size());
  std::vector<Port> varied;
  for (size_t i = 0; i < xs.size(); ++i) {
    const Port source = sources[i];
    if (!source.valid() || !activity.IsUseful(source)) continue;
    if (!is_recorded[source.node] && !IsWatchedAt(source, graph_->size()) && std::ranges::count(sinks, source) == 0) {
      continue;
    }
    connected[i] = TensorAt(*graph_, varied.emplace_back(source));
  }
  activity.Vary(varied);
  for (NodeId id = 0; id < graph_->size(); ++id) {
    const Node& node = graph_->node(id);
    const auto is_active = [&](const Tensor& output) { return activity.IsActive(PortOf(output)); };
    const auto is_missed = [&](Port input) { return activity.IsActive(input) && !follows(input, id); };
    if (node.op->has(kZeroDerivative) || std::ranges::none_of(node.inputs, is_missed)) continue;
    if (std::ranges::none_of(OutputsOf(*graph_, id), is_active)) continue;
    return InvalidArgument("in a graph no op can be left out of a derivative, but ", node.Describe(),
                           " was not recorded; start watching before it, or put a StopGradient after it");
  }
  return connected;
}

}  // namespace loopgrad::internal
