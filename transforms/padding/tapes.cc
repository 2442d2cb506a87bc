#include "loopgrad/transforms/padding/tapes.h"

#include <vector>

#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal::padding {
namespace {

// For each of some values, the node that made it if it is a list that may be a tape; else null.
using Makers = std::vector<const Node*>;

class TapeFinder {
 public:
  absl::flat_hash_set<const Node*> Run(const FuncGraph& function) && {
    for (const Node* result : Walk(function, Makers(function.argument_count()))) tapes_.erase(result);
    for (const Node* maker : spoiled_) tapes_.erase(maker);
    return std::move(tapes_);
  }

 private:
  Makers Walk(const FuncGraph& graph, absl::Span<const Node* const> arguments) {
    std::vector<Makers> makers(graph.size());
    const auto at = [&](absl::Span<const Port> ports) {
      Makers found;
      for (Port port : ports) found.push_back(makers[port.node][port.index]);
      return found;
    };
    for (int i = 0; i < graph.argument_count(); ++i) makers[graph.arguments()[i]] = {arguments[i]};
    for (NodeId id : graph.Order()) {
      const Node& node = graph.node(id);
      if (node.op->role != Role::kArgument) makers[id] = Visit(graph, node, at(node.inputs));
    }
    return at(graph.results());
  }

  Makers Visit(const FuncGraph& graph, const Node& node, const Makers& inputs) {
    Makers outputs(node.outputs.size());
    const bool is_typed = node.typing != Typing::kDeferred;
    if (is_typed && node.op->is_control_flow()) return VisitBodies(node, inputs);
    size_t followed = 0;
    if (is_typed && Is(node, "EmptyTensorList") && graph.type(node.inputs[0]).known_values()) {
      tapes_.insert(outputs[0] = &node);
    } else if (is_typed && Is(node, {"TensorListPushBack", "TensorListPopBack"})) {
      outputs[0] = inputs[followed++];
      if (Is(node, "TensorListPushBack") && !pushed_.insert(inputs[0]).second) spoiled_.insert(inputs[0]);
    }
    spoiled_.insert(inputs.begin() + static_cast<ptrdiff_t>(followed), inputs.end());
    return outputs;
  }

  Makers VisitBodies(const Node& node, const Makers& inputs) {
    const ControlOp control(node);
    const std::vector<Function> bodies = node.functions();
    Makers outputs = node.op->role == Role::kWhile ? inputs : Makers();
    for (int b = 0; b < std::ssize(bodies); ++b) {
      const Makers results = Walk(*bodies[b], control.OperandsAmong<const Node*>(inputs));
      if (control.IsCondition(b)) continue;
      if (outputs.empty()) outputs = results;
      for (size_t i = 0; i < results.size(); ++i) {
        if (results[i] != outputs[i]) spoiled_.insert({results[i], outputs[i]});
      }
    }
    return outputs;
  }

  absl::flat_hash_set<const Node*> tapes_;
  absl::flat_hash_set<const Node*> pushed_;
  absl::flat_hash_set<const Node*> spoiled_;
};

}  // namespace

absl::flat_hash_set<const Node*> FindTapes(const FuncGraph& function) { return TapeFinder().Run(function); }

}  // namespace loopgrad::internal::padding
