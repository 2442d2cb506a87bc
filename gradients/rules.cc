#include "loopgrad/gradients/rules.h"

#include <algorithm>
#include <ranges>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {

namespace {

// The rule of a call knows nothing of careful products, but it adds nothing where nothing uses the call.
Tensor HasOnlyZeroCotangents(VjpContext& context) {
  Tensor all = Operand(true).tensor();
  for (int i = 0; i < context.output_count(); ++i) {
    if (!context.has_cotangent(i)) continue;
    const Tensor cotangent = context.cotangent(i);
    if (!IsInexact(cotangent.dtype())) return Operand(false).tensor();
    all = all && All(cotangent == 0);
  }
  return all;
}

// If `sum` is only a few rows that were added to zeros, the same rows added to `term`; else undefined.
Tensor WithRowsOf(const Tensor& sum, Tensor term) {
  constexpr size_t kMaxScatters = 32;
  constexpr int64_t kMinManyUpdates = 64;
  GraphBuilder* graph = GraphOf(sum);
  if (graph == nullptr || graph != Context::Current().graph()) return {};
  std::vector<Ports> scatters;
  const Node* node = &graph->node(PortOf(sum).node);
  for (; Is(*node, "TensorScatterAdd") && scatters.size() < kMaxScatters; node = &graph->node(node->inputs[0].node))
    scatters.push_back(node->inputs);
  const Array* fill = Is(*node, "Fill") ? graph->ConstantAt(node->inputs[1]) : nullptr;
  if (scatters.empty() || fill == nullptr || fill->DoubleAt(0) != 0) return {};
  // Scattering an element takes as long as adding several.
  int64_t updates = 0;
  for (const Ports& inputs : scatters) {
    const Type& type = graph->type(inputs[2]);
    updates += type.is_static() ? type.element_count().value() : 0;
  }
  if (updates >= kMinManyUpdates && IsAtMost(TypeOf(sum).element_count(), 4 * updates)) return {};
  for (const Ports& inputs : scatters)
    term = Op("TensorScatterAdd", {term, TensorAt(*graph, inputs[1]), TensorAt(*graph, inputs[2])});
  return term;
}

}  // namespace

void ApplyOwnRule(const OpDef& op, VjpContext& context) {
  if (op.vjp) return op.vjp(context);
  for (int i = 0; i < context.input_count(); ++i) {
    if (!context.wants(i)) continue;
    const Tensor gradient = op.partial(context, i, context.cotangent());
    if (gradient.defined()) context.Add(i, Unbroadcast(gradient, context.input(i), context.output()));
  }
}

bool HasCustomGradient(const Node& node) {
  return node.op->role == Role::kCall && node.functions()[0]->custom_gradient() != nullptr;
}

void ApplyCustomGradient(const FuncGraph& function, VjpContext& context) {
  Tensors arguments(context.inputs().begin(), context.inputs().end());
  for (int i = 0; i < context.output_count(); ++i) {
    arguments.push_back(context.cotangent(i));
    // CustomGradient hands its result in as an argument. Only the result has a derivative, which higher orders need.
    const Node& result = function.node(function.results()[i].node);
    if (!Is(result, "StopGradient")) continue;
    if (const std::optional<int> argument = function.ArgumentIndex(result.inputs[0].node)) {
      arguments[*argument] = context.output(i);
    }
  }
  const Tensors gradients =
      ApplyOp("PartitionedCall", AsOperands(arguments), {{"f", function.custom_gradient()}}).all(context.input_count());
  for (int i = 0; i < context.input_count(); ++i) {
    if (!context.wants(i)) continue;
    const Type wanted = DerivativeType(context.type(i));
    const bool fits = i < std::ssize(gradients) && (!gradients[i].ok() || Merge(wanted, TypeOf(gradients[i])));
    context.Add(i, fits ? Masked(gradients[i], [&] { return HasOnlyZeroCotangents(context); })
                        : Tensor(InvalidArgument("its custom gradient must return ", wanted, " for argument ", i)));
  }
}

Tensor Accumulate(const Tensor& sum, const Tensor& term) {
  if (!sum.defined() || !term.defined()) return sum.defined() ? sum : term;
  if (Tensor sparse = WithRowsOf(sum, term); sparse.defined()) return sparse;
  return Op("AddN", {sum, term});
}

Type DerivativeType(const Type& type) { return type.is_resource() ? type.element() : WithoutElementValues(type); }

bool PassesDerivativeOn(const Node& node) { return node.op->has(kIdentity) || Is(node, "ReadVariableOp"); }

absl::StatusOr<Tensors> ExpandBeside(GraphBuilder& graph, NodeId id) {
  const Node& node = graph.node(id);
  Context beside(&graph);
  beside.orders_state = false;
  beside.name_prefix = node.name + "/";
  for (NodeId before : node.control_inputs) beside.control_dependencies.push_back(TensorAt(graph, {before, -1}));
  const Tensors inputs = TensorsAt(graph, node.inputs);
  Tensors results = node.op->expand(ExpandContext(inputs, node.attrs));
  LG_RETURN_IF_ERROR(FirstError(results));
  return results;
}

bool HasBodiesFrom(const FuncGraph& graph, NodeId first) {
  return std::ranges::any_of(std::views::iota(first, graph.size()),
                             [&](NodeId id) { return graph.node(id).op->is_control_flow(); });
}

absl::StatusOr<Function> ExpansionOf(const FuncGraph& graph, NodeId id) {
  const Node& node = graph.node(id);
  return TraceAlone(std::string(node.op_name()), graph.types(node.inputs),
                    [&](const Tensors& inputs) { return node.op->expand(ExpandContext(inputs, node.attrs)); });
}

absl::Status NoDerivative(const Node& node) {
  return node.op->role == Role::kForeign
             ? Unimplemented(node.attrs.String(kForeignReasonAttr))
             : Unimplemented(
                   "this op has no derivative; give it one by CustomGradient, or put a StopGradient after it for zero");
}

}  // namespace loopgrad::internal
