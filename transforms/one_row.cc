// The OneRow of row_axis.h.

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/row_axis.h"

namespace loopgrad::internal {
namespace {

std::optional<int> ShapeInputOf(const Node& node) {
  if (Is(node, {"StridedSliceGrad", "EmptyTensorList", "TensorListReserve"})) return 0;
  if (Is(node, {"Reshape", "BroadcastTo", "TensorListPopBack"})) return 1;
  return Is(node, {"Slice", "TensorListGetItem"}) ? std::optional(2) : std::nullopt;
}

RowAxis::Totals AmongOutputs(const Node& node, NodeId id, const absl::flat_hash_set<Port>& totals) {
  RowAxis::Totals found;
  for (int i = 0; i < std::ssize(node.outputs); ++i) found.push_back(totals.contains(Port{id, i}));
  return found;
}

}  // namespace

Tensor OneRow::PartOf(const Tensor& whole) const {
  const std::optional<int> axis = rows_.In(TypeOf(whole));
  return axis ? ExpandDims(Take(whole, index_, *axis), *axis) : whole;
}

Tensor OneRow::ShareOf(const Tensor& x) const {
  return Where(index_ == 0, x, IsFloat(x.dtype()) ? Operand(-0.0) : Operand(0));
}

Tensors OneRow::Apply(const FuncGraph& graph, NodeId id, Tensors inputs,
                      const absl::flat_hash_set<Port>& totals) const {
  const Node& node = graph.node(id);
  if (node.op->role == Role::kWhile) return ApplyLoop(node, id, inputs, totals);
  if (node.op->is_control_flow()) return ApplyBranches(node, id, inputs, totals);
  if (node.op->role == Role::kConstant) return {PartOf(CopyNode(id, node, inputs)[0])};
  const RowAxis::Totals given = Among(totals, node.inputs);
  if (std::ranges::count(given, true) > 0) {
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (given[i] || !IsAddedToTotals(node, i)) continue;
      // It may cancel the other rows' shares, which it would now do only at the end.
      if (inputs[i].dtype() == kFloat32 && Is(node, {"AddV2", "Sub"}))
        return {Tensor(Unimplemented("a float32 total would lose its digits"))};
      inputs[i] = ShareOf(inputs[i]);
    }
  }
  if (const std::optional<int> i = ShapeInputOf(node); i && rows_.In(node.outputs.back()))
    inputs[*i] = CastTo(ShapeFor(node), inputs[*i].dtype());
  return CopyNode(id, node, inputs);
}

Tensor OneRow::ShapeFor(const Node& node) const {
  const Type& result = node.outputs.back();
  const Type type = rows_.ForOneRow(result.is_list() ? result.element() : result);
  return type.is_fixed() ? FixedShape(type) : ElementShapeTensor(type.shape());
}

Tensors OneRow::Run(const FuncGraph& body, absl::Span<const Tensor> arguments, const RowAxis::Totals& given,
                    const RowAxis::Totals& wanted) const {
  const std::optional<absl::flat_hash_set<Port>> totals = rows_.TotalsIn(body, given);
  Rewriter rewriter(body, Rewriter::ControlEdges::kDrop);
  rewriter.BindArguments(arguments);
  const auto apply = [&](NodeId id, const Node&, const Tensors& inputs) { return Apply(body, id, inputs, *totals); };
  const absl::Status status = totals ? rewriter.Visit(body.Order(), apply) : absl::InternalError("its rows meet");
  if (!status.ok()) return Tensors(wanted.size(), Tensor(status));
  Tensors results = rewriter.At(body.results());
  for (size_t i = 0; i < results.size(); ++i) {
    if (wanted[i] && !totals->contains(body.results()[i])) results[i] = ShareOf(results[i]);
  }
  return results;
}

Tensors OneRow::ApplyLoop(const Node& node, NodeId id, const Tensors& inputs,
                          const absl::flat_hash_set<Port>& totals) const {
  const WhileOp old(node);
  const RowAxis::Totals carried = AmongOutputs(node, id, totals);
  LoopBuilder loop(*Context::Current().graph(), node.name);
  Tensors initial = inputs;
  std::vector<Type> types;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (carried[i] && !totals.contains(node.inputs[i])) initial[i] = ShareOf(inputs[i]);
    types.push_back(rows_.ForOneRow(node.outputs[i]).WithoutSymbols());
  }
  const LoopBuilder::Group state = loop.AddAll(initial, types);
  {
    const Context in_cond(loop.cond());
    loop.SetCondition(Run(*old.cond(), state.in_cond, carried, {false})[0]);
  }
  {
    const Context in_body(loop.body());
    loop.SetNext(state, Run(*old.body(), state.in_body, carried, carried));
  }
  return state.Among(loop.Finish());
}

Tensors OneRow::ApplyBranches(const Node& node, NodeId id, const Tensors& inputs,
                              const absl::flat_hash_set<Port>& totals) const {
  const ControlOp control(node);
  std::vector<BranchFunction> branches;
  for (const Function& body : node.functions()) {
    branches.emplace_back([&, body] {
      return Run(*body, control.OperandsAmong<Tensor>(inputs), Among(totals, control.operands()),
                 AmongOutputs(node, id, totals));
    });
  }
  return node.op->role == Role::kIf ? FlatIf(inputs[0], branches[0], branches[1]) : FlatCase(inputs[0], branches);
}

}  // namespace loopgrad::internal
