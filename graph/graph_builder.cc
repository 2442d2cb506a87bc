#include "loopgrad/graph/graph_builder.h"

#include <algorithm>
#include <set>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

void ProgramOrder::Add(const FuncGraph& graph, Node& node) {
  const Effects effects = EffectsOf(graph, node);
  std::set<std::string> variables;
  for (Port input : node.inputs) {
    if (graph.type(input).is_resource()) variables.insert(graph.type(input).variable());
  }
  std::set<NodeId> before(node.control_inputs.begin(), node.control_inputs.end());
  for (const std::string& variable : variables) {
    for (const auto& [other, earlier] : accesses_) {
      if (other != variable && !other.empty() && !variable.empty()) continue;
      if (earlier.last_write != kNoNode) before.insert(earlier.last_write);
      if (effects.MayWrite(variable)) before.insert(earlier.reads_since.begin(), earlier.reads_since.end());
    }
  }
  const NodeId id = graph.size();
  if (effects.is_ordered) {
    if (last_ordered_ != kNoNode) before.insert(last_ordered_);
    last_ordered_ = id;
  }
  node.control_inputs.assign(before.begin(), before.end());
  for (const std::string& variable : variables) {
    if (effects.MayWrite(variable)) {
      accesses_[variable] = {.last_write = id};
    } else {
      accesses_[variable].reads_since.push_back(id);
    }
  }
}

std::shared_ptr<GraphBuilder> GraphBuilder::Create(std::string name, GraphBuilder* parent) {
  FuncGraph empty;
  empty.name_ = std::move(name);
  return CopyOf(empty, parent);
}

std::shared_ptr<GraphBuilder> GraphBuilder::CopyOf(const FuncGraph& graph, GraphBuilder* parent) {
  std::shared_ptr<GraphBuilder> copy(new GraphBuilder(graph));
  copy->finished_ = false;
  if (parent) copy->parent_ = parent->weak_from_this();
  return copy;
}

std::string GraphBuilder::UniqueName(std::string_view base) {
  std::string name(base);
  if (!ids_.contains(name)) return name;
  int& uses = name_uses_[name];
  do {
    name = Text(base, "_", ++uses);
  } while (ids_.contains(name));
  return name;
}

absl::Status GraphBuilder::Infer(Node& node) const {
  if (node.op->role == Role::kForeign) {
    node.typing = Typing::kDeferred;
    return absl::OkStatus();
  }
  const std::vector<Type> inputs = types(node.inputs);
  const DTypes dtypes = DTypesOf(inputs);
  if (absl::Status bound = node.op->signature.Bind(dtypes, node.attrs); !bound.ok()) return NodeError(node, {}, bound);
  node.op = &node.op->For(dtypes, node.attrs);
  absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, inputs, node.attrs);
  if (!inferred.ok()) return NodeError(node, inputs, inferred.status());
  node.outputs = std::move(inferred->outputs);
  node.typing = inferred->typing;
  for (Type& output : node.outputs) output = output.WithSymbols();
  return absl::OkStatus();
}

NodeId GraphBuilder::Append(Node node) {
  KeepHeadroom(size());
  node.name = UniqueName(node.name.empty() ? node.op_name() : node.name);
  ids_.emplace(node.name, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

absl::StatusOr<NodeId> GraphBuilder::Add(Node node) {
  LG_RETURN_IF_ERROR(Infer(node));
  return Append(std::move(node));
}

NodeId GraphBuilder::AddOrDefer(Node node) {
  if (!Infer(node).ok()) {
    for (Type& output : node.outputs) output = Type::Any(output.dtype()).WithSymbols();
    node.typing = Typing::kDeferred;
  }
  return Append(std::move(node));
}

absl::StatusOr<NodeId> GraphBuilder::AddInProgramOrder(Node node) {
  LG_RETURN_IF_ERROR(Infer(node));
  if (!IsPure(node)) program_order_.Add(*this, node);
  return Append(std::move(node));
}

absl::Status GraphBuilder::Replace(NodeId id, Node node) {
  node.name = nodes_[id].name;
  LG_RETURN_IF_ERROR(Infer(node));
  // The types of other nodes were derived from the old ones, and use their symbols.
  std::ranges::copy(nodes_[id].outputs, node.outputs.begin());
  Change(id) = std::move(node);
  return absl::OkStatus();
}

void GraphBuilder::AddControlInput(NodeId id, NodeId before) { Change(id).control_inputs.push_back(before); }

absl::StatusOr<Port> GraphBuilder::Import(const Tensor& tensor) {
  if (!tensor.ok()) return tensor.status();
  if (const GraphBuilder* owner = GraphOf(tensor)) {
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

Tensor GraphBuilder::AsCaptured(const Tensor& tensor) {
  const Value* value = ValueOf(tensor);
  if (value == nullptr || value->foreign() || (value->is_array() && !IsInexact(value->dtype()))) return tensor;
  if (const std::shared_ptr<GraphBuilder> outer = parent()) return outer->AsCaptured(tensor);
  if (!outside_.first_own_id || (value->is_array() && IdOf(tensor) > *outside_.first_own_id)) return tensor;
  const auto [entry, is_new] = outside_.argument_of_eager.try_emplace(IdOf(tensor));
  if (is_new) {
    entry->second = AddArgument(value->type(), "captured");
    outside_.eager.push_back(tensor);
  }
  return TensorAt(*this, entry->second);
}

absl::StatusOr<Port> GraphBuilder::ImportPort(const GraphBuilder& owner, Port port) {
  if (&owner == this) return port;
  const std::shared_ptr<GraphBuilder> outer = parent();
  if (!outer) {
    return InvalidArgument("the tensor ", Quoted(owner.TensorName(port, /*terse=*/true)),
                           owner.name().empty()
                               ? " belongs to another graph"
                               : Text(" has escaped from the body ", Quoted(owner.name()), "; return it instead"));
  }
  LG_ASSIGN_OR_RETURN(const Port outside, outer->ImportPort(owner, port));
  const auto [entry, is_new] = outside_.argument_of_port.try_emplace(outside, size());
  if (is_new) {
    AddArgument(outer->type(outside), outer->node(outside.node).name);
    outside_.captures.push_back({outside, entry->second});
  }
  return Port{entry->second, 0};
}

Port GraphBuilder::AddArgument(const Type& type, std::string_view name) {
  arguments_.push_back(Append({.name = std::string(name), .op = &ArgumentOp(), .outputs = {type.WithSymbols()}}));
  return {arguments_.back(), 0};
}

Function GraphBuilder::Finish() {
  effects_ = {};
  nesting_ = 0;
  for (const Node& n : nodes_) {
    if (!IsPure(n)) effects_.Add(EffectsOf(*this, n));
    for (const Function& function : n.functions()) nesting_ = std::max(nesting_, function->nesting() + 1);
  }
  parent_.reset();
  name_uses_ = {};
  outside_ = {};
  program_order_ = {};
  finished_ = true;
  return shared_from_this();
}

absl::Status GraphBuilder::AddResults(absl::Span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    LG_ASSIGN_OR_RETURN(const Port port, Import(tensor));
    AddResult(port);
  }
  return absl::OkStatus();
}

Function WithCustomGradient(const FuncGraph& function, Function gradient) {
  const std::shared_ptr<GraphBuilder> copy = GraphBuilder::CopyOf(function);
  copy->set_custom_gradient(std::move(gradient));
  return copy->Finish();
}

Node& GraphBuilder::Change(NodeId id) {
  for (Transaction* open = innermost_transaction_; open != nullptr; open = open->outer_) {
    if (id < open->size_) open->changed_nodes_.try_emplace(id, nodes_[id]);
  }
  return nodes_[id];
}

GraphBuilder::Transaction::Transaction(GraphBuilder& graph)
    : graph_(graph),
      outer_(std::exchange(graph.innermost_transaction_, this)),
      size_(graph.size()),
      arguments_(graph.arguments_),
      results_(graph.results_),
      outside_(graph.outside_),
      program_order_(graph.program_order_),
      status_(graph.status_) {}

GraphBuilder::Transaction::~Transaction() {
  graph_.innermost_transaction_ = outer_;
  if (is_committed_) return;
  for (; graph_.size() > size_; graph_.nodes_.pop_back()) graph_.ids_.erase(graph_.nodes_.back().name);
  for (auto& [id, node] : changed_nodes_) graph_.nodes_[id] = std::move(node);
  graph_.name_uses_.clear();
  graph_.arguments_ = std::move(arguments_);
  graph_.results_ = std::move(results_);
  graph_.outside_ = std::move(outside_);
  graph_.program_order_ = std::move(program_order_);
  graph_.status_ = std::move(status_);
}

}  // namespace loopgrad::internal
