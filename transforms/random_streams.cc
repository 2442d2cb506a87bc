#include "loopgrad/transforms/random_streams.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/state/random_stream.h"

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

}  // namespace

absl::StatusOr<Function> SeparateRandomStreams(const Function& function) {
  if (!function->effects().unrepeatable) return function;
  const SpecializationCache cache;
  return NameStreams(*function, "");
}

}  // namespace loopgrad::internal
