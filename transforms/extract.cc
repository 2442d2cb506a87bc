#include "loopgrad/transforms/extract.h"

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/transforms/baked_constants.h"
#include "loopgrad/transforms/checks.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/random_streams.h"

namespace loopgrad::internal {

absl::StatusOr<Function> Extract(const FuncGraph& graph, absl::Span<const FedTensor> feeds,
                                 absl::Span<const Port> fetches, absl::Span<const NodeId> targets) {
  const SpecializationCache cache;
  const std::shared_ptr<FuncGraph> run = FuncGraph::Create("run");
  absl::flat_hash_map<Port, Port> arguments;
  std::vector<Port> barriers;
  for (const FedTensor& feed : feeds) {
    arguments[feed.port] = run->AddArgument(feed.type, graph.node(feed.port.node).name);
    barriers.push_back(feed.port);
    if (const Node& node = graph.node(feed.port.node); node.attrs.Find(kBakedAttr)) {
      const Context context(run.get());
      LG_RETURN_IF_ERROR(RequireBakedValue(node, feed.port.index, TensorAt(*run, arguments[feed.port])));
    }
  }
  std::vector<NodeId> roots(targets.begin(), targets.end());
  std::erase_if(roots,
                [&](NodeId id) { return graph.node(id).outputs.size() == 1 && arguments.contains(Port{id, 0}); });
  for (Port fetch : fetches) {
    if (!arguments.contains(fetch)) roots.push_back(fetch.node);
  }
  const std::vector<bool> needed = graph.Needed(roots, barriers);
  std::vector<NodeId> ids(graph.size());
  const auto translate = [&](Port port) {
    const auto fed = arguments.find(port);
    return fed != arguments.end() ? fed->second : Port{ids[port.node], port.index};
  };
  bool lacks_feeds = false;
  for (NodeId id : graph.Order()) {
    if (!needed[id]) continue;
    Node node = graph.node(id);
    lacks_feeds |= node.op->role == Role::kPlaceholder;
    if (node.op->role == Role::kForeign) {
      return Unimplemented(node.Describe(), ": ", node.attrs.String(kForeignReasonAttr));
    }
    for (Port& input : node.inputs) input = translate(input);
    std::erase_if(node.control_inputs, [&](NodeId before) { return !needed[before]; });
    for (NodeId& before : node.control_inputs) before = ids[before];
    LG_ASSIGN_OR_RETURN(ids[id], run->Add(std::move(node)));
  }
  for (Port fetch : fetches) run->AddResult(translate(fetch));
  LG_ASSIGN_OR_RETURN(Function function, SeparateRandomStreams(ChecksToAssertions(run->Finish())));
  if (!lacks_feeds) return function;

  // A placeholder may feed only loop variables that this run does not need, such as tangents.
  Function pruned = Prune(*function);
  for (NodeId id = 0; id < pruned->size(); ++id) {
    if (const Node& node = pruned->node(id); node.op->role == Role::kPlaceholder) {
      return InvalidArgument("the placeholder ", Quoted(node.name), " (", node.outputs[0], ") needs a feed");
    }
  }
  return pruned;
}

}  // namespace loopgrad::internal
