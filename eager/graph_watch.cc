#include "loopgrad/eager/graph_watch.h"

#include <algorithm>
#include <optional>

#include "loopgrad/eager/listeners.h"
#include "loopgrad/gradients/activity.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad::internal {
namespace {

bool IsTrainableAt(std::shared_ptr<GraphBuilder> graph, Port port) {
  if (!graph->type(port).is_resource()) return false;
  for (; graph->parent(); graph = graph->parent()) {
    const auto capture = std::ranges::find(graph->captures(), port.node, &GraphBuilder::Capture::argument);
    if (capture == graph->captures().end()) break;
    port = capture->outer;
  }
  for (const Tensor& eager : graph->eager_captures()) {
    if (PortOf(graph->AsCaptured(eager)) == port) return IsTrainable(eager);
  }
  const Node& node = graph->node(port.node);
  return node.inputs.empty() && !node.attrs.Find(kUntrainableAttr);
}

// The tensor from outside that a traced function has captured as `port`, if it has.
std::optional<Tensor> EagerSourceOf(GraphBuilder& graph, Port port) {
  for (const auto& [outer, argument] : graph.captures()) {
    if (argument == port.node) return EagerSourceOf(*graph.parent(), outer);
  }
  for (const Tensor& captured : graph.eager_captures()) {
    if (const Tensor argument = graph.AsCaptured(captured); GraphOf(argument) && PortOf(argument) == port)
      return captured;
  }
  return std::nullopt;
}

}  // namespace

GraphWatch::GraphWatch(GraphBuilder& graph, bool watches_variables)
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

bool GraphWatch::SeesVariable(Port handle, NodeId id) const {
  return watches_variables_ && WasStartedAt(id) && !graph_->node(id).outputs.empty() && IsTrainableAt(graph_, handle);
}

NodeId GraphWatch::FirstWatched(Port handle) const {
  const auto asked = watched_.find(handle);
  const NodeId latest = asked == watched_.end() ? graph_->size() : asked->second;
  for (NodeId id = switches_.front(); id < latest; ++id) {
    const auto is_it = [&](Port input) { return graph_->SkipIdentities(input) == handle; };
    if (std::ranges::any_of(graph_->node(id).inputs, is_it) && SeesVariable(handle, id)) return id;
  }
  return latest;
}

Watching GraphWatch::watching() const {
  return {.is_recorded = std::bind_front(&GraphWatch::WasStartedAt, this),
          .watched_from = std::bind_front(&GraphWatch::FirstWatched, this)};
}

Tensors GraphWatch::Variables() const {
  std::vector<Port> handles = variables_;
  for (NodeId id = switches_.front(); id < graph_->size(); ++id) {
    for (Port input : graph_->node(id).inputs) {
      if (SeesVariable(input, id) && std::ranges::count(handles, input) == 0) handles.push_back(input);
    }
  }
  Tensors variables;
  for (const Port handle : handles)
    variables.push_back(EagerSourceOf(*graph_, handle).value_or(TensorAt(*graph_, handle)));
  return variables;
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
  Tensors connected(xs.size());
  Tensors candidates;
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!TypeOf(xs[i]).is_differentiable()) continue;
    LG_ASSIGN_OR_RETURN(const Port port, PortHere(xs[i]));
    if (graph_->type(port).is_resource() && !IsWatchedAt(port, graph_->size())) continue;
    candidates.push_back(connected[i] = TensorAt(*graph_, port));
  }

  // This only asks, so the links through variables are undone.
  const GraphBuilder::Transaction undo(*graph_);
  const NodeId first_new = graph_->size();
  const Watching seen = watching();
  Derivation derivation{.ys = TensorsAt(*graph_, sinks), .xs = candidates, .watching = &seen};
  LG_RETURN_IF_ERROR(Prepare(*graph_, derivation).status());
  std::vector<Port> sources;
  for (const Tensor& source : derivation.xs) sources.push_back(PortOf(source));
  LG_ASSIGN_OR_RETURN(const std::vector<bool> are_connected, AreConnected(sinks, sources, first_new));
  auto is_connected = are_connected.begin();
  for (Tensor& x : connected) {
    if (x.defined() && !*is_connected++) x = Tensor();
  }
  return connected;
}

absl::StatusOr<std::vector<bool>> GraphWatch::AreConnected(const std::vector<Port>& sinks,
                                                           const std::vector<Port>& sources, NodeId first_new) const {
  std::vector<bool> is_recorded(graph_->size());
  // A new source stands for a watched variable.
  for (Port source : sources) is_recorded[source.node] = source.node >= first_new;
  const auto follows = [&](Port input, NodeId id) {
    return (id >= first_new || WasStartedAt(id)) && graph_->type(input).is_differentiable() &&
           (is_recorded[input.node] || IsWatchedAt(input, id));
  };
  for (NodeId id : graph_->Order()) {
    const Node& node = graph_->node(id);
    if (node.op->has(kZeroDerivative)) continue;
    if (std::ranges::any_of(node.inputs, [&](Port input) { return follows(input, id); })) is_recorded[id] = true;
  }

  Activity activity(*graph_);
  activity.Use(sinks);
  std::vector<bool> connected;
  std::vector<Port> varied;
  for (Port source : sources) {
    const bool is_known =
        is_recorded[source.node] || IsWatchedAt(source, graph_->size()) || std::ranges::count(sinks, source) > 0;
    connected.push_back(is_known && activity.IsUseful(source));
    if (connected.back()) varied.push_back(source);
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
