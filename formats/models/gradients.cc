// A model's custom gradients. Its object graph says of them what a GraphDef cannot.

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/models/steps.h"
#include "loopgrad/formats/registered_gradient.h"
#include "loopgrad/graph/context.h"

namespace loopgrad::internal {
namespace {

// Makes the rule take the value of the variable that is its `argument`, if it does nothing but read that.
bool TakeValueForHandle(proto::FunctionDef& rule, proto::OpDef::ArgDef& argument, proto::DataType dtype) {
  std::set<std::string> reads;
  for (const proto::NodeDef& node : rule.node_def()) {
    if (std::ranges::count(node.input(), argument.name()) == 0) continue;
    if (node.op() != "ReadVariableOp") return false;
    reads.insert(node.name() + ":value:0");
  }
  const auto redirect = [&](std::string& input) {
    if (reads.contains(input)) input = argument.name();
  };
  for (proto::NodeDef& node : *rule.mutable_node_def()) {
    if (reads.contains(node.name() + ":value:0")) {
      node.set_op("NoOp");
      node.clear_input();
      node.clear_attr();
    }
    std::ranges::for_each(*node.mutable_input(), redirect);
  }
  for (auto& [result, value] : *rule.mutable_ret()) redirect(value);
  argument.set_type(dtype);
  argument.clear_handle_data();
  return true;
}

class RuleDescriber {
 public:
  RuleDescriber(proto::MetaGraphDef& model, const CheckpointKeys& keys)
      : model_(model), objects_(model.object_graph_def()) {
    for (const proto::NodeDef& node : model.graph_def().node()) {
      const int id = node.op() == "VarHandleOp" && keys.contains(node.name()) ? ObjectFor(keys.at(node.name())) : -1;
      if (id >= 0) handles_[id] = node.name();
    }
    for (proto::FunctionDef& function : *model.mutable_graph_def()->mutable_library()->mutable_function()) {
      functions_[function.signature().name()] = &function;
      for (const proto::NodeDef& node : function.node_def()) {
        if (const proto::AttrValue* rule = FindAttr(node, std::string(kGradientOpTypeAttr)))
          users_.emplace(rule->s(), &function);
      }
    }
  }

  void Describe(const proto::RegisteredGradient& registered) {
    const auto rule = functions_.find(registered.gradient_func());
    const auto saved = objects_.concrete_functions().find(registered.gradient_func());
    if (rule == functions_.end() || saved == objects_.concrete_functions().end()) return;
    proto::FunctionDef& function = *rule->second;
    const proto::SavedConcreteFunction described = saved->second;  // PassVariable may move it.
    const auto& bound = described.bound_inputs();
    auto& arguments = *function.mutable_signature()->mutable_input_arg();
    proto::FunctionDef* owner = OwnerOf(registered.registered_op_type(), bound);
    if (owner == nullptr || bound.size() > arguments.size()) return;
    proto::AttrValue captures;
    for (int i = 0; i < bound.size(); ++i) {
      const proto::SavedObject& object = ObjectAt(bound[i]);
      if (handles_.contains(bound[i]) && ArgumentBoundTo(model_, bound[i], *owner).empty())
        PassVariable(model_, owner->signature().name(), bound[i], handles_.at(bound[i]));
      const std::string name =
          object.has_captured_tensor() ? object.captured_tensor().name() : ArgumentBoundTo(model_, bound[i], *owner);
      if (name.empty()) return;
      if (object.has_variable() &&
          !TakeValueForHandle(function, arguments[arguments.size() - bound.size() + i], object.variable().dtype()))
        return;
      captures.mutable_list()->add_s(name);
    }
    const bool reads_variable = std::ranges::any_of(bound, [&](int id) { return ObjectAt(id).has_variable(); });
    for (proto::NodeDef& node : *owner->mutable_node_def()) {
      const proto::AttrValue* used = FindAttr(node, std::string(kGradientOpTypeAttr));
      if (reads_variable && used && used->s() == registered.registered_op_type()) OrderAmongWrites(node, *owner);
    }
    auto& attrs = *function.mutable_attr();
    attrs[std::string(kRuleCapturesAttr)] = captures;
    attrs[std::string(kRuleOwnerAttr)].set_s(owner->signature().name());
    const proto::StructuredValue& results = described.output_signature();
    const auto& gradients = (results.has_list_value() ? results.list_value() : results.tuple_value()).values();
    for (int i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].has_none_value()) attrs[std::string(kRuleTargetsAttr)].mutable_list()->add_i(i);
    }
  }

 private:
  const proto::SavedObject& ObjectAt(int id) const {
    return id >= 0 && id < objects_.nodes_size() ? objects_.nodes(id) : proto::SavedObject::default_instance();
  }

  // A checkpoint's key is the way to its object from the root. -1 if it leads nowhere.
  int ObjectFor(absl::string_view key) const {
    int id = 0;
    for (const absl::string_view step : absl::StrSplit(key.substr(0, key.find("/.ATTRIBUTES/")), '/')) {
      const auto& children = ObjectAt(id).children();
      const auto child = std::ranges::find(children, absl::StrReplaceAll(step, {{"..", "."}, {".S", "/"}}),
                                           &proto::SavedObject::Child::local_name);
      id = child == children.end() ? -1 : child->node_id();
    }
    return id;
  }

  // The function whose tensors the rule captures, or else the first that uses the rule.
  proto::FunctionDef* OwnerOf(const std::string& rule, const google::protobuf::RepeatedField<int32_t>& bound) const {
    std::set<std::string> owners;
    for (const int id : bound) {
      if (ObjectAt(id).has_captured_tensor()) owners.insert(ObjectAt(id).captured_tensor().concrete_function());
    }
    if (owners.empty()) return users_.contains(rule) ? users_.at(rule) : nullptr;
    return owners.size() == 1 && functions_.contains(*owners.begin()) ? functions_.at(*owners.begin()) : nullptr;
  }

  proto::MetaGraphDef& model_;
  const proto::SavedObjectGraph& objects_;
  std::map<std::string, proto::FunctionDef*> functions_;
  std::map<std::string, proto::FunctionDef*> users_;
  std::map<int, std::string> handles_;  // The nodes of variables, by their objects.
};

}  // namespace

void DescribeRegisteredGradients(proto::MetaGraphDef& model, const CheckpointKeys& keys) {
  RuleDescriber describer(model, keys);
  for (const proto::RegisteredGradient& registered : model.graph_def().library().registered_gradients())
    describer.Describe(registered);
}

}  // namespace loopgrad::internal
