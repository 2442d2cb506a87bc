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
  std::string scope;  // The function that has the node; empty at the top level.
};

std::multimap<std::string, Caller> CallersIn(proto::GraphDef& graph) {
  std::multimap<std::string, Caller> callers;
  const auto note = [&](NodeDefs& nodes, const std::string& scope) {
    for (proto::NodeDef& node : nodes) {
      std::vector<std::string> callees;
      AppendFunctionNames(node, callees);
      for (const std::string& callee : callees) callers.insert({callee, {&node, scope}});
    }
  };
  note(*graph.mutable_node(), "");
  for (proto::FunctionDef& function : *graph.mutable_library()->mutable_function())
    note(*function.mutable_node_def(), function.signature().name());
  return callers;
}

void AddInput(proto::NodeDef& node, const std::string& handle) {
  auto& inputs = *node.mutable_input();
  inputs.Add(std::string(handle));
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
      AddInput(*node, scope.empty() ? handle : argument);
      if (!scope.empty()) pending.push_back(scope);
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
