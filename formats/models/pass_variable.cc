// Taking a variable to a function that TensorFlow did not give it, as only a rule inside reads it.

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/models/steps.h"
#include "loopgrad/formats/wiring.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

struct Caller {
  proto::NodeDef* node;
  proto::FunctionDef* scope;  // Null at the top level.
};

std::multimap<std::string, Caller> CallersIn(proto::GraphDef& graph) {
  std::multimap<std::string, Caller> callers;
  const auto note = [&](NodeDefs& nodes, proto::FunctionDef* scope) {
    for (proto::NodeDef& node : nodes) {
      std::vector<std::string> callees;
      AppendFunctionNames(node, callees);
      for (const std::string& callee : callees) callers.insert({callee, {&node, scope}});
    }
  };
  note(*graph.mutable_node(), nullptr);
  for (proto::FunctionDef& function : *graph.mutable_library()->mutable_function())
    note(*function.mutable_node_def(), &function);
  return callers;
}

void AddInput(proto::NodeDef& node, const std::string& handle) {
  auto& inputs = *node.mutable_input();
  inputs.Add(std::string(handle));
  // NOLINTNEXTLINE(modernize-use-ranges): these iterators are not those of a range.
  std::stable_partition(inputs.begin(), inputs.end(), [](const std::string& input) { return !input.starts_with('^'); });
  auto& attrs = *node.mutable_attr();
  const bool is_loop = attrs.contains("body");
  attrs[is_loop ? "T" : "Tin"].mutable_list()->add_type(proto::DT_RESOURCE);
  if (is_loop && attrs["output_shapes"].list().shape_size() > 0) attrs["output_shapes"].mutable_list()->add_shape();
}

void AddArgument(proto::FunctionDef& function, const std::string& name, bool is_returned) {
  proto::OpDef::ArgDef& argument = *function.mutable_signature()->add_input_arg();
  argument.set_name(name);
  argument.set_type(proto::DT_RESOURCE);
  if (!is_returned) return;
  proto::OpDef::ArgDef& result = *function.mutable_signature()->add_output_arg() = argument;
  result.set_name(name + "_next");
  (*function.mutable_ret())[result.name()] = name;
}

}  // namespace

std::string ArgumentBoundTo(const proto::MetaGraphDef& model, int id, const proto::FunctionDef& function) {
  const auto& described = model.object_graph_def().concrete_functions();
  const auto saved = described.find(function.signature().name());
  if (saved == described.end()) return "";
  const auto& bound = saved->second.bound_inputs();
  const auto from_end = static_cast<int>(bound.end() - std::ranges::find(bound, id));
  const int count = function.signature().input_arg_size();
  return from_end == 0 || from_end > count ? "" : function.signature().input_arg(count - from_end).name();
}

// TensorFlow lists a function's nodes in the order in which they were traced.
void OrderAmongWrites(proto::NodeDef& node, proto::FunctionDef& function) {
  std::set<std::string> handles;
  for (const proto::OpDef::ArgDef& argument : function.signature().input_arg()) {
    if (argument.type() == proto::DT_RESOURCE) handles.insert(argument.name());
  }
  bool is_later = false;
  for (proto::NodeDef& other : *function.mutable_node_def()) {
    is_later |= &other == &node;
    const bool takes_handle =
        std::ranges::any_of(other.input(), [&](const std::string& input) { return handles.contains(input); });
    if (&other == &node || !takes_handle || other.op() == "ReadVariableOp") continue;
    is_later ? other.add_input("^" + node.name()) : node.add_input("^" + other.name());
  }
}

void PassVariable(proto::MetaGraphDef& model, const std::string& function, int id, const std::string& handle) {
  const std::string argument = Text("variable_of_rule_", id);
  const std::multimap<std::string, Caller> callers = CallersIn(*model.mutable_graph_def());
  std::set<std::string> takers;
  std::set<std::string> loop_bodies;
  std::set<const proto::NodeDef*> passing;
  // The functions of one node have the same arguments.
  for (std::vector<std::string> pending = {function}; !pending.empty();) {
    const std::string taker = std::move(pending.back());
    pending.pop_back();
    if (!takers.insert(taker).second) continue;
    for (auto [entry, end] = callers.equal_range(taker); entry != end; ++entry) {
      const auto& [node, scope] = entry->second;
      if (!passing.insert(node).second) continue;
      const std::string known = scope ? ArgumentBoundTo(model, id, *scope) : handle;
      AddInput(*node, known.empty() ? argument : known);
      if (known.empty()) pending.push_back(scope->signature().name());
      if (scope) OrderAmongWrites(*node, *scope);
      if (const proto::AttrValue* body = FindAttr(*node, "body")) loop_bodies.insert(body->func().name());
      for (const auto& [name, value] : node->attr()) {
        if (value.has_func()) pending.push_back(value.func().name());
        for (const auto& branch : value.list().func()) pending.push_back(branch.name());
      }
    }
  }
  for (proto::FunctionDef& each : *model.mutable_graph_def()->mutable_library()->mutable_function()) {
    const std::string& name = each.signature().name();
    if (!takers.contains(name)) continue;
    AddArgument(each, argument, loop_bodies.contains(name));
    (*model.mutable_object_graph_def()->mutable_concrete_functions())[name].add_bound_inputs(id);
  }
}

}  // namespace loopgrad::internal
