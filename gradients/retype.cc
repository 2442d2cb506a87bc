#include "loopgrad/gradients/retype.h"

#include <optional>

#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// What stands for a node that has no bodies, and is impure or has an input of a new dtype; nothing if it cannot say.
using Rule = std::optional<Tensors> (*)(const Node& node, const Tensors& inputs);

absl::StatusOr<Function> WithNewDTypes(const FuncGraph& function, absl::Span<const Type> leading, Rule rule);

// Inference refuses the new node if its branches, or the two ends of a loop variable, no longer agree.
Tensors RetypeBodies(Node node, const Tensors& inputs, bool has_new_input, Rule rule) {
  const std::vector<Type> operands = TypesOf(ControlOp(node).OperandsAmong<Tensor>(inputs));
  const bool is_custom = HasCustomGradient(node);
  std::vector<Function> bodies = node.functions();
  for (Function& body : bodies) {
    absl::StatusOr<Function> retyped = WithNewDTypes(*body, operands, rule);
    if (retyped.ok() && is_custom && has_new_input) {
      const absl::StatusOr<Function> gradient = WithNewDTypes(*body->custom_gradient(), operands, rule);
      retyped = gradient.ok() ? WithCustomGradient(**retyped, *gradient) : gradient;
    }
    if (!retyped.ok()) return {Tensor(retyped.status())};
    body = *retyped;
  }
  node.set_functions(std::move(bodies));
  const Results results =
      has_new_input ? ApplyToTensors(*node.op, inputs, node.attrs, node.name, node.location) : Reapply(node, inputs);
  for (int i = 0; is_custom && results.status().ok() && i < std::ssize(node.outputs); ++i) {
    if (results[i].dtype() != node.outputs[i].dtype()) return {Tensor(Unimplemented("it has ", node.Describe()))};
  }
  return results.all();
}

// The first arguments take the dtypes of `leading`.
absl::StatusOr<Function> WithNewDTypes(const FuncGraph& function, absl::Span<const Type> leading, Rule rule) {
  std::vector<Type> types = function.argument_types();
  for (size_t i = 0; i < types.size() && i < leading.size(); ++i) {
    if (leading[i].dtype() != types[i].dtype()) types[i] = leading[i].WithoutValues().WithoutSymbols();
  }
  const auto retype = [&](NodeId id, const Node& node, const Tensors& inputs) {
    const bool has_new_input =
        !std::ranges::equal(inputs, function.types(node.inputs), {}, &Tensor::dtype, &Type::dtype);
    if (has_new_input || !IsPure(node)) {
      if (node.op->is_control_flow()) return RetypeBodies(node, inputs, has_new_input, rule);
      if (std::optional<Tensors> replaced = rule(node, inputs)) return *std::move(replaced);
    }
    const bool takes_any = node.op->has(kIdentity) || Is(node, {"StopGradient", "PreventGradient"});
    if (has_new_input && !takes_any) return Tensors{Tensor(Unimplemented("it has ", node.Describe()))};
    return CopyNode(id, node, inputs);
  };
  // With no write to order, an edge would only keep what the function no longer needs.
  Rewriter rewriter(function,
                    function.effects().written.empty() ? Rewriter::ControlEdges::kDrop : Rewriter::ControlEdges::kKeep);
  return rewriter.Build({.argument_types = std::move(types)}, [&] { return rewriter.Visit(function.Order(), retype); });
}

std::optional<Tensors> OnValues(const Node& node, const Tensors& inputs) {
  if (inputs.empty() || !TypeOf(inputs[0]).is_tensor()) return std::nullopt;
  const OpDef& op = *node.op;
  if (Is(op, "ReadVariableOp")) return inputs;
  if (Is(op, "VariableShape")) return Tensors{ShapeOf(inputs[0], node.outputs[0].dtype())};
  if (Is(op, "ResourceGatherNd")) return ApplyOp("GatherNd", {inputs[0], inputs[1]}, {}, node.name).all();
  if (!Is(op, "ResourceGather")) return std::nullopt;
  const int64_t batch_dims = node.attrs.Int("batch_dims");
  return ApplyOp("GatherV2", {inputs[0], inputs[1], batch_dims}, {{"batch_dims", batch_dims}}, node.name).all();
}

std::optional<Tensors> OnValuesWithoutEffects(const Node& node, const Tensors& inputs) {
  return node.outputs.empty() && !node.op->has(kWritesVariable) ? Tensors() : OnValues(node, inputs);
}

std::vector<Type> ValuesForHandles(const FuncGraph& function) {
  std::vector<Type> types = function.argument_types();
  for (Type& type : types) {
    if (type.is_resource() && type.element().is_tensor() && !function.effects().MayWrite(type.variable()))
      type = Type(type.element());
  }
  return types;
}

std::optional<Tensors> OnLengths(const Node& node, const Tensors& inputs) {
  if (inputs.empty() || inputs[0].dtype() != kInt32) return std::nullopt;
  const OpDef& op = *node.op;
  const Tensor& length = inputs[0];
  if (Is(op, "TensorListLength")) return inputs;
  if (Is(op, "TensorListPushBack")) return Tensors{length + 1};
  if (Is(op, "TensorListResize")) return Tensors{inputs[1]};
  if (Is(op, "TensorListScatterIntoExistingList")) {
    return Tensors{Op("Maximum", {length, Op("Max", {Op("Reshape", {inputs[2], {-1}}), 0}) + 1})};
  }
  if (!Is(op, "TensorListSetItem")) return std::nullopt;
  return Tensors{node.attrs.Bool("resize_if_index_out_of_bounds") ? Op("Maximum", {length, inputs[1] + 1}) : length};
}

}  // namespace

absl::StatusOr<Function> WithValuesForHandles(const FuncGraph& function) {
  return WithNewDTypes(function, ValuesForHandles(function), OnValues);
}

absl::StatusOr<Function> AsPure(const FuncGraph& function) {
  const std::vector<Type> types = ValuesForHandles(function);
  LG_ASSIGN_OR_RETURN(Function pure, WithNewDTypes(function, types, OnValuesWithoutEffects));
  const auto uses_state = [](const Node& node) {
    return !node.op->is_control_flow() && !node.op->has(kIsRepeatable) && !IsPure(node);
  };
  if (pure->HasNode(uses_state)) return Unimplemented("it uses state that cannot be read beforehand");
  return pure;
}

Function WithLengthForList(const FuncGraph& function, int list) {
  std::vector<Type> types = function.argument_types();
  types[list] = Type::Scalar(kInt32);
  return WithNewDTypes(function, types, OnLengths).value_or(nullptr);
}

}  // namespace loopgrad::internal
