#include "loopgrad/transforms/loop_rewrites.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {
namespace {

bool HasNewForm(const Tensor& x, const Type& old) {
  const Type type = TypeOf(x);
  return type.kind() != old.kind() || type.dtype() != old.dtype() || (old.has_rank() && type.rank() != old.rank());
}

Type TypeFor(const Tensor& x, const Type& old) { return HasNewForm(x, old) ? TypeOf(x).WithoutValues() : old; }

Tensors CopyWithNewForms(const FuncGraph& graph, const Node& node, const Tensors& inputs, FormRule rule) {
  if (std::ranges::equal(inputs, graph.types(node.inputs), std::not_fn(HasNewForm)))
    return CopyNode(kNoNode, node, inputs);
  if (!node.op->is_control_flow()) return rule(graph, node, inputs);
  const absl::Span<const Tensor> operands = ControlOp(node).OperandsAmong<Tensor>(inputs);
  return CopyWithBodies(node, inputs, [&](const FuncGraph& body, int /*index*/) {
    std::vector<Type> types = body.argument_types();
    for (size_t i = 0; i < types.size(); ++i) {
      if (HasNewForm(operands[i], graph.type(ControlOp(node).operands()[i])))
        types[i] = TypeOf(operands[i]).WithoutValues();
    }
    const auto copy = [&](NodeId /*id*/, const Node& inner, const Tensors& given) {
      return CopyWithNewForms(body, inner, given, rule);
    };
    return Rebuild(body, copy, {.argument_types = std::move(types)});
  });
}

// `node`, which uses one row of its first input, on that row alone.
Tensors OnOwnRow(const FuncGraph& graph, const Node& node, const Tensors& inputs) {
  const Tensor& row = inputs[0];
  if (node.op->has(kIdentity) || Is(node, {"SelectV2", "Select"})) return CopyNode(kNoNode, node, inputs);
  if (node.op->has(kReadsShapeOnly)) return {Tensor(Unimplemented("it has ", node.Describe()))};
  if (Is(node, {"TensorListGetItem", "GatherV2"})) return {row};
  if (Is(node, "TensorListSetItem")) return {inputs[2]};
  const Type& coordinates = graph.type(node.inputs[1]);
  if (coordinates.element_count() == 1) {
    if (Is(node, {"GatherNd", "StridedSlice"})) return {ReshapedTo(row, node.outputs[0])};
    if (Is(node, "TensorScatterUpdate")) return {ReshapedTo(inputs[2], TypeOf(row))};
    if (Is(node, "TensorScatterAdd")) return {row + ReshapedTo(inputs[2], TypeOf(row))};
  }
  // The row becomes the only one of a tensor, and its index zero.
  const Type row_type = TypeOf(row);
  Dims sizes = {1};
  sizes.insert(sizes.end(), row_type.dims().begin(), row_type.dims().end());
  Sizes keeps(coordinates.sizes().back(), 1);
  keeps[0] = 0;
  Tensors local = inputs;
  local[0] = Op("Reshape", {row, DimVector(sizes, kInt64)});
  local[1] = inputs[1] * IntVector(keeps, coordinates.dtype());
  const Tensor result = CopyNode(kNoNode, node, local)[0];
  return {Is(node, {"GatherNd", "StridedSlice"}) ? result : ReshapedTo(result, TypeOf(row))};
}

}  // namespace

Tensors RebuildLoop(const Node& loop, const Tensors& initial, absl::FunctionRef<Tensors(const Tensors& state)> body) {
  const WhileOp old(loop);
  std::vector<LoopVariable> varying = old.variables();
  std::erase_if(varying, [](const LoopVariable& variable) { return variable.is_invariant; });
  LoopBuilder builder(*Context::Current().graph(), loop.name);
  Tensors in_cond = initial;
  Tensors in_body = initial;
  for (const LoopVariable& variable : varying) {
    const int i = variable.index;
    const LoopBuilder::Variable added = builder.Add(initial[i], TypeFor(initial[i], loop.outputs[i]).WithoutSymbols(),
                                                    old.body()->node(variable.in_body.node).name);
    in_cond[i] = added.in_cond;
    in_body[i] = added.in_body;
  }
  {
    const Context context(builder.cond());
    builder.SetCondition(Inline(*old.cond(), in_cond)[0]);
  }
  {
    Context context(builder.body());
    context.orders_state = false;
    const Tensors next = body(in_body);
    for (int k = 0; k < std::ssize(varying); ++k) builder.SetNext(k, next[varying[k].index]);
  }
  const Results results = builder.Finish();
  Tensors outputs = initial;
  for (int k = 0; k < std::ssize(varying); ++k) outputs[varying[k].index] = results[k];
  return outputs;
}

Tensors InlineWithNewForms(const FuncGraph& body, const Tensors& arguments, FormRule rule) {
  Rewriter rewriter(body, Rewriter::ControlEdges::kDrop);
  rewriter.BindArguments(arguments);
  const absl::Status status = rewriter.Visit(body.Order(), [&](NodeId /*id*/, const Node& node, const Tensors& inputs) {
    return CopyWithNewForms(body, node, inputs, rule);
  });
  return status.ok() ? rewriter.At(body.results()) : Tensors(body.results().size(), Tensor(status));
}

Tensors ApplyOneTrip(const Node& loop, absl::Span<const Sharing> sharing, Tensors state, RowReader read_row) {
  const FuncGraph& body = *WhileOp(loop).body();
  for (int i = 0; i < std::ssize(sharing); ++i) {
    if (sharing[i].kind != Sharing::Kind::kRows) continue;
    Rewriter index(body, Rewriter::ControlEdges::kDrop);
    index.BindArguments(state);
    const absl::Status status = index.Visit(OrderOf(body, body.Needed({sharing[i].index.node})), CopyNode);
    if (!status.ok()) return Tensors(state.size(), Tensor(status));
    if (Tensor row = read_row(i, index.At({sharing[i].index})[0]); row.defined()) state[i] = std::move(row);
  }
  return InlineWithNewForms(body, state, OnOwnRow);
}

absl::StatusOr<Function> TripOf(const Node& loop, absl::Span<const Sharing> sharing) {
  const auto build = [&](const Tensors& state) {
    Tensors indices(state.size());
    const Tensors next = ApplyOneTrip(loop, sharing, state, [&](int i, const Tensor& index) {
      indices[i] = index;
      return RowAt(state[i], index, RowTypeOf(loop.outputs[i]));
    });
    Tensors results;
    for (size_t i = 0; i < state.size(); ++i) {
      if (sharing[i].kind == Sharing::Kind::kTotal || sharing[i].kind == Sharing::Kind::kRows)
        results.push_back(next[i]);
      if (sharing[i].kind == Sharing::Kind::kRows) results.push_back(indices[i].defined() ? indices[i] : next[i]);
    }
    return results;
  };
  const SpecializationCache cache;
  LG_ASSIGN_OR_RETURN(const auto trip, Trace(loop.name, nullptr, WhileOp(loop).body()->argument_types(), build));
  return Prune(*trip);
}

Tensor RowAt(const Tensor& rows, const Tensor& index, const Type& row) {
  if (GraphBuilder* graph = GraphOf(rows)) {
    const Node& maker = graph->node(PortOf(rows).node);
    if (Is(maker, "TensorListFromTensor")) return RowAt(TensorAt(*graph, maker.inputs[0]), index, row);
    const bool repeats = Is(maker, "BroadcastTo") && graph->type(maker.inputs[0]).rank() <= row.rank();
    if (repeats || Is(maker, "TensorListReserve")) {
      const Tensor each = repeats ? TensorAt(*graph, maker.inputs[0]) : EagerTensor(Array::Scalar(row.dtype(), 0));
      return Op("BroadcastTo", {each, FixedShape(row)});
    }
  }
  if (!TypeOf(rows).is_list()) return Op("GatherV2", {rows, index, 0});
  return Op("TensorListGetItem", {rows, CastTo(index, kInt32), DimVector(row.dims(), kInt32)},
            {{"element_dtype", row.dtype()}});
}

Tensor ReshapedTo(const Tensor& x, const Type& type) {
  return TypeOf(x).SameShape(type) ? x : Op("Reshape", {x, FixedShape(type)});
}

absl::StatusOr<Function> RebuildDeeply(const FuncGraph& function, DeepRule rule) {
  return Rebuild(function, [&](NodeId /*id*/, Node node, const Tensors& inputs) {
    if (!node.op->is_control_flow() || node.typing == Typing::kDeferred) return rule(node, inputs);
    std::vector<Function> bodies = node.functions();
    for (Function& body : bodies) {
      absl::StatusOr<Function> rebuilt = RebuildDeeply(*body, rule);
      if (!rebuilt.ok()) return Tensors{Tensor(rebuilt.status())};
      body = *std::move(rebuilt);
    }
    node.set_functions(std::move(bodies));
    return rule(node, inputs);
  });
}

}  // namespace loopgrad::internal
