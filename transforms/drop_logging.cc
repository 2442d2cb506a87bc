#include "loopgrad/transforms/drop_logging.h"

#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {

bool IsLogging(const Node& node) { return Is(node, {"Print", "PrintV2"}); }

absl::StatusOr<Function> DropLogging(const FuncGraph& function) {
  return Rebuild(function, [](NodeId id, const Node& node, const Tensors& inputs) {
    if (IsLogging(node)) return node.outputs.empty() ? Tensors() : Tensors{inputs[0]};
    if (!node.op->is_control_flow()) return CopyNode(id, node, inputs);
    return CopyWithBodies(node, inputs, [](const FuncGraph& body, int /*index*/) { return DropLogging(body); });
  });
}

}  // namespace loopgrad::internal
