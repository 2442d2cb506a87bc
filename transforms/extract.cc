#include "loopgrad/transforms/extract.h"

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/attrs.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/baked_constants.h"
#include "loopgrad/transforms/checks.h"
#include "loopgrad/transforms/dataflow.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {

namespace {

absl::StatusOr<Function> NameStreams(const FuncGraph& function, const std::string& path) {
  return Rebuild(function, [&](NodeId id, const Node& node, const Tensors& inputs) {
    if (node.op->is_control_flow() && !IsPure(node)) {
      return CopyWithBodies(node, inputs, [&](const FuncGraph& body, int index) {
        return NameStreams(body, Text(path, node.name, " ", index, " "));
      });
    }
    Node named = node;
    if (node.op->signature.FindAttribute("seed2")) named.attrs.Set(kRandomStreamAttr, Text(path, node.name));
    return CopyNode(id, named, inputs);
  });
}

// Names the stream of each random op that has seeds after the op and the nodes around it. As in TensorFlow, ops with
// equal seeds then draw equal numbers, whatever else a run fetches, and so do two calls of one function.
absl::StatusOr<Function> SeparateRandomStreams(const Function& function) {
  if (!function->effects().unrepeatable) return function;
  const SpecializationCache cache;
  return NameStreams(*function, "");
}

// A variable that is fetched gives the value that it has when the run ends.
Tensors WithVariablesRead(Tensors results, GraphBuilder& run) {
  for (Tensor& result : results) {
    const Type type = TypeOf(result);
    if (!type.is_resource() || !type.element().is_tensor()) continue;
    result = Op("ReadVariableOp", {result}, {{"dtype", type.element().dtype()}});
    for (NodeId id = 0; id < PortOf(result).node; ++id) {
      if (HasEffects(run.node(id))) run.AddControlInput(PortOf(result).node, id);
    }
  }
  return results;
}

// The nodes that a run needs, which are none of those that it is fed.
std::vector<bool> NeededNodes(const FuncGraph& graph, const std::vector<Port>& fed, absl::Span<const Port> fetches,
                              absl::Span<const NodeId> targets) {
  const absl::flat_hash_set<Port> is_fed(fed.begin(), fed.end());
  std::vector<NodeId> roots;
  for (NodeId id : targets) {
    if (graph.node(id).outputs.size() != 1 || !is_fed.contains(Port{id, 0})) roots.push_back(id);
  }
  for (Port fetch : fetches) {
    if (!is_fed.contains(fetch)) roots.push_back(fetch.node);
  }
  return graph.Needed(roots, fed);
}

}  // namespace

absl::StatusOr<Function> Extract(const FuncGraph& graph, absl::Span<const FedTensor> feeds,
                                 absl::Span<const Port> fetches, absl::Span<const NodeId> targets) {
  const SpecializationCache cache;
  const std::shared_ptr<GraphBuilder> run = GraphBuilder::Create("run");
  Context context(run.get());
  context.orders_state = false;
  Rewriter rewriter(graph);
  std::vector<Port> fed;
  for (const auto& [port, type] : feeds) {
    const Node& node = graph.node(port.node);
    const Tensor argument = TensorAt(*run, run->AddArgument(type, node.name));
    if (node.attrs.Find(kBakedAttr)) LG_RETURN_IF_ERROR(RequireBakedValue(node, port.index, argument));
    rewriter.Bind(port, argument);
    fed.push_back(port);
  }
  bool lacks_feeds = false;
  // Unlike CopyNode, this refuses at once what does not fit the fed shapes.
  const auto copy = [&](NodeId /*id*/, const Node& node, const Tensors& inputs) -> Tensors {
    lacks_feeds |= node.op->role == Role::kPlaceholder;
    if (node.op->role != Role::kForeign)
      return ApplyToTensors(*node.op, inputs, node.attrs, node.name, node.location).all();
    return {Tensor(Unimplemented(node.Describe(), ": ", node.attrs.String(kForeignReasonAttr)))};
  };
  LG_RETURN_IF_ERROR(rewriter.Visit(OrderOf(graph, NeededNodes(graph, fed, fetches, targets)), copy));
  LG_RETURN_IF_ERROR(run->AddResults(WithVariablesRead(rewriter.At(fetches), *run)));
  LG_RETURN_IF_ERROR(CheckInlinedSize(*run));
  LG_ASSIGN_OR_RETURN(Function function, ChecksToAssertions(run->Finish()));
  LG_ASSIGN_OR_RETURN(function, SeparateRandomStreams(function));
  if (!lacks_feeds) return function;

  // A placeholder may feed only loop variables that this run does not need, such as tangents.
  LG_ASSIGN_OR_RETURN(Function pruned, Prune(*function));
  for (NodeId id = 0; id < pruned->size(); ++id) {
    if (const Node& node = pruned->node(id); node.op->role == Role::kPlaceholder) {
      return InvalidArgument("the placeholder ", Quoted(node.name), " (", node.outputs[0], ") needs a feed");
    }
  }
  return pruned;
}

}  // namespace loopgrad::internal
