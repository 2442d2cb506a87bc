// Calling the tensors of a model what its users call them.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/export_names.h"
#include "loopgrad/formats/models/steps.h"
#include "loopgrad/formats/wiring.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/spelling.h"

namespace loopgrad::internal {
namespace {

using Renaming = std::map<std::string, std::string>;

// In the order of their keys, as a map of Protocol Buffers has none.
absl::StatusOr<std::map<std::string, const proto::TensorInfo*>> Sorted(
    const google::protobuf::Map<std::string, proto::TensorInfo>& tensors) {
  std::map<std::string, const proto::TensorInfo*> sorted;
  for (const auto& [key, tensor] : tensors) {
    if (tensor.name().empty())
      return Unimplemented("the signature's ", Quoted(key), " is a sparse or a ragged tensor, which is not supported");
    sorted[key] = &tensor;
  }
  return sorted;
}

std::string NodeOf(const std::string& tensor) {
  return tensor.substr(0, tensor.find(':')).substr(tensor.starts_with('^') ? 1 : 0);
}

template <typename Message, typename Predicate>
void EraseIf(google::protobuf::RepeatedPtrField<Message>& entries, Predicate is_unwanted) {
  // NOLINTNEXTLINE(modernize-use-ranges): these iterators are not those of a range.
  entries.erase(std::remove_if(entries.begin(), entries.end(), is_unwanted), entries.end());
}

void KeepNodesFor(std::vector<std::string> pending, NodeDefs& nodes) {
  std::map<std::string, const proto::NodeDef*> unvisited;
  for (const proto::NodeDef& node : nodes) unvisited[node.name()] = &node;
  while (!pending.empty()) {
    const auto node = unvisited.extract(NodeOf(pending.back()));
    pending.pop_back();
    if (node) pending.insert(pending.end(), node.mapped()->input().begin(), node.mapped()->input().end());
  }
  EraseIf(nodes, [&](const auto& node) { return unvisited.contains(node.name()); });
}

// Keeps the functions that the nodes use, with their gradients.
void KeepUsedFunctions(proto::GraphDef& graph) {
  proto::FunctionDefLibrary& library = *graph.mutable_library();
  std::map<std::string, const proto::FunctionDef*> unused;
  for (const proto::FunctionDef& function : library.function()) unused[function.signature().name()] = &function;
  std::multimap<std::string, std::string> gradients;
  for (const auto& gradient : library.gradient()) gradients.emplace(gradient.function_name(), gradient.gradient_func());
  for (const auto& gradient : library.registered_gradients())
    gradients.emplace(gradient.registered_op_type(), gradient.gradient_func());
  std::vector<std::string> pending;
  const auto visit = [&](const NodeDefs& nodes) {
    for (const proto::NodeDef& node : nodes) {
      AppendFunctionNames(node, pending);
      if (const proto::AttrValue* rule = FindAttr(node, std::string(kGradientOpTypeAttr))) pending.push_back(rule->s());
    }
  };
  visit(graph.node());
  while (!pending.empty()) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    while (const auto gradient = gradients.extract(name)) pending.push_back(gradient.mapped());
    if (const auto function = unused.extract(name)) visit(function.mapped()->node_def());
  }
  const auto drop = [&](auto& entries, auto function_of) {
    EraseIf(entries, [&](const auto& entry) { return unused.contains(function_of(entry)); });
  };
  drop(*library.mutable_function(), [](const auto& function) { return function.signature().name(); });
  drop(*library.mutable_gradient(), [](const auto& gradient) { return gradient.gradient_func(); });
  drop(*library.mutable_registered_gradients(), [](const auto& gradient) { return gradient.gradient_func(); });
}

// Keras stores each variable twice, so that the node which a call uses has a number after the name that Python knew.
std::vector<std::pair<std::string, std::string>> VariableNames(const proto::MetaGraphDef& model) {
  const proto::SavedObjectGraph& objects = model.object_graph_def();
  std::vector<std::pair<std::string, std::string>> names;
  for (const proto::NodeDef& call : model.graph_def().node()) {
    const proto::AttrValue* callee = FindAttr(call, "f");
    const auto function = objects.concrete_functions().find(callee ? callee->func().name() : "");
    if (function == objects.concrete_functions().end()) continue;
    const auto& bound = function->second.bound_inputs();
    const auto data_count =
        std::ranges::count_if(call.input(), [](const std::string& input) { return !input.starts_with('^'); });
    for (int i = 0; i < bound.size() && bound.size() <= data_count; ++i) {
      if (bound[i] < 0 || bound[i] >= objects.nodes_size() || objects.nodes(bound[i]).variable().name().empty())
        continue;
      names.emplace_back(NodeOf(call.input(static_cast<int>(data_count) - bound.size() + i)),
                         objects.nodes(bound[i]).variable().name());
    }
  }
  return names;
}

std::string Renamed(const std::string& tensor, const Renaming& renaming) {
  const std::string node = NodeOf(tensor);
  const auto found = renaming.find(node);
  return found == renaming.end()
             ? tensor
             : std::string(tensor).replace(tensor.starts_with('^') ? 1 : 0, node.size(), found->second);
}

}  // namespace

absl::StatusOr<const proto::SignatureDef*> FindSignature(const proto::MetaGraphDef& model, std::string_view name) {
  std::vector<std::string> names;
  for (const auto& [key, signature] : model.signature_def()) {
    if (!key.starts_with("__")) names.push_back(key);
  }
  std::ranges::sort(names);
  if (name.empty() && names.empty()) {
    if (!model.has_object_graph_def()) return nullptr;
    return InvalidArgument(
        "it has no signature; save it with tf.saved_model.save(..., signatures=...), or with Keras's export");
  }
  const std::string chosen = !name.empty() ? std::string(name) : (names.size() == 1 ? names[0] : "serving_default");
  if (std::ranges::count(names, chosen) > 0) return &model.signature_def().at(chosen);
  return absl::NotFoundError(Text(
      name.empty() ? "it has no default signature, so choose one" : Text("it has no signature called ", Quoted(name)),
      Suggestions(name, names)));
}

absl::Status ApplySignature(const proto::SignatureDef& signature, proto::MetaGraphDef& model, CheckpointKeys& keys) {
  proto::GraphDef& graph = *model.mutable_graph_def();
  LG_ASSIGN_OR_RETURN(const auto inputs, Sorted(signature.inputs()));
  LG_ASSIGN_OR_RETURN(const auto outputs, Sorted(signature.outputs()));
  if (model.has_object_graph_def()) {
    std::vector<std::string> ends;
    for (const auto* side : {&inputs, &outputs}) {
      for (const auto& [key, tensor] : *side) ends.push_back(tensor->name());
    }
    KeepNodesFor(std::move(ends), *graph.mutable_node());
    KeepUsedFunctions(graph);
  }

  // Keys choose their names first, then variables, and then the other nodes.
  NamePool names;
  Renaming renaming;
  const auto rename = [&](const std::string& node, const std::string& wish) {
    if (!renaming.contains(node)) renaming[node] = names.Claim(IsReadableNodeName(wish) ? wish : ToNodeName(wish));
  };
  for (const auto& [key, tensor] : inputs) {
    const std::optional<InputName> input = InputName::Parse(tensor->name());
    if (!input || input->index > 0)
      return Unimplemented("the signature's input ", Quoted(key), " is not the first output of a node");
    rename(std::string(input->node), key);
  }
  NodeDefs results;
  for (const auto& [key, tensor] : outputs) {
    if (tensor->name() == key + ":0" && !renaming.contains(key)) {
      rename(key, key);
      continue;
    }
    proto::NodeDef& result = *results.Add();
    result.set_name(names.Claim(ToNodeName(inputs.contains(key) ? key + "_output" : key)));
    result.set_op("Identity");
    result.add_input(tensor->name());
    (*result.mutable_attr())["T"].set_type(tensor->dtype());
  }
  for (const auto& [node, name] : VariableNames(model)) rename(node, name);
  for (const proto::NodeDef& node : graph.node()) rename(node.name(), node.name());

  for (proto::NodeDef& node : *graph.mutable_node()) {
    node.set_name(renaming[node.name()]);
    if (node.op() == "VarHandleOp" && model.has_object_graph_def())
      (*node.mutable_attr())["shared_name"].set_s(node.name());
  }
  graph.mutable_node()->MergeFrom(results);
  for (proto::NodeDef& node : *graph.mutable_node()) {
    for (std::string& input : *node.mutable_input()) input = Renamed(input, renaming);
  }
  for (const auto& [node, key] : std::exchange(keys, {})) {
    if (renaming.contains(node)) keys[renaming[node]] = key;
  }
  return absl::OkStatus();
}

}  // namespace loopgrad::internal
