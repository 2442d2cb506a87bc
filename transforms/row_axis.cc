#include "loopgrad/transforms/row_axis.h"

#include <algorithm>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/rowwise.h"

namespace loopgrad::internal {
namespace {

// Of one row's part of a tensor that is computed. So many stay in registers.
constexpr int64_t kMaxElementsOfRow = 64;
// Each loop is followed until its totals settle, and so those inside it several times over.
constexpr int kMaxDepth = 3;

bool IsReduction(const Node& node) { return Is(node, {"Sum", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin"}); }

bool IsListOp(const Node& node) {
  return Is(node, {"EmptyTensorList", "TensorListReserve", "TensorListPushBack", "TensorListPopBack",
                   "TensorListGetItem", "TensorListSetItem"});
}

bool Rearranges(const Node& node) {
  return Is(node, {"Reshape", "BroadcastTo", "Transpose", "Slice", "StridedSlice", "StridedSliceGrad", "PadV2",
                   "ConcatV2", "ReverseV2", "GatherV2"});
}

// One node that did not would leave all the rows to scalar code.
bool RunsOnLanes(const Node& node) {
  return node.op == &SizesOp() || node.op->has(kElementwise) || Rearranges(node) || IsReduction(node) ||
         IsListOp(node) || IsMatrixProduct(node) || Is(node, {"Cumsum", "TensorScatterAdd"});
}

bool IsLinearIn(const Node& node, const RowAxis::Totals& totals) {
  if (!node.outputs[0].is_float() || !node.outputs[0].is_tensor()) return false;
  if (Is(node, "Mul") || IsMatrixProduct(node)) return totals[0] != totals[1];
  if (Is(node, "RealDiv")) return !totals[1];
  for (int i = 0; i < std::ssize(totals); ++i) {
    if (totals[i] && !IsAddedToTotals(node, i)) return false;
  }
  return true;
}

// Of an Assert's inputs. The numbers that it might print would be those of one row.
bool IsOfFixedText(absl::Span<const Type> inputs) {
  return inputs[0].rank() == 0 && std::ranges::count(inputs, kString, &Type::dtype) + 1 == std::ssize(inputs);
}

}  // namespace

std::optional<int> RowAxis::In(const Type& type) const {
  const absl::Span<const Dim> dims = (type.is_list() ? type.element() : type).dims();
  const Dim* found = std::ranges::find(dims, count_);
  return found == dims.end() ? std::nullopt : std::optional(static_cast<int>(found - dims.begin()));
}

Type RowAxis::ForOneRow(const Type& type) const {
  const std::optional<int> axis = In(type);
  if (!axis) return type;
  if (type.is_list()) {
    const Type element = ForOneRow(type.element());
    return type.is_filled() ? Type::List(element, type.length(), type.declares_shape())
                            : Type::UnfilledList(element, type.length());
  }
  Dims dims(type.dims().begin(), type.dims().end());
  dims[*axis] = 1;
  return Type::Tensor(type.dtype(), std::move(dims));
}

bool RowAxis::IsPlain(const Type& type) const {
  if (type.dtype() == kString) return true;
  if (type.is_list()) return !type.is_filled() || (type.element().is_tensor() && IsPlain(type.element()));
  return type.is_tensor() && type.is_fixed() && type.element_count() != 0 &&
         std::ranges::count(type.dims(), count_) <= 1;
}

bool RowAxis::IsSmall(const Type& type) const {
  return type.is_list() || ForOneRow(type).element_count().most() <= kMaxElementsOfRow;
}

// For a node whose result has rows: whether each comes from the same row of the inputs that have them.
bool RowAxis::KeepsRows(const FuncGraph& graph, const Node& node) const {
  if (node.op->has(kElementwise) || IsListOp(node) || Is(node, "BroadcastTo")) return true;
  const std::vector<Type> inputs = graph.types(node.inputs);
  const Type& result = node.outputs[0];
  // A product along the rows of its operands would have none left, as no tensor has them twice.
  if (IsMatrixProduct(node)) return true;
  if (Is(node, "StridedSliceGrad"))
    return In(inputs[4]) && SliceKeepsAxis(graph, node, result, *In(result), *In(inputs[4]));
  if (Is(node, "GatherV2") && node.attrs.Int("batch_dims") != 0) return false;
  const std::optional<int> axis = inputs.empty() ? std::nullopt : In(inputs[0]);
  if (!axis) return Is(node, "GatherV2") && In(inputs[1]);

  const auto spares_rows = [&](int i) { return SparesAxis(graph.type(node.inputs[i]), *axis, inputs[0].rank()); };
  if (Is(node, "GatherV2")) return spares_rows(2);
  if (Is(node, {"ReverseV2", "Cumsum"})) return spares_rows(1);
  if (Is(node, "StridedSlice")) return SliceKeepsAxis(graph, node, inputs[0], *axis, *In(result));
  if (Is(node, "Reshape")) return CountAlong(inputs[0], 0, *axis) == CountAlong(result, 0, *In(result));
  if (Is(node, {"Slice", "PadV2", "ConcatV2"})) return In(result) == axis;
  return Is(node, "Transpose") || IsReduction(node);
}

std::optional<RowAxis::Totals> RowAxis::Through(const FuncGraph& graph, const Node& node, const Totals& inputs) const {
  const std::vector<Type> types = graph.types(node.inputs);
  const auto is_plain = [&](const Type& type) { return IsPlain(type); };
  if (node.typing == Typing::kDeferred || !std::ranges::all_of(types, is_plain) ||
      !std::ranges::all_of(node.outputs, is_plain)) {
    return std::nullopt;
  }
  if (node.op->is_control_flow()) return ThroughBodies(graph, node, inputs);
  if (Is(node, "TensorListLength")) return Totals{false};
  if (node.op->role == Role::kConstant)
    return !In(node.outputs[0]) || IsSmall(node.outputs[0]) ? std::optional(Totals{false}) : std::nullopt;
  if (Is(node, "Assert")) return IsOfFixedText(types) ? std::optional(Totals()) : std::nullopt;
  const auto is_small = [&](const Type& type) { return IsSmall(type); };
  if (!RunsOnLanes(node) || !std::ranges::all_of(node.outputs, is_small)) return std::nullopt;
  if (IsMatrixProduct(node) && !std::ranges::all_of(types, is_small)) return std::nullopt;

  const auto has_rows = [&](const Type& type) { return In(type).has_value(); };
  const bool takes_rows = std::ranges::any_of(types, has_rows);
  const bool takes_totals = std::ranges::count(inputs, true) > 0;
  Totals none(node.outputs.size(), false);
  if (std::ranges::any_of(node.outputs, has_rows))
    return !takes_totals && KeepsRows(graph, node) ? std::optional(none) : std::nullopt;
  if (!takes_rows && !takes_totals) return none;
  const bool adds_rows = !takes_totals && node.outputs[0].is_float() && (Is(node, "Sum") || IsMatrixProduct(node));
  const bool is_total = takes_rows ? adds_rows : IsLinearIn(node, inputs);
  return is_total ? std::optional(Totals{true}) : std::nullopt;
}

std::optional<RowAxis::Totals> RowAxis::ThroughBodies(const FuncGraph& graph, const Node& node,
                                                      const Totals& inputs) const {
  const ControlOp control(node);
  const std::vector<Function> bodies = node.functions();
  const bool is_loop = node.op->role == Role::kWhile;
  // A selector or a condition is never a total, which is a float.
  const auto is_scalar_integer = [](const Type& type) { return type.rank() == 0 && !type.is_float(); };
  const std::vector<Type> selector = is_loop ? bodies[0]->types(bodies[0]->results()) : graph.types(control.selector());
  if (selector.empty() || !is_scalar_integer(selector[0])) return std::nullopt;
  // Each vector of rows would repeat a loop that has none.
  if (is_loop && std::ranges::none_of(node.outputs, [&](const Type& type) { return In(type).has_value(); }))
    return std::nullopt;

  Totals arguments(inputs.begin() + std::ssize(control.selector()), inputs.end());
  Totals outputs = is_loop ? arguments : Totals(node.outputs.size(), false);
  while (true) {
    for (int b = 0; b < std::ssize(bodies); ++b) {
      const auto totals = bodies[b]->nesting() < kMaxDepth ? TotalsIn(*bodies[b], arguments) : std::nullopt;
      if (!totals) return std::nullopt;
      if (control.IsCondition(b)) continue;
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs[i] || totals->contains(bodies[b]->results()[i]);
    }
    if (!is_loop || outputs == arguments) return outputs;
    arguments = outputs;
  }
}

std::optional<absl::flat_hash_set<Port>> RowAxis::TotalsIn(const FuncGraph& body, const Totals& arguments) const {
  absl::flat_hash_set<Port> totals;
  for (int i = 0; i < body.argument_count(); ++i) {
    if (arguments[i]) totals.insert(body.argument(i));
  }
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body.node(id);
    if (node.op->role == Role::kArgument) continue;
    const std::optional<Totals> outputs = Through(body, node, Among(totals, node.inputs));
    if (!outputs) return std::nullopt;
    for (int i = 0; i < std::ssize(*outputs); ++i) {
      if ((*outputs)[i]) totals.insert({id, i});
    }
  }
  return totals;
}

RowAxis::Totals Among(const absl::flat_hash_set<Port>& totals, absl::Span<const Port> ports) {
  RowAxis::Totals found;
  for (Port port : ports) found.push_back(totals.contains(port));
  return found;
}

bool IsAddedToTotals(const Node& node, int i) {
  if (Is(node, {"AddV2", "Sub"})) return true;
  if (Is(node, "ConcatV2")) return i + 1 < std::ssize(node.inputs);
  if (Is(node, "SelectV2")) return i > 0;
  if (Is(node, {"PadV2", "TensorScatterAdd"})) return i != 1;
  if (Is(node, "StridedSliceGrad")) return i == 4;
  return i == 0 && (Rearranges(node) || Is(node, {"Neg", "Sum", "Cumsum", "Cast"}));
}

}  // namespace loopgrad::internal
