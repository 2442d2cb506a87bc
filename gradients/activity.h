// Which values lie between the tensors that are varied and those that are differentiated.
#ifndef LOOPGRAD_GRADIENTS_ACTIVITY_H_
#define LOOPGRAD_GRADIENTS_ACTIVITY_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/transforms/dataflow.h"

namespace loopgrad::internal {

// The answer for one graph, or for one use of a body in it. It holds for clones too, and knows no later nodes.
class Activity {
 public:
  // Nothing is active until both Vary and Use have been called.
  explicit Activity(const FuncGraph& graph);

  void Vary(absl::Span<const Port> sources);
  void Use(absl::Span<const Port> sinks);

  bool Knows(NodeId id) const { return scope_->Knows(id); }
  // Whether it depends on a source, and whether a sink depends on it.
  bool IsVaried(Port port) const { return Knows(port.node) && analysis_->varied[scope_->Of(port)]; }
  bool IsUseful(Port port) const { return Knows(port.node) && analysis_->useful[scope_->Of(port)]; }
  bool IsActive(Port port) const { return IsVaried(port) && IsUseful(port); }
  bool HasActiveOutput(const FuncGraph& graph, NodeId id) const;

  // Whether a node without bodies has a varied input.
  bool IsVaried(NodeId id) const { return Knows(id) && analysis_->varied[scope_->Of(id)]; }
  // The same inside the body at `index` in Node::functions.
  Activity Inside(NodeId id, int index) const { return {analysis_, &scope_->Inner(id, index)}; }

 private:
  struct Analysis {
    Dataflow dataflow;
    Dataflow::Marks varied;
    Dataflow::Marks useful;
  };

  Activity(std::shared_ptr<Analysis> analysis, const Dataflow::Scope* scope)
      : analysis_(std::move(analysis)), scope_(scope) {}
  std::vector<Dataflow::Vertex> Vertices(absl::Span<const Port> ports) const;

  std::shared_ptr<Analysis> analysis_;
  const Dataflow::Scope* scope_;
};

// One of the graphs that a derivative passes through: the one being built, or one that it captures from.
struct Layer {
  std::shared_ptr<GraphBuilder> graph;
  Activity activity;
  std::vector<Port> sources;
  std::vector<Port> sinks;
};

// The first node of `graph`, at any depth, that passes `test`, after the nodes around it. Empty if there is none.
using NodeTest = absl::FunctionRef<bool(const FuncGraph& graph, NodeId id, const Activity& activity)>;
std::vector<const Node*> FindNode(const FuncGraph& graph, const Activity& activity, NodeTest test);

// The layers from `graph` out to the outermost that holds one of `xs`, with what lies between `xs` and `ys` marked.
absl::StatusOr<std::vector<Layer>> AnalyseLayers(GraphBuilder& graph, const Tensors& ys, const Tensors& xs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_ACTIVITY_H_
