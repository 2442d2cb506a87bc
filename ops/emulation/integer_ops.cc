// The twins of ops on small and unsigned integers, and those of the casts.

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/emulation/twins.h"
#include "loopgrad/ops/math/bits.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kTopBit = std::numeric_limits<int64_t>::min();

int64_t BitsOf(DType dtype) { return static_cast<int64_t>(8 * SizeOf(dtype)); }

// The integers `held`, but no further out than `dtype` goes. Not for uint64.
Tensor Saturated(const Tensor& held, DType dtype) {
  const int64_t count = int64_t{1} << BitsOf(dtype);
  const int64_t lowest = IsUnsigned(dtype) ? 0 : -count / 2;
  return Clip(held, lowest, lowest + count - 1);
}

// With their top bits flipped, the bits of uint64s are in the order of their values. Flipping again undoes it.
Tensor Flipped(const Tensor& bits) { return BitwiseXor(bits, kTopBit); }

// With zeros coming in, for a `count` from 0 to 63.
Tensor UnsignedRightShift(const Tensor& bits, const Operand& count) {
  const Tensor vacated = LeftShift(RightShift(kTopBit, Constant(count, kInt64)), 1);
  return BitwiseAnd(RightShift(bits, count), BitwiseNot(vacated));
}

// Half of `x` is a signed number, and twice its quotient is short by 1 at most (Warren, "Hacker's Delight", 9-3).
Tensor UnsignedQuotient(const Tensor& x, const Tensor& y) {
  const Tensor estimate = Where(y < 0, 0, 2 * TruncateDiv(UnsignedRightShift(x, 1), y));
  return estimate + Cast(Flipped(x - estimate * y) >= Flipped(y), kInt64);
}

bool TakesExtremes(const OpDef& op) { return Is(op, {"Max", "Min", "UnsortedSegmentMax", "UnsortedSegmentMin"}); }

bool OnlyOrders(const OpDef& op) {
  return TakesExtremes(op) ||
         Is(op, {"Less", "LessEqual", "Greater", "GreaterEqual", "Maximum", "Minimum", "ClipByValue", "ArgMax",
                 "ArgMin", "TopKV2", "LowerBound", "UpperBound", "TensorScatterMax", "TensorScatterMin"});
}

// Whether the bits of its results are the same for signed and for unsigned numbers.
bool IgnoresSigns(const OpDef& op) {
  return (op.has(kLinear | kMultilinear) && !Is(op, {"Mean", "SegmentMean"})) ||
         Is(op, {"Equal", "NotEqual", "Square", "SquaredDifference", "Prod", "Cumprod", "SegmentProd",
                 "UnsortedSegmentProd", "Where", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert", "LeftShift"});
}

// For the ops on uint64 that neither only order nor ignore signs.
Tensor OnUnsignedBits(const OpDef& op, const Tensors& x) {
  if (Is(op, {"Div", "FloorDiv", "TruncateDiv"})) return UnsignedQuotient(x[0], x[1]);
  if (Is(op, {"FloorMod", "TruncateMod"})) return x[0] - UnsignedQuotient(x[0], x[1]) * x[1];
  if (Is(op, "RightShift")) return UnsignedRightShift(x[0], x[1]);
  if (Is(op, "Sign")) return Cast(x[0] != 0, kInt64);
  return Is(op, "Abs") ? x[0] : NoOpFor(kUInt64);
}

// The bits of each element, as an integer of its own width that may be signed.
Tensor AsIntegers(const Tensor& x) {
  return IsFloat(x.dtype()) ? Bitcast(x, x.dtype() == kFloat32 ? kInt32 : kInt64) : x;
}

// The low bits of `bits` as `dtype`.
Tensor FromIntegers(const Tensor& bits, DType dtype) {
  return IsFloat(dtype) ? Bitcast(CastTo(bits, dtype == kFloat32 ? kInt32 : kInt64), dtype) : CastTo(bits, dtype);
}

// The last axis of `x`, which must have `count` elements.
Tensors PartsOf(const Tensor& x, int64_t count) { return Unstack(x, static_cast<int>(count), -1); }

}  // namespace

Tensor WrappedAs(const Tensor& held, DType dtype) {
  if (dtype == kUInt64) return held;
  const int64_t spare = BitsOf(held.dtype()) - BitsOf(dtype);
  return IsUnsigned(dtype) ? BitwiseAnd(held, (int64_t{1} << BitsOf(dtype)) - 1)
                           : RightShift(LeftShift(held, spare), spare);
}

Tensors EmulateIntegers(const OpDef& op, const ExpandContext& c) {
  const absl::StatusOr<std::vector<DType>> dtypes = op.signature.OutputDTypes(DTypesOf(TypesOf(c.inputs())), c.attrs());
  if (!dtypes.ok()) return {Tensor(dtypes.status())};
  if (const auto complex = std::ranges::find_if(*dtypes, IsComplex); complex != dtypes->end())
    return {NoOpFor(*complex)};
  const DType own = c.input(0).dtype();
  const bool flips = own == kUInt64 && OnlyOrders(op);
  Tensors held;
  for (int i = 0; i < c.input_count(); ++i) {
    const Tensor& x = c.input(i);
    held.push_back(op.signature.InputAt(i, c.input_count())->type_attr.empty() ? x : CastTo(x, HeldAs(x.dtype())));
    if (flips && x.dtype() == kUInt64) held.back() = Flipped(held.back());
  }
  if (Is(op, {"LeftShift", "RightShift"}))
    held[1] = Clip(own == kUInt64 ? Where(held[1] < 0, 63, held[1]) : held[1], 0, BitsOf(own) - 1);
  Attrs attrs = WithHeldDTypes(c.attrs());
  // Each of these numbers takes one word of the stream, not two.
  if (Is(op, {"StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2"}) && dtypes->front() == kUInt32)
    attrs.Set("dtype", kInt32);
  const bool needs_own_rule = own == kUInt64 && !flips && !IgnoresSigns(op);
  Tensors results =
      needs_own_rule ? Tensors{OnUnsignedBits(op, held)} : ApplyToTensors(op, held, std::move(attrs)).all();
  for (size_t i = 0; i < results.size() && results[i].ok(); ++i) {
    const DType dtype = (*dtypes)[i];
    if (!IsEmulated(dtype)) continue;
    if (flips && dtype == kUInt64) results[i] = Flipped(results[i]);
    // The extreme of no elements is the end of the range.
    if (TakesExtremes(op) && dtype != kUInt64) results[i] = Saturated(results[i], dtype);
    results[i] = CastTo(results[i], dtype);
  }
  return results;
}

Tensor EmulateCast(const Tensor& x, DType dtype) {
  const DType from = x.dtype();
  if (dtype == kBool) return x != 0;
  if (IsComplex(dtype)) {
    const Tensor real = CastTo(Real(x), HeldAs(dtype));
    return IsComplex(from) ? Complex(real, CastTo(Imag(x), HeldAs(dtype))) : Complex(real, 0);
  }
  if (IsComplex(from)) return CastTo(Real(x), dtype);
  if (from == kUInt64) {
    // The lowest bit stays, as it may decide the rounding.
    const Tensor bits = Cast(x, kInt64);
    return Where(bits < 0, 2 * Cast(BitwiseOr(UnsignedRightShift(bits, 1), BitwiseAnd(bits, 1)), dtype),
                 Cast(bits, dtype));
  }
  if (IsEmulated(from)) return Cast(Cast(x, HeldAs(from)), dtype);
  if (dtype != kUInt64) return Cast(Saturated(Cast(x, HeldAs(dtype)), dtype), dtype);
  if (from == kBool) return Cast(Cast(x, kInt64), dtype);
  return Cast(Where(x >= 0x1p63, Flipped(Cast(x - 0x1p63, kInt64)), Maximum(Cast(x, kInt64), 0)), dtype);
}

Tensor EmulateBitcast(const Tensor& x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype) return x;
  if (!IsNumeric(HeldAs(dtype))) return NoOpFor(dtype);
  const int64_t own = BitsOf(from);
  const int64_t wanted = BitsOf(dtype);
  if (IsComplex(from)) {
    const Tensor pairs = Stack({Real(x), Imag(x)}, -1);
    // Anything narrower than a part would leave two new axes.
    return wanted >= own / 2 && wanted <= own ? Bitcast(pairs, dtype) : NoOpFor(from);
  }
  if (IsComplex(dtype)) {
    if (own != wanted && own != wanted / 2) return NoOpFor(dtype);
    const Tensors parts = PartsOf(Bitcast(x, HeldAs(dtype)), 2);
    return Complex(parts[0], parts[1]);
  }
  if (own == wanted) return FromIntegers(AsIntegers(x), dtype);
  const Tensor bits = CastTo(AsIntegers(x), kInt64);
  if (own > wanted)
    return FromIntegers(RightShift(ExpandDims(bits, -1), wanted * Iota(IntScalar(own / wanted, kInt64))), dtype);
  Tensor joined = IntScalar(0, kInt64);
  int64_t shift = 0;
  for (const Tensor& part : PartsOf(BitwiseAnd(bits, (int64_t{1} << own) - 1), wanted / own)) {
    joined = BitwiseOr(joined, LeftShift(part, std::exchange(shift, shift + own)));
  }
  return FromIntegers(joined, dtype);
}

}  // namespace loopgrad::internal
