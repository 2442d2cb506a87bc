#include "loopgrad/graph/func_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/out_of_memory.h"

namespace loopgrad::internal {

std::shared_ptr<FuncGraph> FuncGraph::Create(std::string name, FuncGraph* parent) {
  std::shared_ptr<FuncGraph> graph(new FuncGraph);
  graph->name_ = std::move(name);
  if (parent) graph->parent_ = parent->weak_from_this();
  return graph;
}

std::shared_ptr<FuncGraph> FuncGraph::Clone() const {
  std::shared_ptr<FuncGraph> graph(new FuncGraph(*this));
  graph->finished_ = false;
  return graph;
}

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

absl::StatusOr<Port> FuncGraph::FindTensor(std::string_view name) const {
  Port port{Find(name), 0};
  if (const size_t colon = name.rfind(':'); !port.valid() && colon != std::string_view::npos &&
                                            absl::SimpleAtoi(std::string(name.substr(colon + 1)), &port.index)) {
    port.node = Find(name.substr(0, colon));
  }
  if (!port.valid()) return absl::NotFoundError(Text("the graph has no tensor called ", Quoted(name)));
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

std::string FuncGraph::UniqueName(std::string_view base) {
  std::string name(base);
  if (!ids_.contains(name)) return name;
  int& uses = name_uses_[name];
  do {
    name = Text(base, "_", ++uses);
  } while (ids_.contains(name));
  return name;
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

absl::Status FuncGraph::Infer(Node& node) const {
  if (node.op->role == Role::kForeign) {
    node.typing = Typing::kDeferred;
    return absl::OkStatus();
  }
  const std::vector<Type> inputs = types(node.inputs);
  absl::InlinedVector<DType, 4> dtypes;
  for (const Type& input : inputs) dtypes.push_back(input.dtype());
  if (absl::Status bound = node.op->signature.Bind(dtypes, node.attrs); !bound.ok()) return NodeError(node, {}, bound);
  absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, inputs, node.attrs);
  if (!inferred.ok()) return NodeError(node, inputs, inferred.status());
  node.outputs = std::move(inferred->outputs);
  node.typing = inferred->typing;
  for (Type& output : node.outputs) output = output.WithSymbols();
  return absl::OkStatus();
}

NodeId FuncGraph::Append(Node node) {
  KeepHeadroom(size());
  node.name = UniqueName(node.name.empty() ? node.op_name() : node.name);
  ids_.emplace(node.name, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

absl::StatusOr<NodeId> FuncGraph::Add(Node node) {
  LG_RETURN_IF_ERROR(Infer(node));
  return Append(std::move(node));
}

NodeId FuncGraph::AddOrDefer(Node node) {
  if (!Infer(node).ok()) {
    for (Type& output : node.outputs) output = Type::Any(output.dtype()).WithSymbols();
    node.typing = Typing::kDeferred;
  }
  return Append(std::move(node));
}

absl::StatusOr<NodeId> FuncGraph::AddInProgramOrder(Node node) {
  LG_RETURN_IF_ERROR(Infer(node));
  if (IsPure(node)) return Append(std::move(node));
  const Effects effects = EffectsOf(*this, node);
  std::set<std::string> variables;
  for (Port input : node.inputs) {
    if (type(input).is_resource()) variables.insert(type(input).variable());
  }
  std::set<NodeId> before(node.control_inputs.begin(), node.control_inputs.end());
  for (const std::string& variable : variables) {
    for (const auto& [other, earlier] : accesses_) {
      if (other != variable && !other.empty() && !variable.empty()) continue;
      if (earlier.last_write != kNoNode) before.insert(earlier.last_write);
      if (effects.MayWrite(variable)) before.insert(earlier.reads_since.begin(), earlier.reads_since.end());
    }
  }
  node.control_inputs.assign(before.begin(), before.end());
  const NodeId id = Append(std::move(node));
  for (const std::string& variable : variables) {
    if (effects.MayWrite(variable)) {
      accesses_[variable] = {.last_write = id};
    } else {
      accesses_[variable].reads_since.push_back(id);
    }
  }
  return id;
}

absl::Status FuncGraph::Replace(NodeId id, Node node) {
  node.name = nodes_[id].name;
  LG_RETURN_IF_ERROR(Infer(node));
  // The types of other nodes were derived from the old ones, and use their symbols.
  std::ranges::copy(nodes_[id].outputs, node.outputs.begin());
  nodes_[id] = std::move(node);
  return absl::OkStatus();
}

void FuncGraph::AddControlInput(NodeId id, NodeId before) { nodes_[id].control_inputs.push_back(before); }

absl::StatusOr<Port> FuncGraph::Import(const Tensor& tensor) {
  if (!tensor.ok()) return tensor.status();
  if (const FuncGraph* owner = GraphOf(tensor)) {
    const Port port = PortOf(tensor);
    if (port.index < 0) return InvalidArgument(owner->node(port.node).Describe(), " has no value to use");
    return ImportPort(*owner, port);
  }
  if (const Tensor captured = AsCaptured(tensor); GraphOf(captured)) return Import(captured);
  const Value& value = *ValueOf(tensor);
  if (!value.is_array() && value.dtype() != kString) {
    return InvalidArgument("a graph cannot use the eager ", value.type(), "; make it inside the graph");
  }
  Node constant{.op = &ConstOp()};
  constant.attrs.Set("dtype", value.dtype());
  constant.attrs.Set("value", value.is_array() ? Attr(value.array()) : Attr(value.foreign()->text));
  LG_ASSIGN_OR_RETURN(const NodeId id, Add(std::move(constant)));
  return Port{id, 0};
}

Tensor FuncGraph::AsCaptured(const Tensor& tensor) {
  const Value* value = ValueOf(tensor);
  if (value == nullptr || value->foreign() || (value->is_array() && !IsFloat(value->dtype()))) return tensor;
  if (const std::shared_ptr<FuncGraph> outer = parent()) return outer->AsCaptured(tensor);
  if (!first_own_id_ || (value->is_array() && IdOf(tensor) > *first_own_id_)) return tensor;
  const auto [entry, is_new] = eager_captured_.try_emplace(IdOf(tensor));
  if (is_new) {
    entry->second = AddArgument(value->type(), "captured");
    eager_captures_.push_back(tensor);
  }
  return TensorAt(*this, entry->second);
}

absl::StatusOr<Port> FuncGraph::ImportPort(const FuncGraph& owner, Port port) {
  if (&owner == this) return port;
  const std::shared_ptr<FuncGraph> outer = parent();
  if (!outer) {
    return InvalidArgument("the tensor ", Quoted(owner.TensorName(port, /*terse=*/true)),
                           owner.name().empty()
                               ? " belongs to another graph"
                               : Text(" has escaped from the body ", Quoted(owner.name()), "; return it instead"));
  }
  LG_ASSIGN_OR_RETURN(const Port outside, outer->ImportPort(owner, port));
  const auto [entry, is_new] = captured_.try_emplace(outside, size());
  if (is_new) {
    AddArgument(outer->type(outside), outer->node(outside.node).name);
    captures_.push_back({outside, entry->second});
  }
  return Port{entry->second, 0};
}

Port FuncGraph::AddArgument(const Type& type, std::string_view name) {
  arguments_.push_back(Append({.name = std::string(name), .op = &ArgumentOp(), .outputs = {type.WithSymbols()}}));
  return {arguments_.back(), 0};
}

void FuncGraph::ConvertToArgument(NodeId id) {
  nodes_[id] = {.name = nodes_[id].name, .op = &ArgumentOp(), .outputs = {Type::Any(type({id, 0}).dtype())}};
  arguments_.push_back(id);
}

Function FuncGraph::Finish() {
  effects_ = {};
  nesting_ = 0;
  for (const Node& n : nodes_) {
    if (!IsPure(n)) effects_.Add(EffectsOf(*this, n));
    for (const Function& function : n.functions()) nesting_ = std::max(nesting_, function->nesting() + 1);
  }
  parent_.reset();
  captures_.clear();
  captured_.clear();
  first_own_id_.reset();
  eager_captures_.clear();
  eager_captured_.clear();
  finished_ = true;
  return shared_from_this();
}

FuncGraph::Transaction::Transaction(FuncGraph& graph) : graph_(graph), before_(new FuncGraph(graph)) {}

FuncGraph::Transaction::~Transaction() {
  if (before_) graph_ = *before_;
}

}  // namespace loopgrad::internal
