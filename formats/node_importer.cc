#include "loopgrad/formats/node_importer.h"

#include <algorithm>

#include "absl/status/statusor.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/debug_info.h"
#include "loopgrad/formats/for_loop.h"
#include "loopgrad/formats/function_library.h"
#include "loopgrad/formats/registered_gradient.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/spelling.h"
#include "loopgrad/ops/host_op.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {
namespace {

// Before this version, a placeholder could not tell a scalar from an unknown shape.
constexpr int kFirstVersionWithScalarPlaceholders = 22;
// The shared_name of a variable that was made eagerly, and is shared with no other.
constexpr std::string_view kAnonymousVariable = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

class AttrImporter {
 public:
  AttrImporter(const proto::NodeDef& def, absl::Span<const DType> arguments, FunctionLibrary& library)
      : def_(def), arguments_(arguments), library_(library) {}

  // Converts the attribute `name`, if the node has it.
  absl::Status Import(const std::string& name, std::string_view kind) {
    const proto::AttrValue* value = name.empty() || attrs_.Find(name) ? nullptr : FindAttr(def_, name);
    if (value == nullptr) return absl::OkStatus();
    absl::StatusOr<Attr> attr = Convert(*value, kind);
    if (!attr.ok()) return WithContext(attr.status(), Text("attribute '", name, "'"));
    attrs_.Set(name, *std::move(attr));
    return absl::OkStatus();
  }

  // Converts the dtypes and counts that `arguments` name.
  absl::Status ImportImplied(const std::vector<Signature::Argument>& arguments) {
    for (const Signature::Argument& argument : arguments) {
      LG_RETURN_IF_ERROR(Import(argument.type_attr, argument.is_list ? "list(type)" : "type"));
      LG_RETURN_IF_ERROR(Import(argument.count_attr, "int"));
    }
    return absl::OkStatus();
  }

  Attrs& attrs() { return attrs_; }

 private:
  absl::StatusOr<Function> ImportFunction(const proto::NameAttrList& reference) {
    LG_ASSIGN_OR_RETURN(const auto instance, library_.Import(reference.name(), reference.attr(), arguments_));
    return instance.function;
  }

  absl::StatusOr<Attr> Convert(const proto::AttrValue& value, std::string_view kind) {
    if (kind == "func" && value.has_func()) {
      LG_ASSIGN_OR_RETURN(Function function, ImportFunction(value.func()));
      return Attr(std::move(function));
    }
    if (kind != "list(func)" || value.list().func().empty()) return AttrFromProto(value, kind);
    std::vector<Function> functions;
    for (const proto::NameAttrList& reference : value.list().func()) {
      LG_ASSIGN_OR_RETURN(functions.emplace_back(), ImportFunction(reference));
    }
    return Attr(std::move(functions));
  }

  const proto::NodeDef& def_;
  absl::Span<const DType> arguments_;
  FunctionLibrary& library_;
  Attrs attrs_;
};

bool Mentions(const std::vector<Signature::Argument>& arguments, const std::string& name) {
  return std::ranges::any_of(arguments, [&](const auto& a) { return a.type_attr == name || a.count_attr == name; });
}

// Unknown attributes are ignored, but a misspelt one would leave the default in its place.
absl::Status CheckSpelling(const proto::NodeDef& def, const Signature& signature) {
  for (const Signature::Attribute& declared : signature.attributes()) {
    if (!declared.has_default || FindAttr(def, declared.name)) continue;
    for (const auto& [name, value] : def.attr()) {
      if (name.starts_with('_') || !LooksLike(name, declared.name) || signature.FindAttribute(name) ||
          Mentions(signature.inputs(), name) || Mentions(signature.outputs(), name)) {
        continue;
      }
      return InvalidArgument("it has no attribute ", Quoted(name), "; did you mean '", declared.name, "'?");
    }
  }
  return absl::OkStatus();
}

// Variables are told apart by name, so one that has none takes its node's.
void NameVariable(const proto::NodeDef& def, const FuncGraph& graph, Attrs& attrs) {
  const auto* name = attrs.FindAs<std::string>("shared_name");
  if (name && !name->empty() && *name != kAnonymousVariable) return;
  attrs.Set("shared_name", graph.name().empty() ? def.name() : Text(graph.name(), "/", def.name()));
}

// Keeps the name of a gradient that Python code gave to `def`, if it has one.
void ImportGradientName(const proto::NodeDef& def, Attrs& attrs) {
  const proto::AttrValue* name = FindAttr(def, std::string(kGradientOpTypeAttr));
  // tf.function registers the plain derivative of each call under such a name, which only its own process knows.
  // An op's own name stands for its own derivative.
  if (name && !name->s().empty() && !name->s().starts_with("PartitionedCall") && name->s() != def.op()) {
    attrs.Set(kGradientOpTypeAttr, name->s());
  }
}

// For a node of `graph`: converts the attributes that the signature of `op` mentions, imports the functions among them,
// and keeps the private ones that say how to differentiate it. The others are hints, which may be stale.
absl::StatusOr<Attrs> ImportAttrs(const proto::NodeDef& def, const OpDef& op, absl::Span<const DType> inputs,
                                  const FuncGraph& graph, FunctionLibrary& library) {
  LG_RETURN_IF_ERROR(CheckSpelling(def, op.signature));
  const bool selects = (op.role == Role::kIf || op.role == Role::kCase) && !inputs.empty();
  AttrImporter importer(def, inputs.subspan(selects ? 1 : 0), library);
  for (const Signature::Attribute& attribute : op.signature.attributes()) {
    LG_RETURN_IF_ERROR(importer.Import(attribute.name, attribute.kind));
  }
  LG_RETURN_IF_ERROR(importer.ImportImplied(op.signature.inputs()));
  LG_RETURN_IF_ERROR(importer.ImportImplied(op.signature.outputs()));
  if (op.role == Role::kWhile) {
    LG_RETURN_IF_ERROR(importer.Import("_checkpoints", "int"));
    LG_RETURN_IF_ERROR(importer.Import("_fixed_point_tolerance", "float"));
    LG_RETURN_IF_ERROR(importer.Import("_fixed_point_iterations", "int"));
  }
  for (const char* mark : {"_baked", "_careful", "_early_read", "_host_function_is_pure", "_of_finite", "_saved_value",
                           "_variable_link"}) {
    LG_RETURN_IF_ERROR(importer.Import(mark, "bool"));
  }
  Attrs& attrs = importer.attrs();
  ImportGradientName(def, attrs);
  if (attrs.Find(kHostFunctionAttr)) BindHostFunction(def.op(), attrs);
  if (Is(op, "VarHandleOp")) NameVariable(def, graph, attrs);
  if (op.role == Role::kPlaceholder && library.producer() < kFirstVersionWithScalarPlaceholders) {
    if (const auto* shape = attrs.FindAs<Shape>("shape"); shape && shape->rank() == 0) attrs.Erase("shape");
  }
  return std::move(attrs);
}

// Takes from `attrs` those that only repeat the outputs, such as Tout.
Attrs TakeOutputAttrs(const Signature& signature, Attrs& attrs) {
  Attrs taken;
  for (const auto& [name, value] : attrs) {
    if (Mentions(signature.outputs(), name) && !Mentions(signature.inputs(), name) && !signature.FindAttribute(name)) {
      taken.Set(name, value);
    }
  }
  for (const auto& [name, value] : taken) attrs.Erase(name);
  return taken;
}

// Checks what TakeOutputAttrs took against the inferred outputs of `node`.
absl::Status CheckOutputAttrs(const Node& node, const Attrs& taken) {
  if (taken.empty()) return absl::OkStatus();
  const DTypes dtypes = DTypesOf(node.outputs);
  const Attrs implied = node.op->signature.ImpliedAttrs({}, dtypes);
  for (const auto& [name, value] : taken) {
    if (const Attr* actual = implied.Find(name); actual == nullptr || *actual == value) continue;
    std::string listed;
    for (DType dtype : dtypes) listed += Text(listed.empty() ? "" : ", ", dtype);
    return InvalidArgument(node.Describe(), ": attribute '", name, "' does not match its results, [", listed, "]");
  }
  return absl::OkStatus();
}

// The dtype that `def` declares for input `index` of `count`; kNoDType if it does not say.
DType DeclaredInputDType(const proto::NodeDef& def, int index, int count, const FunctionLibrary& library) {
  const OpDef* op = library.ops().Find(def.op());
  if (op == nullptr) {
    const proto::FunctionDef* callee = library.Find(def.op());
    const bool one_each = callee && callee->signature().input_arg_size() == count;
    return one_each ? FromProto(callee->signature().input_arg(index).type()) : kNoDType;
  }
  const Signature::Argument* argument = op->signature.InputAt(index, count);
  if (argument == nullptr) return kNoDType;
  const proto::AttrValue* declared = FindAttr(def, argument->type_attr);
  if (declared == nullptr) return argument->dtype;
  if (!argument->is_list) return FromProto(declared->type());
  // The arguments before the list take one input each.
  const int offset = index - static_cast<int>(argument - op->signature.inputs().data());
  return offset < declared->list().type_size() ? FromProto(declared->list().type(offset)) : kNoDType;
}

// No unknown op is believed to have more outputs under one name.
constexpr int kMaxUnknownOutputs = 1 << 12;

// The same node under a plainer op, if there is one. TensorFlow marks the feeds and fetches of a graph that it has
// prepared with _Arg and _Retval, and joins strings with Add.
std::optional<proto::NodeDef> WithPlainOp(const proto::NodeDef& def) {
  if (const proto::AttrValue* dtype = def.op().starts_with("Add") ? FindAttr(def, "T") : nullptr;
      dtype && dtype->type() == proto::DT_STRING) {
    proto::NodeDef join = def;
    join.set_op("StringJoin");
    return join;
  }
  if (def.op() != "_Arg" && def.op() != "_Retval") return std::nullopt;
  proto::NodeDef plain = def;
  plain.set_op(def.op() == "_Arg" ? "Placeholder" : "Identity");
  if (const proto::AttrValue* dtype = FindAttr(def, "T")) (*plain.mutable_attr())["dtype"] = *dtype;
  return plain;
}

// For a node that was refused: whether all but its shapes are in order, so that it need fail only a run that reaches
// it. If so, this gives it its outputs.
bool HasOnlyBadShapes(Node& node, absl::Span<const DType> inputs, const Attrs& of_file) {
  const absl::StatusOr<std::vector<DType>> outputs = node.op->signature.OutputDTypes(inputs, of_file);
  if (node.op->role != Role::kOrdinary || !outputs.ok() || !node.op->signature.Bind(inputs, node.attrs).ok())
    return false;
  for (const DType dtype : *outputs) node.outputs.push_back(Type::Any(dtype));
  return true;
}

// The part of a node's outputs that a function body calls `name`.
std::optional<Signature::Range> FindGroup(absl::Span<const OutputGroup> groups, std::string_view name) {
  int start = 0;
  for (const OutputGroup& group : groups) {
    if (group.name == name) return Signature::Range{start, group.count};
    start += group.count;
  }
  return std::nullopt;
}

}  // namespace

NodeImporter::NodeImporter(const NodeDefs& nodes, const Wiring& wiring, FunctionLibrary& library, GraphBuilder& graph)
    : nodes_(nodes), wiring_(wiring), library_(library), graph_(graph), imported_(nodes.size()) {}

absl::Status NodeImporter::AddArgument(const std::string& name, absl::Span<const DType> dtypes) {
  const auto [entry, is_new] = arguments_.try_emplace(name);
  if (!is_new) return InvalidArgument("two arguments are called ", Quoted(name));
  for (DType dtype : dtypes) {
    // Nodes keep their names, so the argument gives way.
    std::string own = graph_.UniqueName(IsReadableNodeName(name) ? name : "arg");
    while (wiring_.Contains(own)) own = graph_.UniqueName(Text(own, "_arg"));
    entry->second.push_back(graph_.AddArgument(Type::Any(dtype), own));
  }
  return absl::OkStatus();
}

bool NodeImporter::IsUnknown(const proto::NodeDef& def) const {
  return !library_.ops().Find(def.op()) && !library_.Find(def.op());
}

absl::Status NodeImporter::NoteUse(const InputName& input, DType dtype) {
  const int producer = wiring_.Producer(input);
  if (producer == Wiring::kNotANode || !IsUnknown(nodes_[producer])) return absl::OkStatus();
  const int index = std::max(input.index, 0);
  if (index >= kMaxUnknownOutputs) return InvalidArgument(Describe(nodes_[producer]), " has no output ", index);
  std::vector<UsedOutputs>& used = used_outputs_[producer];
  auto group = std::ranges::find(used, input.output, &UsedOutputs::name);
  if (group == used.end()) group = used.insert(group, {input.output});
  if (index >= std::ssize(group->dtypes)) group->dtypes.resize(index + 1, kNoDType);
  if (group->dtypes[index] == kNoDType) group->dtypes[index] = dtype;
  return absl::OkStatus();
}

absl::Status NodeImporter::NoteUses(int position) {
  const std::vector<InputName>& inputs = wiring_.inputs(position);
  const int count = static_cast<int>(std::ranges::count(inputs, false, &InputName::is_control));
  int index = 0;
  for (const InputName& input : inputs) {
    if (input.is_control) continue;
    LG_RETURN_IF_ERROR(NoteUse(input, DeclaredInputDType(nodes_[position], index++, count, library_)));
  }
  return absl::OkStatus();
}

absl::Status NodeImporter::AddNodes() {
  LG_ASSIGN_OR_RETURN(const std::vector<int> order, wiring_.Sort());
  if (std::ranges::any_of(nodes_, [&](const proto::NodeDef& def) { return IsUnknown(def); })) {
    for (int position : order) LG_RETURN_IF_ERROR(NoteUses(position));
  }
  for (int position : order) {
    LG_ASSIGN_OR_RETURN(imported_[position], AddNode(position));
  }
  return absl::OkStatus();
}

absl::Status NodeImporter::Resolve(const InputName& input, Ports& ports) const {
  const int producer = wiring_.Producer(input);
  if (producer == Wiring::kNotANode) {
    const auto found = input.output.empty() ? arguments_.find(input.node) : arguments_.end();
    if (found == arguments_.end() || input.index >= std::ssize(found->second)) {
      return InvalidArgument("there is no ", wiring_.Contains(input.node) ? "argument" : "node", " called ",
                             Quoted(input.node));
    }
    if (input.index == InputName::kNoIndex) {
      ports.insert(ports.end(), found->second.begin(), found->second.end());
    } else {
      ports.push_back(found->second[input.index]);
    }
    return absl::OkStatus();
  }
  const NodeId id = imported_[producer].id;
  const Node& source = graph_.node(id);
  const std::optional<Signature::Range> range = input.output.empty()
                                                    ? Signature::Range{0, static_cast<int>(source.outputs.size())}
                                                    : FindGroup(imported_[producer].groups, input.output);
  if (!range) return InvalidArgument(source.Describe(), " has no output called ", Quoted(input.output));
  if (!input.output.empty() && input.index == InputName::kNoIndex) {
    for (int i = 0; i < range->count; ++i) ports.push_back({id, range->start + i});
    return absl::OkStatus();
  }
  const int index = std::max(input.index, 0);
  if (index >= range->count) return InvalidArgument(source.Describe(), " has no output ", index);
  ports.push_back({id, range->start + index});
  return absl::OkStatus();
}

absl::Status NodeImporter::BindGradients() {
  std::vector<int> read_outputs(graph_.size());
  const auto note = [&](Port port) { read_outputs[port.node] = std::max(read_outputs[port.node], port.index + 1); };
  for (NodeId id = 0; id < graph_.size(); ++id) std::ranges::for_each(graph_.node(id).inputs, note);
  std::ranges::for_each(graph_.results(), note);
  for (const Imported& imported : imported_) {
    const auto* name = graph_.node(imported.id).attrs.FindAs<std::string>(kGradientOpTypeAttr);
    if (const std::optional<RegisteredRule> rule = name ? library_.ImportRule(*name) : std::nullopt) {
      LG_RETURN_IF_ERROR(BindRegisteredRule(graph_, imported.id, *rule, read_outputs[imported.id], library_.ops()));
    }
  }
  return absl::OkStatus();
}

absl::Status NodeImporter::Connect(int position, Node& node) const {
  const std::vector<InputName>& inputs = wiring_.inputs(position);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const InputName& input = inputs[i];
    if (const int producer = wiring_.Producer(input); input.is_control && producer != Wiring::kNotANode) {
      node.control_inputs.push_back(imported_[producer].id);
      continue;
    }
    Ports awaited;
    if (absl::Status status = Resolve(input, input.is_control ? awaited : node.inputs); !status.ok()) {
      return WithContext(status, Text(Describe(nodes_[position]), ": input ", Quoted(nodes_[position].input(i))));
    }
    for (Port argument : awaited) node.control_inputs.push_back(argument.node);
  }
  return absl::OkStatus();
}

absl::StatusOr<NodeImporter::Imported> NodeImporter::AddNode(int position) {
  const std::optional<proto::NodeDef> plain = WithPlainOp(nodes_[position]);
  const proto::NodeDef& def = plain ? *plain : nodes_[position];
  Node node{.name = def.name(), .location = FindSourceLine(library_.debug_info(), def, graph_.name())};
  LG_RETURN_IF_ERROR(Connect(position, node));
  if (const proto::AttrValue* why = FindAttr(def, kUnavailableAttr))
    return AddForeign(def, Printable(why->s()), {}, {}, std::move(node));
  if (const OpDef* op = library_.ops().Find(def.op())) {
    LG_ASSIGN_OR_RETURN(Imported imported, AddKnown(def, *op, std::move(node)));
    // Add calls its result z.
    if (plain && Is(*op, "StringJoin")) imported.groups = {{"z", 1}};
    return imported;
  }
  if (const proto::AttrValue* is_pure = FindAttr(def, std::string(kHostFunctionAttr)))
    return AddKnown(def, HostOp(is_pure->b()), std::move(node));
  if (def.op() == "For") return AddFor(def, std::move(node));
  return library_.Find(def.op()) ? AddCall(def, std::move(node)) : AddUnknown(position, std::move(node));
}

absl::StatusOr<NodeImporter::Imported> NodeImporter::AddKnown(const proto::NodeDef& def, const OpDef& op, Node node) {
  const DTypes inputs = DTypesOf(graph_.types(node.inputs));
  const absl::StatusOr<Attrs> attrs = ImportAttrs(def, op, inputs, graph_, library_);
  if (!attrs.ok()) return WithContext(attrs.status(), Describe(def));
  std::optional<std::string> reason = UnsupportedDTypes(op, inputs, *attrs);
  if (!reason) {
    Node known = node;
    known.op = &op;
    known.attrs = *attrs;
    const Attrs of_outputs = TakeOutputAttrs(op.signature, known.attrs);
    absl::StatusOr<NodeId> id = graph_.Add(known);
    if (absl::IsInvalidArgument(id.status()) && HasOnlyBadShapes(known, inputs, *attrs))
      id = graph_.AddOrDefer(std::move(known));
    if (id.ok()) {
      const Node& added = graph_.node(*id);
      LG_RETURN_IF_ERROR(CheckOutputAttrs(added, of_outputs));
      return Imported{*id, OutputGroups(op.signature, static_cast<int>(added.outputs.size()))};
    }
    if (!absl::IsUnimplemented(id.status())) return id.status();
    // The message starts by describing the node, as the failing run's will.
    const std::string message(id.status().message());
    reason = message.substr(message.find(": ") + 2);
  }
  const absl::StatusOr<std::vector<DType>> outputs = op.signature.OutputDTypes(inputs, *attrs);
  if (!outputs.ok()) return WithContext(outputs.status(), Describe(def));
  return AddForeign(def, *std::move(reason), *outputs, OutputGroups(op.signature, static_cast<int>(outputs->size())),
                    std::move(node));
}

absl::StatusOr<NodeImporter::Imported> NodeImporter::AddFor(const proto::NodeDef& def, Node node) {
  constexpr size_t kBounds = 3;
  const proto::AttrValue* body = FindAttr(def, "body");
  if (body == nullptr || node.inputs.size() < kBounds)
    return InvalidArgument(Describe(def), ": it needs a body, a start, a limit and a delta");
  const DTypes inputs = DTypesOf(graph_.types(node.inputs));
  const auto callee =
      library_.Import(body->func().name(), body->func().attr(), absl::MakeConstSpan(inputs).subspan(kBounds - 1));
  const absl::StatusOr<Function> loop = callee.ok() ? ForLoopOver(callee->function) : callee.status();
  if (!loop.ok()) return WithContext(loop.status(), Describe(def));
  node.op = &OpNamed("StatefulPartitionedCall");
  node.attrs.Set("f", *loop);
  LG_ASSIGN_OR_RETURN(const NodeId id, graph_.Add(std::move(node)));
  return Imported{id, {{"output", static_cast<int>(inputs.size() - kBounds)}}};
}

absl::StatusOr<NodeImporter::Imported> NodeImporter::AddCall(const proto::NodeDef& def, Node node) {
  node.op = library_.ops().Find("StatefulPartitionedCall");
  if (node.op == nullptr) return Unimplemented(Describe(def), ": the table of ops has no calls");
  const absl::StatusOr<FunctionLibrary::Instance> callee =
      library_.Import(def.op(), def.attr(), DTypesOf(graph_.types(node.inputs)));
  if (!callee.ok()) return WithContext(callee.status(), Describe(def));
  node.attrs.Set("f", callee->function);
  ImportGradientName(def, node.attrs);
  LG_ASSIGN_OR_RETURN(const NodeId id, graph_.Add(std::move(node)));
  return Imported{id, callee->results};
}

absl::StatusOr<NodeImporter::Imported> NodeImporter::AddUnknown(int position, Node node) {
  std::vector<DType> outputs;
  std::vector<OutputGroup> groups;
  for (const UsedOutputs& used : used_outputs_[position]) {
    outputs.insert(outputs.end(), used.dtypes.begin(), used.dtypes.end());
    groups.push_back({std::string(used.name.empty() ? "output" : used.name), static_cast<int>(used.dtypes.size())});
  }
  return AddForeign(nodes_[position], "loopgrad does not have this op", outputs, std::move(groups), std::move(node));
}

absl::StatusOr<NodeImporter::Imported> NodeImporter::AddForeign(const proto::NodeDef& def, std::string reason,
                                                                absl::Span<const DType> outputs,
                                                                std::vector<OutputGroup> groups, Node node) {
  MakeForeign(def, std::move(reason), outputs, groups, node);
  library_.KeepFunctionsOf(def);
  LG_ASSIGN_OR_RETURN(const NodeId id, graph_.Add(std::move(node)));
  return Imported{id, std::move(groups)};
}

}  // namespace loopgrad::internal
