#include "loopgrad/gradients/retype.h"

#include <optional>

#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// What stands for a node that has no bodies, and is impure or has an input of a new dtype; nothing if it cannot say.
using Rule = std::optional<Tensors> (*)(const Node& node, const Tensors& inputs);

std::vector<Type> ArgumentTypes(const FuncGraph& function) {
  std::vector<Type> types;
  for (NodeId id : function.arguments()) types.push_back(function.type({id, 0}));
  return types;
}

absl::StatusOr<std::shared_ptr<FuncGraph>> Retype(const FuncGraph& function, absl::Span<const Type> leading, Rule rule);

// Inference refuses the new node if its branches, or the two ends of a loop variable, no longer agree.
absl::StatusOr<Tensors> RetypeBodies(Node node, const Tensors& inputs, bool has_new_input, Rule rule) {
  std::vector<Type> operands;
  for (size_t i = FirstOperand(node); i < inputs.size(); ++i) operands.push_back(TypeOf(inputs[i]));
  const bool is_custom = HasCustomGradient(node);
  std::vector<Function> functions = node.functions();
  for (Function& function : functions) {
    LG_ASSIGN_OR_RETURN(const auto body, Retype(*function, operands, rule));
    body->set_custom_gradient(function->custom_gradient());
    if (is_custom && has_new_input) {
      LG_ASSIGN_OR_RETURN(const auto gradient, Retype(*function->custom_gradient(), operands, rule));
      body->set_custom_gradient(gradient->Finish());
    }
    function = body->Finish();
  }
  SetFunctions(node, std::move(functions));
  const Results results =
      has_new_input ? ApplyToTensors(*node.op, inputs, node.attrs, node.name, node.location) : Reapply(node, inputs);
  LG_RETURN_IF_ERROR(results.status());
  for (int i = 0; is_custom && i < std::ssize(node.outputs); ++i) {
    if (results[i].dtype() != node.outputs[i].dtype()) return Unimplemented("it has ", node.Describe());
  }
  return results.all();
}

absl::StatusOr<Tensors> RetypeNode(const FuncGraph& graph, const Node& node, const Tensors& inputs, Rule rule) {
  bool has_new_input = false;
  for (size_t i = 0; i < inputs.size(); ++i) has_new_input |= inputs[i].dtype() != graph.type(node.inputs[i]).dtype();
  if (has_new_input || !IsPure(node)) {
    if (node.op->is_control_flow()) return RetypeBodies(node, inputs, has_new_input, rule);
    if (std::optional<Tensors> replaced = rule(node, inputs)) return *std::move(replaced);
  }
  const bool takes_any =
      node.op->has(kIdentity) || node.op->name == "StopGradient" || node.op->name == "PreventGradient";
  if (has_new_input && !takes_any) return Unimplemented("it has ", node.Describe());
  return Reapply(node, inputs).all();
}

// The first arguments take the dtypes of `leading`. The result has no control edges, and is not finished.
absl::StatusOr<std::shared_ptr<FuncGraph>> Retype(const FuncGraph& function, absl::Span<const Type> leading,
                                                  Rule rule) {
  std::shared_ptr<FuncGraph> graph = FuncGraph::Create(function.name());
  const Context context(graph.get());
  std::vector<Tensors> values(function.size());
  for (int i = 0; i < function.argument_count(); ++i) {
    const NodeId id = function.arguments()[i];
    Type type = function.type({id, 0});
    if (i < std::ssize(leading) && leading[i].dtype() != type.dtype())
      type = leading[i].WithoutValues().WithoutSymbols();
    values[id] = {TensorAt(*graph, graph->AddArgument(type, function.node(id).name))};
  }
  for (NodeId id : function.Order()) {
    const Node& node = function.node(id);
    if (node.op->role == Role::kArgument) continue;
    Tensors inputs;
    for (Port input : node.inputs) inputs.push_back(values[input.node][input.index]);
    LG_ASSIGN_OR_RETURN(values[id], RetypeNode(function, node, inputs, rule));
    LG_RETURN_IF_ERROR(FirstError(values[id]));
  }
  for (Port result : function.results()) {
    LG_ASSIGN_OR_RETURN(const Port port, graph->Import(values[result.node][result.index]));
    graph->AddResult(port);
  }
  return graph;
}

std::optional<Tensors> OnValues(const Node& node, const Tensors& inputs) {
  if (node.outputs.empty() && !node.op->has(kWritesVariable)) return Tensors();
  if (inputs.empty() || !TypeOf(inputs[0]).is_tensor()) return std::nullopt;
  const std::string& op = node.op->name;
  if (op == "ReadVariableOp") return inputs;
  if (op == "VariableShape") return Tensors{ShapeOf(inputs[0], node.outputs[0].dtype())};
  if (op == "ResourceGatherNd") return ApplyOp("GatherNd", {inputs[0], inputs[1]}, {}, node.name).all();
  if (op != "ResourceGather") return std::nullopt;
  const int64_t batch_dims = node.attrs.Int("batch_dims");
  return ApplyOp("GatherV2", {inputs[0], inputs[1], batch_dims}, {{"batch_dims", batch_dims}}, node.name).all();
}

std::optional<Tensors> OnLengths(const Node& node, const Tensors& inputs) {
  if (inputs.empty() || inputs[0].dtype() != kInt32) return std::nullopt;
  const std::string& op = node.op->name;
  const Tensor& length = inputs[0];
  if (op == "TensorListLength") return inputs;
  if (op == "TensorListPushBack") return Tensors{length + 1};
  if (op == "TensorListResize") return Tensors{inputs[1]};
  if (op == "TensorListScatterIntoExistingList") {
    return Tensors{Op("Maximum", {length, Op("Max", {Op("Reshape", {inputs[2], {-1}}), 0}) + 1})};
  }
  if (op != "TensorListSetItem") return std::nullopt;
  return Tensors{node.attrs.Bool("resize_if_index_out_of_bounds") ? Op("Maximum", {length, inputs[1] + 1}) : length};
}

}  // namespace

absl::StatusOr<Function> AsPure(const FuncGraph& function) {
  std::vector<Type> types = ArgumentTypes(function);
  for (Type& type : types) {
    if (type.is_resource() && type.element().is_tensor()) type = Type(type.element());
  }
  LG_ASSIGN_OR_RETURN(const auto retyped, Retype(function, types, OnValues));
  Function pure = retyped->Finish();
  if (!pure->effects().is_pure()) return Unimplemented("it uses state that cannot be read beforehand");
  return pure;
}

Function WithLengthForList(const FuncGraph& function, int list) {
  std::vector<Type> types = ArgumentTypes(function);
  types[list] = Type::Scalar(kInt32);
  const auto retyped = Retype(function, types, OnLengths);
  return retyped.ok() ? (*retyped)->Finish() : nullptr;
}

}  // namespace loopgrad::internal
