#include "loopgrad/transforms/raise_v1/outliner.h"

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::raise_v1 {

int Outliner::AddArgument(const Edge& outer, const std::string& name, proto::DataType dtype) {
  arguments_.push_back({outer, graph_.NewName(ToArgumentName(name)), dtype});
  return static_cast<int>(arguments_.size()) - 1;
}

void Outliner::AddVariable(int inner, const Edge& initial, proto::DataType dtype) {
  variables_[inner] = AddArgument(initial, graph_[inner].def.name(), dtype);
}

void Outliner::Await(const std::vector<int>& nodes) {
  for (int id : nodes) {
    if (!graph_[id].is_pivot) awaited_.insert(id);
  }
}

absl::StatusOr<std::string> Outliner::Use(const Edge& edge, const FlowNode& consumer, Body& body) {
  const FlowNode& producer = graph_[edge.node];
  if (const auto variable = variables_.find(edge.node); variable != variables_.end()) {
    if (edge.port != 0) return CannotRaise(consumer, "it reads the value_index of a loop's Merge");
    return arguments_[variable->second].name;
  }
  if (scopes_.Of(graph_, edge) == body.scope) {
    body.Reach(edge.node);
    if (producer.kind != Kind::kSwitch) return graph_.TensorName(edge, /*in_function=*/true);
    if (edge.port == 0 && !scopes_.switches.contains(edge.node)) {
      return CannotRaise(consumer, "it feeds a loop from the side of a Switch that leaves it");
    }
    return producer.def.name() + ":output:0";
  }
  if (!captures_.contains(edge)) {
    proto::DataType dtype = consumer.dtype();
    if (consumer.kind != Kind::kSwitch && consumer.kind != Kind::kEnter) {
      LG_ASSIGN_OR_RETURN(dtype, graph_.DTypeOf(edge));
    }
    captures_[edge] = AddArgument(edge, producer.def.name(), dtype);
  }
  return arguments_[captures_[edge]].name;
}

absl::StatusOr<proto::NodeDef> Outliner::Copy(int id, Body& body) {
  FlowNode copy = graph_[id];
  // Inside a body, all that is left of the ops of control flow is to hand a value on.
  if (copy.kind != Kind::kOther && copy.kind != Kind::kIdentity) copy.BecomeIdentity(copy.inputs[0]);
  for (const Edge& input : copy.inputs) {
    LG_ASSIGN_OR_RETURN(*copy.def.add_input(), Use(input, graph_[id], body));
  }
  for (int before : copy.controls) {
    if (graph_[before].is_pivot) continue;
    if (graph_[before].scope == body.scope) {
      body.Reach(before);
      copy.def.add_input("^" + graph_[before].def.name());
    } else {
      awaited_.insert(before);
    }
  }
  return std::move(copy.def);
}

absl::StatusOr<proto::FunctionDef> Outliner::Outline(int scope, const std::vector<Edge>& results,
                                                     const std::vector<proto::DataType>& dtypes) {
  proto::FunctionDef function;
  Body body{scope};
  for (size_t i = 0; i < results.size(); ++i) {
    LG_ASSIGN_OR_RETURN(const std::string value, Use(results[i], graph_[results[i].node], body));
    AddResult(value, dtypes[i], function);
  }
  std::map<int, proto::NodeDef> copies;  // In the file's order.
  while (!body.pending.empty()) {
    const int id = body.pending.back();
    body.pending.pop_back();
    LG_ASSIGN_OR_RETURN(copies[id], Copy(id, body));
  }
  for (auto& [id, copy] : copies) *function.add_node_def() = std::move(copy);
  return function;
}

void Outliner::AddResult(const std::string& value, proto::DataType dtype, proto::FunctionDef& function) {
  proto::OpDef::ArgDef& result = *function.mutable_signature()->add_output_arg();
  result.set_name(graph_.NewName("result"));
  result.set_type(dtype);
  (*function.mutable_ret())[result.name()] = value;
}

void Outliner::Finish(const std::string& name, proto::FunctionDef function, proto::NameAttrList& reference) const {
  for (const Argument& argument : arguments_) {
    proto::OpDef::ArgDef& declared = *function.mutable_signature()->add_input_arg();
    declared.set_name(argument.name);
    declared.set_type(argument.dtype);
  }
  reference.set_name(graph_.file().AddFunction(name, std::move(function)));
}

std::string NameScopeOf(const FlowNode& node, const std::string& fallback) {
  const std::string& name = node.def.name();
  size_t slash = name.rfind('/');
  // When TensorFlow lowers a While or an If, it numbers the nodes: "while/LoopCond/_12".
  if (slash != std::string::npos && name[slash + 1] == '_') slash = name.rfind('/', slash - 1);
  return slash == std::string::npos ? fallback : name.substr(0, slash);
}

}  // namespace loopgrad::internal::raise_v1
