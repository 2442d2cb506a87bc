#include "loopgrad/transforms/checks.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// Marks the nodes that a control edge leads to, and all that they need.
std::vector<bool> Awaited(const FuncGraph& graph) {
  std::vector<NodeId> roots;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::vector<NodeId>& before = graph.node(id).control_inputs;
    roots.insert(roots.end(), before.begin(), before.end());
  }
  return graph.Needed(roots);
}

Tensors AsAssertion(const Node& check, Tensor value) {
  const NamePrefix prefix(check.name);
  Tensors operands;
  if (Is(check, "CheckNumerics")) {
    const std::string message = Text(check.attrs.String("message"), ": the tensor holds NaN or Inf");
    operands = {All(IsFinite(value)), EagerTensor(ForeignValue{kString, message})};
  } else {
    value = Reapply(check, {value})[0];
    operands = {Operand(true).tensor(), value};
  }
  const absl::Status status = ApplyToTensors(OpNamed("Assert"), operands, {}, {}, check.location).status();
  return {status.ok() ? value : Tensor(status)};
}

bool IsCheck(const Node& node) {
  return Is(node, "CheckNumerics") || (Is(node, "EnsureShape") && node.typing != Typing::kStatic);
}

// `is_awaited` and `is_read` say so of the node that `function` is a body of.
absl::StatusOr<Function> WithAssertions(const FuncGraph& function, bool is_awaited, bool is_read) {
  const std::vector<bool> awaited = Awaited(function);
  const std::vector<bool> read = function.NeededByResults();
  return Rebuild(function, [&](NodeId id, const Node& node, const Tensors& inputs) {
    const bool node_is_awaited = awaited[id] || (is_awaited && read[id]);
    const bool node_is_read = is_read && read[id];
    if (node.op->is_control_flow()) {
      return CopyWithBodies(node, inputs, [&](const FuncGraph& body, int /*index*/) {
        return WithAssertions(body, node_is_awaited, node_is_read);
      });
    }
    const bool must_run = IsCheck(node) && (node_is_awaited || (Is(node, "CheckNumerics") && !node_is_read));
    return must_run ? AsAssertion(node, inputs[0]) : CopyNode(id, node, inputs);
  });
}

}  // namespace

absl::StatusOr<Function> ChecksToAssertions(const Function& function) {
  if (!function->HasNode(IsCheck)) return function;
  const SpecializationCache cache;
  return WithAssertions(*function, /*is_awaited=*/false, /*is_read=*/true);
}

}  // namespace loopgrad::internal
