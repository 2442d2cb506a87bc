#include "tools/unknown_ops.h"

#include <set>
#include <vector>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal::cli {
namespace {

// The nodes that a call runs for their own sake.
std::vector<NodeId> RootsOf(const FuncGraph& body) {
  std::vector<NodeId> roots;
  for (Port result : body.results()) roots.push_back(result.node);
  for (NodeId id = 0; id < body.size(); ++id) {
    if (HasEffects(body.node(id))) roots.push_back(id);
  }
  return roots;
}

absl::Status Search(const FuncGraph& graph, absl::Span<const NodeId> roots, std::set<const FuncGraph*>& searched) {
  const std::vector<bool> needed = graph.Needed(roots);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    const Node& node = graph.node(id);
    if (node.op->role == Role::kForeign) {
      return Unimplemented(node.Describe(), ": ", node.attrs.String(kForeignReasonAttr));
    }
    // A body may hold a node whose shapes do not fit, on a path that is never taken.
    if (node.typing == Typing::kDeferred && graph.name().empty()) {
      const std::vector<Type> inputs = graph.types(node.inputs);
      Attrs attrs = node.attrs;
      if (const auto inferred = InferOutputs(*node.op, inputs, attrs); !inferred.ok())
        return NodeError(node, inputs, inferred.status());
    }
    for (const Function& body : node.functions()) {
      if (!searched.insert(body.get()).second) continue;
      LG_RETURN_IF_ERROR(WithContext(Search(*body, RootsOf(*body), searched), node.Describe()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RefuseUnknownOps(const FuncGraph& graph, absl::Span<const NodeId> roots) {
  std::set<const FuncGraph*> searched;
  return Search(graph, roots, searched);
}

}  // namespace loopgrad::internal::cli
