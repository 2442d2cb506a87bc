#include "loopgrad/transforms/checks.h"

#include <map>
#include <tuple>
#include <utility>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

bool ChecksNumerics(const Node& node) { return node.op->name == "CheckNumerics"; }
bool ChecksShape(const Node& node) { return node.op->name == "EnsureShape" && node.typing != Typing::kStatic; }

// Marks the nodes that a control edge leads to, and all that they need.
std::vector<bool> Awaited(const FuncGraph& graph) {
  std::vector<NodeId> roots;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::vector<NodeId>& before = graph.node(id).control_inputs;
    roots.insert(roots.end(), before.begin(), before.end());
  }
  return graph.Needed(roots);
}

std::vector<bool> NeededByResults(const FuncGraph& graph) {
  std::vector<NodeId> roots;
  for (Port result : graph.results()) roots.push_back(result.node);
  return graph.Needed(roots);
}

// Puts an Assert and an Identity in the place of the check `id`.
void ReplaceCheck(FuncGraph& graph, NodeId id) {
  Node check = graph.node(id);
  Context context(&graph);
  context.orders_state = false;
  context.name_prefix = check.name + "/";
  for (NodeId before : check.control_inputs) context.control_dependencies.push_back(TensorAt(graph, {before, -1}));
  Tensor value = TensorAt(graph, check.inputs[0]);
  Tensors operands;
  if (ChecksNumerics(check)) {
    const std::string message = Text(check.attrs.String("message"), ": the tensor holds NaN or Inf");
    operands = {All(IsFinite(value)), EagerTensor(ForeignValue{kString, message})};
  } else {
    check.name = check.op->name;
    value = Reapply(check, {value})[0];
    operands = {Operand(true).tensor(), value};
  }
  const Results assertion = ApplyToTensors(*StandardOps().Find("Assert"), operands, {}, {}, check.location);
  if (!assertion.status().ok()) return;
  const Node copy{.op = StandardOps().Find("Identity"),
                  .inputs = {PortOf(value)},
                  .control_inputs = {PortOf(assertion.node()).node}};
  graph.RecordError(graph.Replace(id, copy));
}

class CheckFinder {
 public:
  // `is_awaited` and `is_read` say so of the node that `function` is a body of.
  Function Rewrite(const Function& function, bool is_awaited, bool is_read) {
    const std::tuple key(function.get(), is_awaited, is_read);
    if (const auto found = done_.find(key); found != done_.end()) return found->second;
    const std::vector<bool> awaited = Awaited(*function);
    const std::vector<bool> read = NeededByResults(*function);
    std::shared_ptr<FuncGraph> copy;
    const auto changed = [&]() -> FuncGraph& { return copy ? *copy : *(copy = function->Clone()); };
    for (NodeId id = 0; id < function->size(); ++id) {
      const Node& node = function->node(id);
      const bool node_is_awaited = awaited[id] || (is_awaited && read[id]);
      const bool node_is_read = is_read && read[id];
      if (node.op->is_control_flow()) {
        std::vector<Function> bodies = node.functions();
        for (Function& body : bodies) body = Rewrite(body, node_is_awaited, node_is_read);
        if (bodies == node.functions()) continue;
        Node with_bodies = node;
        SetFunctions(with_bodies, std::move(bodies));
        // It fails only for a node that did not fit its inputs before, which a run reports.
        changed().Replace(id, std::move(with_bodies)).IgnoreError();
      } else if (ChecksNumerics(node) ? node_is_awaited || !node_is_read : ChecksShape(node) && node_is_awaited) {
        ReplaceCheck(changed(), id);
      }
    }
    return done_[key] = copy ? copy->Finish() : function;
  }

 private:
  std::map<std::tuple<const FuncGraph*, bool, bool>, Function> done_;
};

}  // namespace

Function ChecksToAssertions(const Function& function) {
  const SpecializationCache cache;
  return CheckFinder().Rewrite(function, /*is_awaited=*/false, /*is_read=*/true);
}

}  // namespace loopgrad::internal
