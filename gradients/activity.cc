#include "loopgrad/gradients/activity.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {
namespace {

std::vector<Port> PortsIn(const FuncGraph& graph, const Tensors& tensors) {
  std::vector<Port> ports;
  for (const Tensor& tensor : tensors) {
    if (GraphOf(tensor) == &graph) ports.push_back(PortOf(tensor));
  }
  return ports;
}

absl::Status CheckVisible(const GraphBuilder& graph, const Tensor& tensor) {
  for (auto layer = graph.shared_from_this(); layer; layer = layer->parent()) {
    if (layer.get() == GraphOf(tensor)) return absl::OkStatus();
  }
  return InvalidArgument("the tensor ", Quoted(tensor.name()), " belongs to another graph, or has escaped from a body");
}

}  // namespace

Activity::Activity(const FuncGraph& graph)
    : analysis_(std::make_shared<Analysis>(Analysis{Dataflow(graph, Dataflow::Edges::kDifferentiable)})),
      scope_(&analysis_->dataflow.root()) {}

bool Activity::HasActiveOutput(const FuncGraph& graph, NodeId id) const {
  for (int i = 0; i < std::ssize(graph.node(id).outputs); ++i) {
    if (IsActive({id, i})) return true;
  }
  return false;
}

std::vector<Dataflow::Vertex> Activity::Vertices(absl::Span<const Port> ports) const {
  std::vector<Dataflow::Vertex> vertices;
  for (Port port : ports) vertices.push_back(scope_->Of(port));
  return vertices;
}

void Activity::Vary(absl::Span<const Port> sources) {
  analysis_->varied = analysis_->dataflow.Downstream(Vertices(sources));
}

void Activity::Use(absl::Span<const Port> sinks) { analysis_->useful = analysis_->dataflow.Upstream(Vertices(sinks)); }

std::vector<const Node*> FindNode(const FuncGraph& graph, const Activity& activity, NodeTest test) {
  for (NodeId id = 0; id < graph.size() && activity.Knows(id); ++id) {
    const Node& node = graph.node(id);
    if (test(graph, id, activity)) return {&node};
    const std::vector<Function> bodies = Dataflow::Enters(node) ? node.functions() : std::vector<Function>();
    for (int b = 0; b < std::ssize(bodies); ++b) {
      std::vector<const Node*> path = FindNode(*bodies[b], activity.Inside(id, b), test);
      if (path.empty()) continue;
      path.insert(path.begin(), &node);
      return path;
    }
  }
  return {};
}

absl::StatusOr<std::vector<Layer>> AnalyseLayers(GraphBuilder& graph, const Tensors& ys, const Tensors& xs) {
  for (const Tensors* tensors : {&ys, &xs}) {
    for (const Tensor& tensor : *tensors) {
      LG_RETURN_IF_ERROR(tensor.status());
      if (!TypeOf(tensor).is_differentiable()) return InvalidArgument("only floats have derivatives, unlike ", tensor);
      if (GraphOf(tensor)) LG_RETURN_IF_ERROR(CheckVisible(graph, tensor));
    }
  }
  if (!std::ranges::all_of(xs, GraphOf)) return InvalidArgument("a graph cannot be differentiated by an eager tensor");

  std::vector<Layer> layers;
  size_t found = 0;
  for (auto layer = graph.shared_from_this(); layers.empty() || found < xs.size(); layer = layer->parent()) {
    LG_RETURN_IF_ERROR(layer->status());
    LG_RETURN_IF_ERROR(CheckInlinedSize(*layer));
    layers.push_back({layer, Activity(*layer), PortsIn(*layer, xs)});
    found += layers.back().sources.size();
  }
  for (size_t k = layers.size(); k-- > 0;) {
    std::vector<Port> sources = layers[k].sources;
    for (const auto& [outer, argument] : layers[k].graph->captures()) {
      if (k + 1 < layers.size() && layers[k + 1].activity.IsVaried(outer)) sources.push_back({argument, 0});
    }
    layers[k].activity.Vary(sources);
  }
  std::vector<Port> captured;
  for (Layer& layer : layers) {
    layer.sinks = PortsIn(*layer.graph, ys);
    layer.sinks.insert(layer.sinks.end(), captured.begin(), captured.end());
    layer.activity.Use(layer.sinks);
    captured.clear();
    for (const auto& [outer, argument] : layer.graph->captures()) {
      if (layer.activity.IsUseful({argument, 0})) captured.push_back(outer);
    }
  }
  return layers;
}

}  // namespace loopgrad::internal
