#include "loopgrad/transforms/raise_v1/isolation.h"

#include <map>
#include <utility>
#include <vector>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::raise_v1 {
namespace {

// `reasons` are by position.
absl::Status Spread(std::map<int, std::string> reasons, NodeDefs& nodes) {
  LG_ASSIGN_OR_RETURN(const Wiring wiring, Wiring::Create(nodes, /*in_function=*/false));
  std::vector<std::vector<int>> users(nodes.size());
  for (int position = 0; position < nodes.size(); ++position) {
    for (const InputName& input : wiring.inputs(position)) {
      if (const int producer = wiring.Producer(input); producer != Wiring::kNotANode)
        users[producer].push_back(position);
    }
  }
  std::vector<int> pending;
  for (const auto& [position, reason] : reasons) pending.push_back(position);
  while (!pending.empty()) {
    const int position = pending.back();
    pending.pop_back();
    for (const int user : users[position]) {
      if (reasons.try_emplace(user, reasons[position]).second) pending.push_back(user);
    }
  }
  for (const auto& [position, reason] : reasons) {
    proto::NodeDef& node = nodes[position];
    node.set_op("Placeholder");
    node.clear_input();
    node.clear_attr();
    (*node.mutable_attr())["dtype"].set_type(proto::DT_FLOAT);
    (*node.mutable_attr())[kUnavailableAttr].set_s(Text("it stands for a node that needs ", reason));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> GiveUp(NodeDefs& nodes, const std::string& name, const std::string& reason) {
  for (int position = 0; position < nodes.size(); ++position) {
    if (nodes[position].name() != name) continue;
    LG_RETURN_IF_ERROR(Spread({{position, reason}}, nodes));
    return true;
  }
  return false;
}

absl::Status GiveUpLoopGradients(NodeDefs& nodes) {
  std::map<int, std::string> reasons;
  for (int position = 0; position < nodes.size(); ++position) {
    const std::string& op = nodes[position].op();
    if (op.starts_with("StackPop") || op.starts_with("TensorArrayGrad"))
      reasons[position] = Text(Describe(nodes[position]), ": loopgrad does not have this op");
  }
  if (reasons.empty()) return absl::OkStatus();
  // Only a pop could tell that a push was made, and a push hands its element on.
  for (proto::NodeDef& node : nodes) {
    if (!node.op().starts_with("StackPush") || node.input_size() < 2) continue;
    node.set_op("Identity");
    node.mutable_input()->DeleteSubrange(0, 1);
    node.mutable_attr()->erase("swap_memory");
  }
  return Spread(std::move(reasons), nodes);
}

}  // namespace loopgrad::internal::raise_v1
