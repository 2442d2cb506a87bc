#include "loopgrad/transforms/prune.h"

#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/transforms/dataflow.h"

namespace loopgrad::internal {
namespace {

using Scope = Dataflow::Scope;

class Pruner {
 public:
  explicit Pruner(Dataflow::Marks live) : live_(std::move(live)) {}

  absl::StatusOr<Function> Prune(const FuncGraph& graph, const Scope& scope, const std::vector<bool>& has_argument,
                                 std::vector<Port> results) const {
    std::vector<bool> kept(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) kept[id] = live_[scope.Of(id)];
    for (int i = 0; i < graph.argument_count(); ++i) kept[graph.arguments()[i]] = has_argument[i];
    const auto rule = [&](NodeId id, const Node& node, const Tensors& inputs) {
      return Dataflow::Enters(node) ? Narrow(id, node, inputs, scope) : CopyNode(id, node, inputs);
    };
    return Rebuild(graph, rule, {.kept = std::move(kept), .results = std::move(results)});
  }

 private:
  // Whether any body of the node uses each of its operands.
  std::vector<bool> LiveOperands(NodeId id, const Node& node, const Scope& scope) const {
    const std::vector<Function> bodies = node.functions();
    std::vector<bool> is_live(ControlOp(node).operands().size());
    for (int b = 0; b < std::ssize(bodies); ++b) {
      for (int i = 0; i < std::ssize(is_live); ++i) {
        if (live_[scope.Inner(id, b).Of(bodies[b]->argument(i))]) is_live[i] = true;
      }
    }
    return is_live;
  }

  // Copies a node with bodies, without its dead operands and outputs.
  Tensors Narrow(NodeId id, const Node& node, const Tensors& inputs, const Scope& scope) const {
    const ControlOp control(node);
    const std::vector<bool> has_operand = LiveOperands(id, node, scope);
    Tensors live_inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const std::optional<int> operand = control.OperandIndex(i);
      if (!operand || has_operand[*operand]) live_inputs.push_back(inputs[i]);
    }
    Node narrow = node;
    narrow.outputs.clear();
    std::vector<int> live_outputs;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const bool is_live = node.op->role == Role::kWhile ? has_operand[i] : live_[scope.Of(Port{id, i})];
      if (!is_live) continue;
      live_outputs.push_back(i);
      narrow.outputs.push_back(node.outputs[i]);
    }
    Tensors copied = CopyWithBodies(std::move(narrow), live_inputs, [&](const FuncGraph& body, int b) {
      if (control.IsCondition(b)) return Prune(body, scope.Inner(id, b), has_operand, body.results());
      std::vector<Port> results;
      for (int i : live_outputs) results.push_back(body.results()[i]);
      return Prune(body, scope.Inner(id, b), has_operand, std::move(results));
    });
    if (!FirstError(copied).ok()) return copied;
    Tensors outputs(node.outputs.size());
    for (size_t k = 0; k < live_outputs.size(); ++k) outputs[live_outputs[k]] = copied[k];
    return outputs;
  }

  Dataflow::Marks live_;
};

void AddLoopResults(const FuncGraph& graph, const Scope& scope, std::vector<Dataflow::Vertex>& roots) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!Dataflow::Enters(node)) continue;
    const std::vector<Function> bodies = node.functions();
    for (int b = 0; b < std::ssize(bodies); ++b) AddLoopResults(*bodies[b], scope.Inner(id, b), roots);
    if (node.op->role != Role::kWhile) continue;
    for (int i = 0; i < std::ssize(node.outputs); ++i) roots.push_back(scope.Of(Port{id, i}));
  }
}

absl::StatusOr<Function> PruneFunction(const FuncGraph& function, bool keeps_loops) {
  const SpecializationCache cache;
  const Dataflow dataflow(function, Dataflow::Edges::kAll);
  std::vector<Dataflow::Vertex> roots = dataflow.effects();
  for (Port result : function.results()) roots.push_back(dataflow.root().Of(result));
  if (keeps_loops) AddLoopResults(function, dataflow.root(), roots);
  const std::vector<bool> every_argument(function.argument_count(), true);
  return Pruner(dataflow.Upstream(std::move(roots)))
      .Prune(function, dataflow.root(), every_argument, function.results());
}

}  // namespace

absl::StatusOr<Function> Prune(const FuncGraph& function) { return PruneFunction(function, /*keeps_loops=*/false); }

absl::StatusOr<Function> PruneAroundLoops(const FuncGraph& function) {
  return PruneFunction(function, /*keeps_loops=*/true);
}

}  // namespace loopgrad::internal
