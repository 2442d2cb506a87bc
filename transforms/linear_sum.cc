#include "loopgrad/transforms/linear_sum.h"

#include <algorithm>
#include <vector>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {

std::optional<Port> GraphInPlace::Outside(Port port) const {
  const std::optional<int> argument = owner ? graph.ArgumentIndex(port.node) : std::nullopt;
  if (!argument || (owner->op->role == Role::kWhile && !WhileOp(*owner).variable(*argument).is_invariant))
    return std::nullopt;
  return ControlOp(*owner).operands()[*argument];
}

LinearSum& LinearSum::Add(Dim number) {
  constant_ += number;
  return *this;
}

Dim LinearSum::value() const { return factors_.empty() ? constant_ : Dim(); }

LinearSum& LinearSum::Add(const IntElement& element, Dim factor, int steps) {
  const auto [place, port, index] = element;
  const std::optional<Dims> values = PeekInts(place->graph.type(port));
  if (values && (*values)[index].is_fixed()) return Add(factor * (*values)[index]);
  if (const std::optional<Port> outside = place->Outside(port))
    return Add({place->outer, *outside, index}, factor, steps);
  if (steps > 0 && AddOperands(element, factor, steps - 1)) return *this;
  const auto entry = factors_.try_emplace(element, 0).first;
  entry->second += factor;
  if (entry->second == 0) factors_.erase(entry);
  return *this;
}

bool LinearSum::AddOperands(const IntElement& element, Dim factor, int steps) {
  const Node& node = element.place->graph.node(element.port.node);
  const std::vector<Type> types = element.place->graph.types(node.inputs);
  const auto is_listed = [](const Type& type) { return IsInteger(type.dtype()) && type.is_static(); };
  if (node.inputs.empty() || node.typing == Typing::kDeferred || !std::ranges::all_of(types, is_listed)) return false;
  const auto operand = [&](int i) {
    return IntElement{element.place, node.inputs[i], types[i].element_count() == 1 ? 0 : element.index};
  };
  if (Is(node, {"Cast", "Neg", "Reshape"})) {
    Add(operand(0), Is(node, "Neg") ? 0 - factor : factor, steps);
    return true;
  }
  if (Is(node, "ConcatV2") && (node.outputs[0].rank() == 1 || types.back().known_values() == Sizes{0})) {
    int piece = 0;
    int64_t index = element.index;
    for (; index >= types[piece].element_count().value(); ++piece) index -= types[piece].element_count().value();
    Add({element.place, node.inputs[piece], index}, factor, steps);
    return true;
  }
  if (node.outputs[0].rank() > 1) return false;
  if (Is(node, {"AddV2", "Sub"})) {
    Add(operand(0), factor, steps).Add(operand(1), Is(node, "Sub") ? 0 - factor : factor, steps);
    return true;
  }
  for (int i = 0; i < 2 && Is(node, "Mul"); ++i) {
    const std::optional<Dims> scales = types[i].fixed_values();
    if (!scales) continue;
    Add(operand(1 - i), factor * (*scales)[operand(i).index], steps);
    return true;
  }
  return false;
}

}  // namespace loopgrad::internal
