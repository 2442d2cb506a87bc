#include "loopgrad/compiler/lowering/representation.h"

#include "loopgrad/ops/control/bodies.h"

namespace loopgrad::internal::native {

bool IsUpdatedByIndex(const FuncGraph& graph, Port port) {
  const Node& node = graph.node(port.node);
  if (Is(node, {"TensorScatterUpdate", "TensorScatterAdd", "TensorScatterMin", "TensorScatterMax"})) {
    return graph.ConstantAt(node.inputs[1]) == nullptr;
  }
  if (!node.op->is_control_flow()) return false;
  const std::vector<Function> bodies =
      node.op->role == Role::kWhile ? std::vector{WhileOp(node).body()} : node.functions();
  return std::ranges::any_of(
      bodies, [&](const Function& body) { return IsUpdatedByIndex(*body, body->results()[port.index]); });
}

Representation::Representation(Builder& b, const Type& type, const ListForm& list, bool is_indexed)
    : b_(b), type_(type), list_(list), is_in_registers_(IsDenseType(type) && b.IsSmall(DimsOf(type))) {
  if (is_in_registers_ && is_indexed) is_in_registers_ = type.element_count().value() <= kMaxCheaplyStored;
}

StorageId Representation::NewStorage() const {
  if (list_.is_on_tape || list_.shared != kNone) return kNone;
  if (list_.item) return b_.Add({Storage::Kind::kList, list_.item->dtype(), list_.item->element_count()});
  if (!IsDenseType(type_)) return NewBox(b_, type_).storage;
  return is_in_registers_ ? kNone : b_.NewBuffer(type_.dtype(), type_.element_count()).storage;
}

void Representation::Move(const FlatValue& flat, StorageId to) const {
  if (flat.storage == kNone) return;
  b_.Emit(Copy{{flat.storage}, {to}, list_.item ? flat.values[0] : kNone, list_.item ? b_.AddSite() : kNone});
}

FlatValue Representation::Flatten(const Lowered& value) const {
  FlatValue flat;
  if (IsDenseType(type_)) {
    const Dense x = AsDense(b_, value, type_);
    if (!is_in_registers_) return {.storage = MutableCopy(b_, x).storage};
    for (const Interval run : VectorRuns(b_, x->dtype, x->shape)) flat.values.push_back(PackRun(b_, x->scalars, run));
    return flat;
  }
  if (const auto* taped = std::get_if<TapeList>(&value)) return {{taped->length, taped->top}};
  const auto* list = std::get_if<RawList>(&value);
  if (list_.shared != kNone) return {{list->length}};
  flat = list ? FlatValue{{list->length}, list->storage} : FlatValue{.storage = AsBox(b_, value).storage};
  const StorageId own = NewStorage();
  Move(flat, own);
  return {flat.values, own};
}

Lowered Representation::Unflatten(const FlatValue& flat) const {
  if (list_.is_on_tape) return TapeList{flat.values[0], flat.values[1]};
  if (list_.item) {
    const Dim length = type_.length();
    return RawList{list_.shared == kNone ? flat.storage : list_.shared,
                   length.is_fixed() ? b_.Int(length) : flat.values[0], list_.item->dtype(), DimsOf(*list_.item)};
  }
  if (!IsDenseType(type_)) return Box{flat.storage};
  if (flat.storage != kNone) return FromMemory(b_, type_.dtype(), DimsOf(type_), {flat.storage});
  ValueIds scalars;
  for (ValueId vector : flat.values) b_.Unpack(vector, scalars);
  return FromScalars(b_, type_.dtype(), DimsOf(type_), std::move(scalars));
}

}  // namespace loopgrad::internal::native
