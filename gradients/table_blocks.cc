#include "loopgrad/gradients/table_blocks.h"

#include <algorithm>

#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kGuessedInnerTrips = 16;

bool ChangesRows(const Node& node) {
  return Is(node, {"TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMin",
                   "TensorScatterMax", "TensorListSetItem", "TensorListPushBack", "TensorListPopBack"});
}

bool ReadsRows(const Node& node) {
  return Is(node, {"Gather", "GatherV2", "GatherNd", "StridedSlice", "Slice", "TensorListGetItem"});
}

// The argument that `port` is, but for some rows.
std::optional<int> TableBehind(const FuncGraph& graph, Port port) {
  while (graph.node(port.node).op->role != Role::kArgument) {
    const Node& node = graph.node(port.node);
    if (node.op->is_control_flow()) {
      const Function body = node.functions().back();
      const std::optional<int> operand = TableBehind(*body, body->results()[port.index]);
      if (!operand) return std::nullopt;
      port = ControlOp(node).operands()[*operand];
    } else if (node.op->has(kIdentity) || (ChangesRows(node) && port.index == 0)) {
      port = node.inputs[port.index];
    } else {
      return std::nullopt;
    }
  }
  return graph.ArgumentIndex(port.node);
}

}  // namespace

bool IsTable(const FuncGraph& trip, int i) { return TableBehind(trip, trip.results()[i]) == i; }

Dim ElementsPerTrip(const FuncGraph& trip) {
  Dim count = 1;
  for (NodeId id = 0; id < trip.size(); ++id) {
    const Node& node = trip.node(id);
    for (const Function& body : node.functions())
      count += ElementsPerTrip(*body) * (node.op->role == Role::kWhile ? kGuessedInnerTrips : 1);
    if (node.op->role != Role::kOrdinary || node.op->has(kIdentity | kReadsShapeOnly)) continue;
    std::vector<Type> types =
        trip.types(absl::MakeConstSpan(node.inputs).subspan(ChangesRows(node) || ReadsRows(node) ? 1 : 0));
    if (!ChangesRows(node)) types.insert(types.end(), node.outputs.begin(), node.outputs.end());
    for (const Type& type : types) count += type.is_float() ? type.element_count() : 0;
  }
  return count;
}

}  // namespace loopgrad::internal
