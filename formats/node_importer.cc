#include "loopgrad/formats/node_importer.h"

#include <algorithm>

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/debug_info.h"
#include "loopgrad/formats/node_attrs.h"
#include "loopgrad/formats/registered_gradient.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

// No unknown op is believed to have more outputs under one name.
constexpr int kMaxUnknownOutputs = 1 << 12;

// TensorFlow marks the feeds and fetches of a graph that it has prepared with _Arg and _Retval.
std::optional<proto::NodeDef> WithoutInternalOp(const proto::NodeDef& def) {
  if (def.op() != "_Arg" && def.op() != "_Retval") return std::nullopt;
  proto::NodeDef plain = def;
  plain.set_op(def.op() == "_Arg" ? "Placeholder" : "Identity");
  if (const proto::AttrValue* dtype = FindAttr(def, "T")) (*plain.mutable_attr())["dtype"] = *dtype;
  return plain;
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
  const std::optional<proto::NodeDef> plain = WithoutInternalOp(nodes_[position]);
  const proto::NodeDef& def = plain ? *plain : nodes_[position];
  Node node{.name = def.name(), .location = FindSourceLine(library_.debug_info(), def, graph_.name())};
  LG_RETURN_IF_ERROR(Connect(position, node));
  if (const OpDef* op = library_.ops().Find(def.op())) return AddKnown(def, *op, std::move(node));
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
    const absl::StatusOr<NodeId> id = graph_.Add(std::move(known));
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
