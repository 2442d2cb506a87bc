#include "loopgrad/transforms/prune.h"

#include <numeric>

#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/transforms/dataflow.h"

namespace loopgrad::internal {
namespace {

using Scope = Dataflow::Scope;
using Indices = std::vector<int>;

Indices FirstIndices(size_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

class Pruner {
 public:
  explicit Pruner(Dataflow::Marks live) : live_(std::move(live)) {}

  Function Rebuild(const FuncGraph& graph, const Scope& scope, const Indices& arguments, const Indices& results) const {
    const std::shared_ptr<FuncGraph> pruned = FuncGraph::Create(graph.name());
    absl::flat_hash_map<Port, Port> ports;
    for (int i : arguments) {
      const Port argument = graph.argument(i);
      ports[argument] = pruned->AddArgument(graph.type(argument), graph.node(argument.node).name);
    }
    for (NodeId id : graph.Order()) {
      if (!live_[scope.Of(id)] || graph.node(id).op->role == Role::kArgument) continue;
      Node node = graph.node(id);
      const Indices outputs = Dataflow::Enters(node) ? Narrow(node, id, scope) : FirstIndices(node.outputs.size());
      for (Port& input : node.inputs) input = ports.at(input);
      node.control_inputs.clear();
      const NodeId added = pruned->AddOrDefer(std::move(node));
      for (int i = 0; i < std::ssize(outputs); ++i) ports[Port{id, outputs[i]}] = {added, i};
    }
    for (int i : results) pruned->AddResult(ports.at(graph.results()[i]));
    return pruned->Finish();
  }

 private:
  // Drops the dead inputs and outputs of a node with bodies. Returns the outputs that are left.
  Indices Narrow(Node& node, NodeId id, const Scope& scope) const {
    std::vector<Function> functions = node.functions();
    Indices arguments;
    for (int i = 0; i < functions[0]->argument_count(); ++i) {
      bool live = false;
      for (int f = 0; f < std::ssize(functions); ++f) live |= live_[scope.Inner(id, f).Of(functions[f]->argument(i))];
      if (live) arguments.push_back(i);
    }
    const bool is_loop = node.op->role == Role::kWhile;
    Indices outputs = is_loop ? arguments : FirstIndices(node.outputs.size());
    if (!is_loop) std::erase_if(outputs, [&](int i) { return !live_[scope.Of(Port{id, i})]; });
    for (int f = 0; f < std::ssize(functions); ++f) {
      functions[f] = Rebuild(*functions[f], scope.Inner(id, f), arguments, is_loop && f == 0 ? Indices{0} : outputs);
    }
    SetFunctions(node, std::move(functions));
    const int first = FirstOperand(node);
    Ports inputs(node.inputs.begin(), node.inputs.begin() + first);
    for (int i : arguments) inputs.push_back(node.inputs[first + i]);
    node.inputs = std::move(inputs);
    Types types;
    for (int i : outputs) types.push_back(node.outputs[i]);
    node.outputs = std::move(types);
    return outputs;
  }

  Dataflow::Marks live_;
};

}  // namespace

Function Prune(const FuncGraph& function) {
  const SpecializationCache cache;
  const Dataflow dataflow(function, Dataflow::Edges::kAll);
  std::vector<Dataflow::Vertex> roots = dataflow.effects();
  for (Port result : function.results()) roots.push_back(dataflow.root().Of(result));
  return Pruner(dataflow.Upstream(std::move(roots)))
      .Rebuild(function, dataflow.root(), FirstIndices(function.argument_count()),
               FirstIndices(function.results().size()));
}

}  // namespace loopgrad::internal
