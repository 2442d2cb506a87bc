#include "loopgrad/transforms/raise_v1/flow_graph.h"

#include <algorithm>
#include <array>

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::raise_v1 {
namespace {

// The names of the outputs of each op that may be rewritten, by port. Empty for other ops.
std::vector<std::string_view> RewrittenOutputs(const FlowNode& node) {
  if (node.kind == Kind::kSwitch) return {"output_false", "output_true"};
  if (node.kind == Kind::kMerge) return {"output", "value_index"};
  if (node.kind == Kind::kArgument) return {};
  if (node.kind != Kind::kOther) return {"output"};
  const std::string& op = node.def.op();
  if (op == "TensorArrayV3") return {"handle", "flow"};
  if (op == "TensorArrayConcatV3") return {"value", "lengths"};
  if (op == "TensorArrayReadV3" || op == "TensorArrayGatherV3") return {"value"};
  if (op == "TensorArraySizeV3") return {"size"};
  if (op == "TensorArrayWriteV3" || op == "TensorArrayScatterV3" || op == "TensorArraySplitV3") return {"flow_out"};
  return {};
}

// The dtype of element `index` of `output`, as the attributes of `node` or their defaults give it.
proto::DataType DeclaredDType(const FlowNode& node, const Signature& signature, const Signature::Argument& output,
                              int index) {
  if (output.type_attr.empty()) return ToProto(output.dtype);
  if (const proto::AttrValue* value = FindAttr(node.def, output.type_attr)) {
    return output.is_list && index < value->list().type_size() ? value->list().type(index) : value->type();
  }
  const Signature::Attribute* declared = signature.FindAttribute(output.type_attr);
  const DType* fallback = declared ? std::get_if<DType>(&declared->prototype) : nullptr;
  return fallback ? ToProto(*fallback) : proto::DT_INVALID;
}

}  // namespace

File::File(proto::GraphDef& def, const OpTable& ops) : def_(def), ops_(ops) {
  for (const proto::FunctionDef& function : def.library().function()) {
    function_names_.Claim(function.signature().name());
    signatures_.emplace(function.signature().name(), &function.signature());
  }
}

const proto::OpDef* File::FindFunction(const std::string& name) const {
  const auto found = signatures_.find(name);
  return found == signatures_.end() ? nullptr : found->second;
}

bool File::HasState(const proto::NodeDef& node) const {
  const OpDef* op = ops_.Find(node.op());
  if (op && op->has(kReadsState | kWritesVariable | kHasEffects)) return true;
  std::vector<std::string> callees;
  AppendFunctionNames(node, callees);
  return std::ranges::any_of(callees, [&](const std::string& name) {
    const proto::OpDef* signature = FindFunction(name);
    return signature && signature->is_stateful();
  });
}

std::string File::AddFunction(std::string_view name, proto::FunctionDef function) {
  proto::FunctionDef& added = *def_.mutable_library()->add_function();
  added = std::move(function);
  proto::OpDef& signature = *added.mutable_signature();
  signature.set_name(function_names_.Claim(ToFunctionName(name)));
  signature.set_is_stateful(std::ranges::any_of(added.node_def(), [&](const auto& node) { return HasState(node); }));
  signatures_.emplace(signature.name(), &signature);
  return signature.name();
}

Kind KindOf(std::string_view op) {
  static constexpr std::array<std::pair<std::string_view, Kind>, 8> kKinds = {{
      {"Identity", Kind::kIdentity},
      {"Switch", Kind::kSwitch},
      {"_SwitchN", Kind::kSwitch},
      {"Merge", Kind::kMerge},
      {"Enter", Kind::kEnter},
      {"Exit", Kind::kExit},
      {"NextIteration", Kind::kNextIteration},
      {"LoopCond", Kind::kLoopCond},
  }};
  if (op.starts_with("Ref")) op.remove_prefix(3);
  const auto* found = std::ranges::find_if(kKinds, [&](const auto& entry) { return entry.first == op; });
  return found == kKinds.end() ? Kind::kOther : found->second;
}

int64_t FlowNode::output_count() const {
  if (!is_indexed()) return kind == Kind::kSwitch || kind == Kind::kMerge ? 2 : 1;
  const proto::AttrValue* count = FindAttr(def, "num_outs");
  return count ? count->i() : 0;
}

void FlowNode::Become(const std::string& op, std::vector<Edge> new_inputs) {
  def.set_op(op);
  const proto::NodeDef before = def;
  def.clear_attr();
  InheritGradientName(before);
  kind = KindOf(op);
  inputs = std::move(new_inputs);
}

void FlowNode::InheritGradientName(const proto::NodeDef& other) {
  const std::string key(kGradientOpTypeAttr);
  if (const proto::AttrValue* name = FindAttr(other, key)) attr(key) = *name;
}

void FlowNode::BecomeIdentity(const Edge& input) {
  const proto::DataType own = kind == Kind::kLoopCond ? proto::DT_BOOL : dtype();
  Become("Identity", {input});
  attr("T").set_type(own);
}

proto::DataType FlowNode::dtype(const std::string& name) const {
  const proto::AttrValue* value = FindAttr(def, name);
  return value ? value->type() : proto::DT_INVALID;
}

absl::StatusOr<FlowGraph> FlowGraph::Create(const NodeDefs& nodes, const proto::OpDef* signature, File& file) {
  LG_ASSIGN_OR_RETURN(const Wiring wiring, Wiring::Create(nodes, signature != nullptr));
  FlowGraph graph(file);
  graph.is_top_level_ = signature == nullptr;
  for (const proto::NodeDef& def : nodes) graph.Append(def);
  absl::flat_hash_map<std::string_view, int> arguments;
  for (const proto::OpDef::ArgDef& argument : (signature ? *signature : proto::OpDef::default_instance()).input_arg()) {
    FlowNode& node = graph[arguments[argument.name()] = graph.Append({})];
    graph.NewName(argument.name());
    node.def.set_name(argument.name());
    node.kind = Kind::kArgument;
    node.attr("T").set_type(argument.type());
  }
  for (int id = 0; id < nodes.size(); ++id) {
    for (int i = 0; i < nodes[id].input_size(); ++i) {
      const InputName& input = wiring.inputs(id)[i];
      int producer = wiring.Producer(input);
      if (producer == Wiring::kNotANode && arguments.contains(input.node)) producer = arguments[input.node];
      if (producer == Wiring::kNotANode) {
        return InvalidArgument(Describe(nodes[id]), ": there is no node called ", Quoted(input.node));
      }
      if (input.is_control) {
        graph[id].controls.push_back(producer);
      } else {
        graph[id].inputs.push_back(graph.ToEdge(producer, input, nodes[id].input(i)));
      }
    }
  }
  return graph;
}

int FlowGraph::Append(proto::NodeDef def) {
  def.clear_input();
  def.mutable_attr()->erase("_class");  // It names nodes that may move to another function.
  def.set_name(NewName(def.name()));
  const Kind kind = KindOf(def.op());
  nodes_.push_back({.def = std::move(def), .kind = kind});
  return size() - 1;
}

Edge FlowGraph::ToEdge(int producer, const InputName& input, const std::string& text) const {
  const bool by_number =
      input.output.empty() ? nodes_[producer].kind != Kind::kArgument : nodes_[producer].is_indexed();
  if (by_number) return {producer, std::max(input.index, 0)};
  const std::vector<std::string_view> outputs = RewrittenOutputs(nodes_[producer]);
  const auto found = std::ranges::find(outputs, input.output);
  if (found != outputs.end() && input.index <= 0) return {producer, static_cast<int>(found - outputs.begin())};
  return {producer, 0, text.substr(input.node.size())};
}

int FlowGraph::Add(const std::string& name, const std::string& op, std::vector<Edge> inputs, int beside) {
  proto::NodeDef def;
  def.set_name(name);
  FlowNode& node = nodes_[Append(std::move(def))];
  node.Become(op, std::move(inputs));
  node.scope = nodes_[beside].scope;
  node.rank = nodes_[beside].rank;
  return size() - 1;
}

int FlowGraph::AddConstant(const std::string& name, const Array& value, int beside) {
  const int id = Add(name, "Const", {}, beside);
  nodes_[id].attr("dtype").set_type(ToProto(value.dtype()));
  *nodes_[id].attr("value").mutable_tensor() = ToProto(value);
  return id;
}

Edge FlowGraph::SkipIdentities(Edge edge) const {
  while (nodes_[edge.node].kind == Kind::kIdentity) edge = nodes_[edge.node].inputs[0];
  return edge;
}

std::string FlowGraph::OutputLabel(const FlowNode& node, int port) const {
  if (node.is_indexed()) return Text("outputs:", port);
  if (const std::vector<std::string_view> outputs = RewrittenOutputs(node); port < std::ssize(outputs)) {
    return Text(outputs[port], ":0");
  }
  std::vector<std::string_view> names;
  if (const OpDef* op = file_->ops().Find(node.def.op())) {
    for (const Signature::Argument& output : op->signature.outputs()) names.push_back(output.name);
  } else if (const proto::OpDef* function = file_->FindFunction(node.def.op())) {
    for (const proto::OpDef::ArgDef& output : function->output_arg()) names.push_back(output.name());
  }
  // Nothing tells what an unknown op calls its outputs. Most use this name.
  if (names.empty()) return Text("output:", port);
  const int group = std::min(port, static_cast<int>(names.size()) - 1);
  return Text(names[group], ":", port - group);
}

absl::StatusOr<proto::DataType> FlowGraph::DTypeOf(const Edge& edge) const {
  const FlowNode& node = nodes_[edge.node];
  proto::DataType dtype = node.kind == Kind::kOther ? proto::DT_INVALID : node.dtype();
  const std::string name = TensorName(edge, /*in_function=*/true);
  const std::optional<InputName> parts = InputName::Parse(name);
  if (const OpDef* op = file_->ops().Find(node.def.op()); op && parts) {
    for (const Signature::Argument& output : op->signature.outputs()) {
      if (output.name == parts->output) dtype = DeclaredDType(node, op->signature, output, std::max(parts->index, 0));
    }
  }
  if (dtype == proto::DT_INVALID) return InvalidArgument(Describe(node.def), ": the dtype of its result is not given");
  return dtype;
}

std::string FlowGraph::TensorName(const Edge& edge, bool in_function) const {
  const FlowNode& node = nodes_[edge.node];
  if (!edge.suffix.empty() || node.kind == Kind::kArgument) return node.def.name() + edge.suffix;
  if (in_function) return Text(node.def.name(), ":", OutputLabel(node, edge.port));
  return edge.port == 0 ? node.def.name() : Text(node.def.name(), ":", edge.port);
}

}  // namespace loopgrad::internal::raise_v1
