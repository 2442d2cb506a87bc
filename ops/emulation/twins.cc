#include "loopgrad/ops/emulation/twins.h"

#include <algorithm>
#include <optional>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

bool HandsValuesOn(const OpDef& op) {
  const auto is_container = [](const Signature::Argument& argument) {
    return argument.dtype == kVariant || argument.dtype == kResource ||
           (!argument.type_attr.empty() && argument.admits(kVariant));
  };
  return op.role != Role::kOrdinary || op.has(kTakesEveryDType | kReadsShapeOnly) ||
         std::ranges::any_of(op.signature.inputs(), is_container) ||
         std::ranges::any_of(op.signature.outputs(), is_container);
}

Tensors Emulate(const OpDef& op, const ExpandContext& c) {
  if (Is(op, "Cast")) return {EmulateCast(c.input(0), c.attrs().Get<DType>("DstT"))};
  if (Is(op, "Bitcast")) return {EmulateBitcast(c.input(0), c.attrs().Get<DType>("type"))};
  return std::ranges::any_of(c.inputs(), IsComplex, &Tensor::dtype) ? EmulateComplex(op, c) : EmulateIntegers(op, c);
}

}  // namespace

std::optional<OpDef> TwinOf(const OpDef& op) {
  if (HandsValuesOn(op)) return std::nullopt;
  return OpDef{.name = op.name,
               .signature = op.signature,
               .traits = op.traits & (kElementwise | kLinear | kMayFail | kReadsState),
               .cost = op.cost,
               .expand = [&op](const ExpandContext& c) { return Emulate(op, c); },
               // Going back through the elimination would be silently wrong at a pivot of zero.
               .vjp = Is(op, "MatrixDeterminant") ? op.vjp : nullptr};
}

Attrs WithHeldDTypes(const Attrs& attrs) {
  Attrs held = attrs;
  for (const auto& [name, value] : attrs) {
    if (const auto* dtype = std::get_if<DType>(&value)) held.Set(name, HeldAs(*dtype));
  }
  return held;
}

Tensor NoOpFor(DType dtype) { return Tensor(Unimplemented("loopgrad does not have this op for ", dtype)); }

}  // namespace loopgrad::internal
