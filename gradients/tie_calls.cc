// The derivative at a tie needs the code that uses the vectors in the body that decomposes the matrix. A call is no
// reason for the two to be apart, so its nodes take its place.

#include <algorithm>

#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/tie_regions.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/effects.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

bool IsDecomposition(const Node& node) { return IsSpectral(*node.op); }

bool KeepsItsBodies(const Node& node) {
  return HasCustomGradient(node) || HasLostGradient(node) || node.typing == Typing::kDeferred;
}

bool MayInline(const Node& node) {
  return node.op->role == Role::kCall && !KeepsItsBodies(node) && !HasEffects(node) && !node.outputs.empty() &&
         !node.functions()[0]->effects().unrepeatable;
}

// Whether it would have a decomposition of its own once its calls are inlined.
bool Decomposes(const FuncGraph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (IsDecomposition(node) || (MayInline(node) && Decomposes(*node.functions()[0]))) return true;
  }
  return false;
}

// The call becomes an IdentityN of the results, which also waits for each read of a variable.
absl::Status InlineCall(GraphBuilder& graph, NodeId id) {
  Node call = graph.node(id);
  const Function function = call.functions()[0];
  Context beside(&graph);
  beside.orders_state = false;
  Rewriter rewriter(*function);
  rewriter.BindArguments(TensorsAt(graph, call.inputs));
  const NodeId first = graph.size();
  LG_RETURN_IF_ERROR(rewriter.Visit(OrderOf(*function, function->NeededByResults()),
                                    [&](NodeId inner, Node node, const Tensors& inputs) {
                                      for (NodeId before : call.control_inputs)
                                        beside.control_dependencies.push_back(TensorAt(graph, {before, -1}));
                                      node.name = call.name + "/" + node.name;
                                      return CopyNode(inner, node, inputs);
                                    }));
  for (NodeId added = first; added < graph.size(); ++added) {
    if (!IsPure(graph.node(added))) call.control_inputs.push_back(added);
  }
  call.op = &OpNamed("IdentityN");
  call.attrs = {};
  call.inputs.clear();
  for (const Tensor& result : rewriter.At(function->results())) call.inputs.push_back(PortOf(result));
  return graph.Replace(id, std::move(call));
}

absl::Status InlineInBodies(GraphBuilder& graph, NodeId id) {
  Node node = graph.node(id);
  std::vector<Function> bodies = node.functions();
  const auto has_both = [](const Function& body) { return body->HasNode(IsDecomposition) && body->HasNode(MayInline); };
  if (std::ranges::none_of(bodies, has_both)) return absl::OkStatus();
  for (Function& body : bodies) {
    const std::shared_ptr<GraphBuilder> copy = GraphBuilder::CopyOf(*body);
    LG_RETURN_IF_ERROR(InlineCallsAroundTies(*copy, [](NodeId /*id*/) { return true; }));
    body = copy->Finish();
  }
  node.set_functions(std::move(bodies));
  return graph.Replace(id, std::move(node));
}

}  // namespace

absl::Status InlineCallsAroundTies(GraphBuilder& graph, absl::FunctionRef<bool(NodeId)> matters) {
  const bool decomposes = Decomposes(graph);
  const NodeId first_added = graph.size();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.op->is_control_flow() || KeepsItsBodies(node) || (id < first_added && !matters(id))) continue;
    LG_RETURN_IF_ERROR(decomposes && MayInline(node) ? InlineCall(graph, id) : InlineInBodies(graph, id));
  }
  return absl::OkStatus();
}

}  // namespace loopgrad::internal
