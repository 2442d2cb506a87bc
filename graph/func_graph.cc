#include "loopgrad/graph/func_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/spelling.h"

namespace loopgrad::internal {

std::vector<Type> FuncGraph::types(absl::Span<const Port> ports) const {
  std::vector<Type> types;
  types.reserve(ports.size());
  for (Port port : ports) types.push_back(type(port));
  return types;
}

NodeId FuncGraph::Find(std::string_view name) const {
  const auto found = ids_.find(absl::string_view(name.data(), name.size()));
  return found == ids_.end() ? kNoNode : found->second;
}

namespace {

// The names that are near `typed`, or else those of what the graph starts from and ends in.
std::string Alternatives(const FuncGraph& graph, std::string_view typed) {
  std::vector<bool> is_read(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (Port input : graph.node(id).inputs) is_read[input.node] = true;
  }
  std::vector<std::string> names;
  std::vector<std::string> variables;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (node.outputs.empty()) continue;
    if (node.outputs[0].is_resource()) {
      variables.push_back(node.name);
    } else if (node.op->role == Role::kPlaceholder || !is_read[id] || LooksLike(typed, node.name)) {
      names.push_back(node.name);
    }
  }
  names.insert(names.end(), variables.begin(), variables.end());
  return Suggestions(typed, names);
}

}  // namespace

absl::StatusOr<Port> FuncGraph::FindTensor(std::string_view name) const {
  Port port{Find(name), 0};
  if (const size_t colon = name.rfind(':'); !port.valid() && colon != std::string_view::npos &&
                                            absl::SimpleAtoi(std::string(name.substr(colon + 1)), &port.index)) {
    port.node = Find(name.substr(0, colon));
  }
  if (!port.valid())
    return absl::NotFoundError(Text("the graph has no tensor called ", Quoted(name), Alternatives(*this, name)));
  const Node& found = node(port.node);
  if (port.index >= 0 && port.index < std::ssize(found.outputs)) return port;
  if (found.op->role == Role::kForeign) {
    return Unimplemented(found.Describe(), ": ", found.attrs.String(kForeignReasonAttr));
  }
  return absl::NotFoundError(
      Text("there is no tensor ", Quoted(name), ": ", found.Describe(), " has ", found.outputs.size(), " outputs"));
}

std::string FuncGraph::TensorName(Port port, bool terse) const {
  return terse && port.index == 0 ? node(port.node).name : Text(node(port.node).name, ":", port.index);
}

std::vector<NodeId> FuncGraph::Order() const {
  std::vector<NodeId> order;
  order.reserve(nodes_.size());
  std::vector<bool> seen(nodes_.size());
  std::vector<std::pair<NodeId, size_t>> stack;  // A node, and how many of its edges were followed.
  for (NodeId root = 0; root < size(); ++root) {
    if (seen[root]) continue;
    seen[root] = true;
    stack.emplace_back(root, 0);
    while (!stack.empty()) {
      const NodeId id = stack.back().first;
      const size_t edge = stack.back().second++;
      const Node& n = nodes_[id];
      if (edge == n.inputs.size() + n.control_inputs.size()) {
        order.push_back(id);
        stack.pop_back();
        continue;
      }
      const NodeId next = edge < n.inputs.size() ? n.inputs[edge].node : n.control_inputs[edge - n.inputs.size()];
      if (!seen[next]) stack.emplace_back(next, 0);
      seen[next] = true;
    }
  }
  return order;
}

std::vector<bool> FuncGraph::Needed(absl::Span<const NodeId> roots, absl::Span<const Port> barriers) const {
  const absl::flat_hash_set<Port> cut(barriers.begin(), barriers.end());
  std::vector<bool> needed(nodes_.size());
  std::vector<NodeId> pending(roots.begin(), roots.end());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (needed[id]) continue;
    needed[id] = true;
    for (Port input : nodes_[id].inputs) {
      if (!cut.contains(input)) pending.push_back(input.node);
    }
    for (NodeId before : nodes_[id].control_inputs) {
      if (nodes_[before].outputs.size() != 1 || !cut.contains(Port{before, 0})) pending.push_back(before);
    }
  }
  return needed;
}

Port FuncGraph::SkipIdentities(Port port) const {
  while (node(port.node).op->has(kIdentity)) port = node(port.node).inputs[port.index];
  return port;
}

const Array* FuncGraph::ConstantAt(Port port) const {
  const Node& source = node(SkipIdentities(port).node);
  return source.op->role == Role::kConstant ? source.attrs.FindAs<Array>("value") : nullptr;
}

std::vector<bool> FuncGraph::NeededByResults() const {
  std::vector<NodeId> roots;
  for (Port result : results_) roots.push_back(result.node);
  return Needed(roots);
}

bool FuncGraph::HasNode(absl::FunctionRef<bool(const Node&)> test) const {
  return std::ranges::any_of(nodes_, [&](const Node& node) {
    return test(node) ||
           std::ranges::any_of(node.functions(), [&](const Function& body) { return body->HasNode(test); });
  });
}

std::vector<Type> FuncGraph::argument_types() const {
  std::vector<Type> types;
  for (NodeId id : arguments_) types.push_back(type({id, 0}));
  return types;
}

std::optional<int> FuncGraph::ArgumentIndex(NodeId id) const {
  const auto found = std::ranges::find(arguments_, id);
  if (found == arguments_.end()) return std::nullopt;
  return static_cast<int>(found - arguments_.begin());
}

}  // namespace loopgrad::internal
