#include "loopgrad/transforms/own_index.h"

#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

// A port, and the graph that it is in.
struct Place {
  const BodyScope* scope;
  Port port;

  const Node& node() const { return scope->graph.node(port.node); }
  const Type& InputType(int i) const { return scope->graph.type(node().inputs[i]); }
};

// Where the value is made, behind Identities and captures.
Place OriginOf(const BodyScope& scope, Port port) {
  port = scope.graph.SkipIdentities(port);
  const std::optional<int> i = scope.graph.ArgumentIndex(port.node);
  if (!i || scope.outer == nullptr) return {&scope, port};
  if (scope.owner->op->role == Role::kWhile && !WhileOp(*scope.owner).body()->IsInvariant(*i)) return {&scope, port};
  return OriginOf(*scope.outer, ControlOp(*scope.owner).operands()[*i]);
}

// Only a constant in a body counts, as a run may feed any other.
bool IsConstant(const BodyScope& scope, Port port, int64_t value) {
  const Array* constant = scope.graph.ConstantAt(port);
  return constant && IsInteger(constant->dtype()) && constant->size() == 1 && constant->IntAt(0) == value;
}

bool IsLastAxis(std::optional<int64_t> axis, const Type& type) {
  return type.rank() > 0 && (axis == -1 || axis == type.rank() - 1);
}

bool IsIntegerCast(const Place& place) { return Is(place.node(), "Cast") && IsInteger(place.InputType(0).dtype()); }

// Whether a StridedSlice is x[begin[0], ...].
bool TakesOneRow(const Node& slice) {
  const auto at_first = [&](std::string_view mask) { return slice.attrs.Int(mask) % 2 != 0; };
  return at_first("shrink_axis_mask") && !at_first("new_axis_mask") && !at_first("ellipsis_mask") &&
         !at_first("begin_mask");
}

}  // namespace

bool BodyScope::IsInInnerLoop() const { return outer && (owner->op->role == Role::kWhile || outer->IsInInnerLoop()); }

OwnIndex::OwnIndex(const Node& loop, absl::Span<const Type> inputs) : body_(*WhileOp(loop).body()), inputs_(inputs) {}

std::optional<Port> OwnIndex::RowUsedBy(const BodyScope& scope, const Node& node) const {
  const auto if_scalar = [&](Port index) {
    return scope.graph.type(index).rank() == 0 ? InAll(scope, index) : std::nullopt;
  };
  if (Is(node, "TensorListGetItem") || (Is(node, "GatherV2") && IsConstant(scope, node.inputs[2], 0))) {
    return if_scalar(node.inputs[1]);
  }
  if (Is(node, "TensorListSetItem")) {
    return node.attrs.Bool("resize_if_index_out_of_bounds") ? std::nullopt : if_scalar(node.inputs[1]);
  }
  if (Is(node, "StridedSlice")) {
    const std::optional<Port> index = TakesOneRow(node) ? InFirstColumn(scope, node.inputs[1]) : std::nullopt;
    return index && IsNeverNegative(*index) ? index : std::nullopt;
  }
  const bool takes_coordinates = Is(node, {"GatherNd", "TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub",
                                           "TensorScatterMin", "TensorScatterMax"});
  return takes_coordinates ? InFirstColumn(scope, node.inputs[1]) : std::nullopt;
}

std::optional<Port> OwnIndex::InAll(const BodyScope& scope, Port port) const {
  const Place place = OriginOf(scope, port);
  const BodyScope& home = *place.scope;
  const Node& node = place.node();
  if (Is(node, {"Reshape", "ExpandDims", "Squeeze", "BroadcastTo"}) || IsIntegerCast(place) ||
      (Is(node, "Pack") && node.inputs.size() == 1)) {
    return InAll(home, node.inputs[0]);
  }
  if (Is(node, "StridedSlice") && place.InputType(0).rank() == 1 && TakesOneRow(node) &&
      IsConstant(home, node.inputs[1], 0)) {
    return InFirstColumn(home, node.inputs[0]);
  }
  // A subscript's gradient has `i < 0 ? i + size : i`.
  if (Is(node, "SelectV2")) {
    const Place test = OriginOf(home, node.inputs[0]);
    if (!Is(test.node(), "Less") || !IsConstant(*test.scope, test.node().inputs[1], 0)) return std::nullopt;
    const std::optional<Port> tested = InAll(*test.scope, test.node().inputs[0]);
    return tested && IsNeverNegative(*tested) ? InAll(home, node.inputs[2]) : std::nullopt;
  }
  const bool is_index = home.outer == nullptr && body_.type(place.port).rank() == 0 && DiffersOnEachTrip(place.port);
  return is_index ? std::optional(place.port) : std::nullopt;
}

std::optional<Port> OwnIndex::InFirstColumn(const BodyScope& scope, Port port) const {
  const Place place = OriginOf(scope, port);
  const BodyScope& home = *place.scope;
  const Node& node = place.node();
  const Type& type = home.graph.type(place.port);
  if (type.rank() < 1 || !type.is_static() || type.element_count() == 0) return std::nullopt;
  if (Is(node, "Pack") && IsLastAxis(node.attrs.Int("axis"), type)) return InAll(home, node.inputs[0]);
  if (Is(node, "ConcatV2")) {
    const Array* axis = home.graph.ConstantAt(node.inputs.back());
    return axis && IsLastAxis(axis->IntAt(0), type) ? InFirstColumn(home, node.inputs[0]) : std::nullopt;
  }
  if (Is(node, {"Reshape", "ExpandDims"}) || IsIntegerCast(place)) {
    const Type& before = place.InputType(0);
    if (before.rank() > 0 && before.dims().back() == type.dims().back()) return InFirstColumn(home, node.inputs[0]);
  }
  return InAll(home, place.port);
}

// A counter, moved and scaled by what is the same on every trip.
bool OwnIndex::DiffersOnEachTrip(Port port) const {
  const auto is_fixed = [&](Port operand) {
    const std::optional<int> i = body_.ArgumentIndex(body_.SkipIdentities(operand).node);
    return body_.ConstantAt(operand) != nullptr || (i && body_.IsInvariant(*i));
  };
  const auto is_factor = [&](Port operand) {
    const Array* constant = body_.ConstantAt(operand);
    return constant != nullptr && constant->IntAt(0) != 0;
  };
  for (port = body_.SkipIdentities(port); !body_.ArgumentIndex(port.node); port = body_.SkipIdentities(port)) {
    const Node& node = body_.node(port.node);
    if (!Is(node, {"AddV2", "Sub", "Mul"})) return false;
    const int fixed = is_fixed(node.inputs[0]) ? 0 : 1;
    if (!is_fixed(node.inputs[fixed]) || (Is(node, "Mul") && !is_factor(node.inputs[fixed]))) return false;
    port = node.inputs[1 - fixed];
  }
  return ConstantStep(body_, *body_.ArgumentIndex(port.node)).value_or(0) != 0;
}

bool OwnIndex::IsNeverNegative(Port index) const {
  const std::optional<int> counter = body_.ArgumentIndex(index.node);
  const std::optional<Sizes> start = counter ? inputs_[*counter].known_values() : std::nullopt;
  return start && start->front() >= 0 && ConstantStep(body_, *counter) > 0;
}

}  // namespace loopgrad::internal
