// Giving a model's variables their values from its checkpoint.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/export_names.h"
#include "loopgrad/formats/models/steps.h"
#include "loopgrad/formats/wiring.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad::internal {
namespace {

// A restore function is called from the top level, and may call one for each device.
constexpr int kMaxCallDepth = 2;

// The nodes of the top level or of a function, and for each argument the top level's node that it stands for.
class RestoreScope {
 public:
  RestoreScope(const NodeDefs& nodes, std::map<std::string, std::string> arguments)
      : nodes_(nodes), arguments_(std::move(arguments)) {
    for (const proto::NodeDef& node : nodes) by_name_.emplace(node.name(), &node);
  }

  void FindKeys(const std::map<std::string, const proto::FunctionDef*>& functions, int depth,
                CheckpointKeys& keys) const {
    for (const proto::NodeDef& node : nodes_) {
      if (node.op() == "AssignVariableOp" && node.input_size() >= 2) {
        if (const std::optional<std::string> key = KeyBehind(node.input(1)))
          keys.emplace(AtTopLevel(node.input(0)), *key);
      }
      const proto::AttrValue* callee = FindAttr(node, "f");
      const auto function = callee ? functions.find(callee->func().name()) : functions.end();
      if (function == functions.end() || depth == kMaxCallDepth || !TakesFileName(*function->second)) continue;
      std::map<std::string, std::string> arguments;
      const auto& declared = function->second->signature().input_arg();
      for (int i = 0; i < std::min(declared.size(), node.input_size()); ++i)
        arguments[declared[i].name()] = AtTopLevel(node.input(i));
      RestoreScope(function->second->node_def(), std::move(arguments)).FindKeys(functions, depth + 1, keys);
    }
  }

 private:
  static bool TakesFileName(const proto::FunctionDef& function) {
    return !function.signature().input_arg().empty() && function.signature().input_arg(0).type() == proto::DT_STRING;
  }

  std::string AtTopLevel(const std::string& input) const {
    const auto found = arguments_.find(input);
    return found != arguments_.end() ? found->second : input.substr(0, input.find(':'));
  }

  // The node behind any Identities, and the number of its output. Null if there is none.
  std::pair<const proto::NodeDef*, int> SourceOf(std::string_view tensor) const {
    constexpr int kMaxIdentities = 8;
    for (int i = 0; i < kMaxIdentities; ++i) {
      const std::optional<InputName> input = InputName::Parse(tensor);
      const auto found = input ? by_name_.find(input->node) : by_name_.end();
      if (found == by_name_.end()) break;
      if (found->second->op() != "Identity" || found->second->input().empty())
        return {found->second, std::max(input->index, 0)};
      tensor = found->second->input(0);
    }
    return {nullptr, 0};
  }

  std::optional<std::string> KeyBehind(const std::string& tensor) const {
    const auto [restore, index] = SourceOf(tensor);
    if (restore == nullptr || restore->op() != "RestoreV2" || restore->input_size() < 2) return std::nullopt;
    const proto::NodeDef* names = SourceOf(restore->input(1)).first;
    const proto::AttrValue* value = names ? FindAttr(*names, "value") : nullptr;
    if (value == nullptr || index >= value->tensor().string_val_size()) return std::nullopt;
    return value->tensor().string_val(index);
  }

  const NodeDefs& nodes_;
  std::map<std::string, std::string> arguments_;
  absl::flat_hash_map<std::string_view, const proto::NodeDef*> by_name_;
};

absl::Status CheckFits(const proto::TensorProto& value, DType dtype, const proto::AttrValue* shape) {
  LG_ASSIGN_OR_RETURN(const Shape declared, shape ? FromProto(shape->shape()) : Shape::UnknownRank());
  const Type variable = Type::OfShape(dtype, declared);
  const Type saved = Type::OfShape(FromProto(value.dtype()), *FromProto(value.tensor_shape()));
  return Merge(variable, saved) ? absl::OkStatus()
                                : InvalidArgument("it is ", variable, ", but the checkpoint has ", saved);
}

}  // namespace

CheckpointKeys FindCheckpointKeys(const proto::GraphDef& graph) {
  std::map<std::string, const proto::FunctionDef*> functions;
  for (const proto::FunctionDef& function : graph.library().function())
    functions[function.signature().name()] = &function;
  CheckpointKeys keys;
  RestoreScope(graph.node(), {}).FindKeys(functions, 0, keys);
  return keys;
}

absl::Status AddSavedValues(const CheckpointKeys& keys, const Checkpoint& checkpoint, proto::GraphDef& graph) {
  NamePool names;
  for (const proto::NodeDef& node : graph.node()) names.Claim(node.name());
  const auto add = [&](const std::string& name, const char* op) -> proto::NodeDef& {
    proto::NodeDef& node = *graph.add_node();
    node.set_name(names.Claim(name));
    node.set_op(op);
    return node;
  };
  std::vector<std::string> assignments;
  for (int position = 0, count = graph.node_size(); position < count; ++position) {
    const proto::NodeDef& handle = graph.node(position);
    const auto key = keys.find(handle.name());
    const proto::AttrValue* dtype = FindAttr(handle, "dtype");
    // A variable of another dtype fails only the runs that use it.
    if (key == keys.end() || handle.op() != "VarHandleOp" || dtype == nullptr || !IsDense(FromProto(dtype->type())))
      continue;
    absl::StatusOr<proto::TensorProto> value = checkpoint.Read(key->second);
    const absl::Status status =
        value.ok() ? CheckFits(*value, FromProto(dtype->type()), FindAttr(handle, "shape")) : value.status();
    LG_RETURN_IF_ERROR(WithContext(status, Text("the variable ", Quoted(handle.name()))));
    proto::NodeDef& constant = add(handle.name() + "/saved_value", "Const");
    (*constant.mutable_attr())["dtype"] = *dtype;
    *(*constant.mutable_attr())["value"].mutable_tensor() = *std::move(value);
    proto::NodeDef& assignment = add(handle.name() + "/restore", "AssignVariableOp");
    assignment.add_input(handle.name());
    assignment.add_input(constant.name());
    (*assignment.mutable_attr())["dtype"] = *dtype;
    (*assignment.mutable_attr())[std::string(kSavedValueAttr)].set_b(true);
    assignments.push_back("^" + assignment.name());
  }
  if (!assignments.empty())
    add("restore_variables", "NoOp").mutable_input()->Add(assignments.begin(), assignments.end());
  return absl::OkStatus();
}

}  // namespace loopgrad::internal
