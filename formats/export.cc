#include "loopgrad/formats/export.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/debug_info.h"
#include "loopgrad/formats/export_names.h"
#include "loopgrad/formats/foreign_node.h"
#include "loopgrad/formats/wiring.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// What TensorFlow 2.19 writes.
constexpr int kProducer = 2129;
constexpr int kMinConsumer = 12;

// What a file calls the nodes and tensors of one graph.
class Names {
 public:
  // For the top level, whose names are the user's.
  static Names OfRoot(const FuncGraph& graph) {
    Names names(graph);
    for (NodeId id = 0; id < graph.size(); ++id) names.nodes_[id] = graph.node(id).name;
    return names;
  }

  // For a body. Nodes with valid names choose first, so they keep them.
  static Names OfFunction(const FuncGraph& graph) {
    Names names(graph);
    for (bool valid : {true, false}) {
      for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.node(id);
        if (node.op->role == Role::kArgument || IsValidNodeName(node.name) != valid) continue;
        names.nodes_[id] = names.pool_.Claim(ToNodeName(node.name));
      }
    }
    for (NodeId id : graph.arguments()) names.nodes_[id] = names.pool_.Claim(ToArgumentName(graph.node(id).name));
    for (NodeId id = 0; id < graph.size(); ++id) names.labels_.push_back(OutputLabels(graph.node(id)));
    return names;
  }

  const std::string& node(NodeId id) const { return nodes_[id]; }

  std::string Tensor(Port port) const {
    if (labels_.empty()) return graph_->TensorName(port, /*terse=*/true);
    if (graph_->node(port.node).op->role == Role::kArgument) return nodes_[port.node];
    return Text(nodes_[port.node], ":", labels_[port.node][port.index]);
  }

  std::string NewResult() { return pool_.Claim("result"); }

 private:
  explicit Names(const FuncGraph& graph) : graph_(&graph), nodes_(graph.size()) {}

  const FuncGraph* graph_;
  NamePool pool_;
  std::vector<std::string> nodes_;
  std::vector<std::vector<std::string>> labels_;  // Empty at the top level.
};

std::string WrittenOpName(const Node& node, bool is_stateful) {
  if (!node.op->is_control_flow() || is_stateful) return node.op_name();
  if (Is(node, "StatefulPartitionedCall")) return "PartitionedCall";
  return node.op->role == Role::kCall ? node.op->name : "Stateless" + node.op->name;
}

Shape ShapeInTensorFlow(const Type& type) {
  return type.dtype() == kVariant || type.dtype() == kResource ? Shape() : type.shape();
}

// There is no `_lower_using_switch_merge`: TensorFlow then runs each body whole, and one iteration after another.
void AddControlFlowAttrs(const Node& node, Attrs& attrs) {
  if (!node.op->is_control_flow() || node.op->role == Role::kCall) return;
  std::vector<Shape> shapes;
  for (const Type& output : node.outputs) shapes.push_back(ShapeInTensorFlow(output));
  attrs.Set("output_shapes", std::move(shapes));
  if (node.op->role != Role::kWhile) return;
  // TensorFlow's gradient ignores the outputs past this number.
  attrs.Set("_num_original_outputs", int64_t{std::ssize(node.outputs)});
  if (!IsPure(node)) attrs.Set("parallel_iterations", int64_t{1});
}

// The attributes of `node`, with those that a file must repeat.
Attrs FileAttrs(const FuncGraph& graph, const Node& node) {
  Attrs attrs = node.op->signature.ImpliedAttrs(DTypesOf(graph.types(node.inputs)), DTypesOf(node.outputs));
  for (const auto& [name, value] : node.attrs) {
    if (IsFromFile(name)) attrs.Set(name, value);
  }
  AddControlFlowAttrs(node, attrs);
  return attrs;
}

// Without the type of a handle's variable, TensorFlow's gradient by it is silently zero in nested loops.
void Declare(const std::string& name, const Type& type, proto::OpDef::ArgDef& argument) {
  argument.set_name(name);
  argument.set_type(ToProto(type.dtype()));
  if (!type.is_resource() || !type.element().is_tensor()) return;
  proto::ResourceHandleProto::DtypeAndShape& variable = *argument.add_handle_data();
  variable.set_dtype(ToProto(type.element().dtype()));
  *variable.mutable_shape() = ToProto(type.element().shape());
}

// Tells functions that differ only in their user's lines apart.
std::string LinesOf(const FuncGraph& function) {
  std::string lines;
  for (NodeId id : function.Order()) {
    const SourceLine& location = function.node(id).location;
    if (location.line() > 0) lines += Text(location.file_name(), ":", location.line(), " ");
  }
  return lines;
}

// Writes nodes, and adds the functions that they use to the file's library. It recurses only into bodies.
class Exporter {
 public:
  explicit Exporter(proto::GraphDef& file) : file_(file), library_(*file.mutable_library()), debug_info_(file) {
    for (const proto::FunctionDef& kept : library_.function()) function_names_.Claim(kept.signature().name());
  }

  void AddRoot(const FuncGraph& root) {
    const Names names = Names::OfRoot(root);
    AddNodes(root, names, *file_.mutable_node());
    AddLines(root, names, /*function=*/"");
  }

 private:
  // CheckNumerics is pure here. TensorFlow drops it unless the bodies around it are marked as stateful.
  bool HasCheck(const Node& node) {
    return Is(node, "CheckNumerics") ||
           std::ranges::any_of(node.functions(), [&](const Function& body) { return HasCheck(*body); });
  }

  bool HasCheck(const FuncGraph& function) {
    if (const auto found = has_check_.find(&function); found != has_check_.end()) return found->second;
    bool has_check = false;
    for (NodeId id = 0; id < function.size() && !has_check; ++id) has_check = HasCheck(function.node(id));
    return has_check_[&function] = has_check;
  }

  void AddLines(const FuncGraph& graph, const Names& names, std::string_view function) {
    for (NodeId id : graph.Order()) debug_info_.Set(names.node(id), function, graph.node(id).location);
  }

  void AddNodes(const FuncGraph& graph, const Names& names, NodeDefs& defs) {
    for (NodeId id : graph.Order()) {
      const Node& node = graph.node(id);
      if (node.op->role == Role::kArgument) continue;
      KeepHeadroom(defs.size());
      proto::NodeDef& def = *defs.Add();
      def.set_name(names.node(id));
      def.set_op(WrittenOpName(node, !IsPure(node) || HasCheck(node)));
      for (Port input : node.inputs) def.add_input(names.Tensor(input));
      for (NodeId before : node.control_inputs) def.add_input("^" + names.node(before));
      for (const auto& [name, value] : FileAttrs(graph, node)) {
        const Signature::Attribute* declared = node.op->signature.FindAttribute(name);
        (*def.mutable_attr())[name] = ExportAttr(value, declared ? std::string_view(declared->kind) : "");
      }
    }
  }

  proto::AttrValue ExportAttr(const Attr& attr, std::string_view kind) {
    proto::AttrValue value = AttrToProto(attr, kind);
    if (const auto* function = std::get_if<Function>(&attr)) value.mutable_func()->set_name(NameOf(**function));
    if (const auto* functions = std::get_if<std::vector<Function>>(&attr)) {
      for (const Function& function : *functions) value.mutable_list()->add_func()->set_name(NameOf(*function));
    }
    return value;
  }

  // Adds `function` to the library unless one just like it is there.
  std::string NameOf(const FuncGraph& function) {
    if (const auto found = by_address_.find(&function); found != by_address_.end()) return found->second;
    Names names = Names::OfFunction(function);
    proto::FunctionDef def = ExportFunction(function, names);
    const std::string gradient = function.custom_gradient() ? NameOf(*function.custom_gradient()) : "";
    std::string& name = by_content_[{CanonicalBytes(def), gradient, LinesOf(function)}];
    if (name.empty()) {
      name = function_names_.Claim(def.signature().name());
      def.mutable_signature()->set_name(name);
      *library_.add_function() = std::move(def);
      AddLines(function, names, name);
      if (!gradient.empty()) {
        proto::GradientDef& entry = *library_.add_gradient();
        entry.set_function_name(name);
        entry.set_gradient_func(gradient);
      }
    }
    return by_address_[&function] = name;
  }

  proto::FunctionDef ExportFunction(const FuncGraph& function, Names& names) {
    proto::FunctionDef def;
    proto::OpDef& signature = *def.mutable_signature();
    signature.set_name(ToFunctionName(function.name()));
    signature.set_is_stateful(!function.effects().is_pure() || HasCheck(function));
    for (NodeId id : function.arguments()) Declare(names.node(id), function.type({id, 0}), *signature.add_input_arg());
    for (Port port : function.results()) {
      proto::OpDef::ArgDef& result = *signature.add_output_arg();
      Declare(names.NewResult(), function.type(port), result);
      (*def.mutable_ret())[result.name()] = names.Tensor(port);
    }
    for (NodeId id : function.Order()) {
      if (!HasEffects(function.node(id)) && !HasCheck(function.node(id))) continue;
      signature.add_control_output(names.node(id));
      (*def.mutable_control_ret())[names.node(id)] = names.node(id);
    }
    AddNodes(function, names, *def.mutable_node_def());
    return def;
  }

  proto::GraphDef& file_;
  proto::FunctionDefLibrary& library_;
  DebugInfoWriter debug_info_;
  NamePool function_names_;
  absl::flat_hash_map<const FuncGraph*, bool> has_check_;
  absl::flat_hash_map<const FuncGraph*, std::string> by_address_;
  // By the function's bytes, its gradient's name and its lines.
  absl::flat_hash_map<std::tuple<std::string, std::string, std::string>, std::string> by_content_;
};

absl::Status CheckNames(const FuncGraph& root) {
  for (NodeId id = 0; id < root.size(); ++id) {
    if (IsReadableNodeName(root.node(id).name)) continue;
    return InvalidArgument(root.node(id).Describe(), ": a node's name must be made of letters, digits and _ . / - >");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::GraphDef> ExportGraphDef(const Graph& graph) {
  LG_RETURN_IF_ERROR(graph.status());
  const FuncGraph& root = RootOf(graph);
  LG_RETURN_IF_ERROR(CheckNames(root));
  proto::GraphDef file;
  if (!file.ParseFromString(GraphAccess::State(graph).file_extras)) {
    return InvalidArgument("the graph's file has a name that is not UTF-8, or messages that nest too deep");
  }
  if (!file.has_versions()) {
    file.mutable_versions()->set_producer(kProducer);
    file.mutable_versions()->set_min_consumer(kMinConsumer);
  }
  Exporter(file).AddRoot(root);
  return file;
}

}  // namespace loopgrad::internal
