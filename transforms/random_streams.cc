#include "loopgrad/transforms/random_streams.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/state/random_stream.h"
#include "loopgrad/transforms/dataflow.h"

namespace loopgrad::internal {
namespace {

Function NameStreams(const Function& function, const std::string& path) {
  if (!function->effects().unrepeatable) return function;
  const std::shared_ptr<FuncGraph> named = function->Clone();
  for (NodeId id = 0; id < function->size(); ++id) {
    if (IsPure(function->node(id))) continue;
    Node node = function->node(id);
    if (node.op->signature.FindAttribute("seed2")) {
      node.attrs.Set(kRandomStreamAttr, Text(path, node.name));
    } else if (node.op->is_control_flow()) {
      std::vector<Function> bodies = node.functions();
      for (size_t i = 0; i < bodies.size(); ++i) bodies[i] = NameStreams(bodies[i], Text(path, node.name, " ", i, " "));
      SetFunctions(node, std::move(bodies));
    } else {
      continue;
    }
    // It fails only for a node that did not fit its inputs before, which a run reports.
    named->Replace(id, std::move(node)).IgnoreError();
  }
  return named->Finish();
}

}  // namespace

absl::StatusOr<Function> SeparateRandomStreams(const Function& function) {
  // Each call gets a copy of its function.
  LG_RETURN_IF_ERROR(CheckInlinedSize(*function));
  const SpecializationCache cache;
  return NameStreams(function, "");
}

}  // namespace loopgrad::internal
