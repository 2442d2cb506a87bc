#include "loopgrad/ops/math/bits.h"

#include <cstring>
#include <limits>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

template <typename T>
T HeldInWidth(T count) {
  return std::clamp<T>(count, 0, 8 * sizeof(T) - 1);
}

template <typename Formula>
OpDef OnIntegers(const char* name, Formula formula) {
  return Primitive<Domain::kIntegers>(name, Cost::kCheap, formula);
}

absl::Status BitcastShape(ShapeContext& c) {
  const Type& x = c.input(0);
  const DType to = c.attrs().Get<DType>("type");
  if (!IsNumeric(to) || !IsNumeric(x.dtype())) return Unimplemented("cannot read ", x.dtype(), " as ", to);
  return c.Output(x.WithDType(to));
}

absl::Status BitcastKernel(KernelContext& c) {
  if (c.output().size() > 0) std::memcpy(c.output().raw(), c.input(0).raw(), c.output().bytes());
  return absl::OkStatus();
}

Tensors ExpandPopulationCount(const ExpandContext& c) {
  const Tensor bytes = Cast(Bitcast(ExpandDims(c.input(0), -1), kUInt8), kInt32);
  const Tensor bits = BitwiseAnd(RightShift(ExpandDims(bytes, -1), Iota(IntScalar(8))), 1);
  return {Cast(SizeOf(c.type(0).dtype()) == 1 ? Sum(bits, {-2, -1}) : Sum(bits, {-3, -2, -1}), kUInt8)};
}

// All is done on integers, as a processor that flushes subnormal numbers takes them for zero in comparisons too.
Tensors ExpandNextAfter(const ExpandContext& c) {
  const DType dtype = c.type(0).dtype();
  const bool is_wide = dtype == kFloat64;
  const DType integer = is_wide ? kInt64 : kInt32;
  const Tensor sign_bit =
      IntScalar(is_wide ? std::numeric_limits<int64_t>::min() : std::numeric_limits<int32_t>::min(), integer);
  // The floats in their order are consecutive places, with both zeros at 0.
  const auto place_of = [&](const Tensor& bits) { return Where(bits < 0, sign_bit - bits, bits); };
  const Tensor bits = Bitcast(c.input(0), integer);
  const Tensor from = place_of(bits);
  const Tensor to = place_of(Bitcast(c.input(1), integer));
  const Tensor next = Where(to > from, from + 1, from - 1);
  const Tensor moved = Bitcast(Where(next < 0 || from < 0, sign_bit - next, next), dtype);
  return {Where(IsNan(c.input(0)) || IsNan(c.input(1)), c.input(0) + c.input(1), Where(from == to, c.input(1), moved))};
}

}  // namespace

void AddBitOps(OpTable& table) {
  table.Add(OnIntegers("BitwiseAnd", []<typename T>(T x, T y) -> T { return x & y; }));
  table.Add(OnIntegers("BitwiseOr", []<typename T>(T x, T y) -> T { return x | y; }));
  table.Add(OnIntegers("BitwiseXor", []<typename T>(T x, T y) -> T { return x ^ y; }));
  table.Add(OnIntegers("LeftShift", []<typename T>(T x, T count) -> T { return x << HeldInWidth(count); }));
  table.Add(OnIntegers("RightShift", []<typename T>(T x, T count) -> T { return x >> HeldInWidth(count); }));
  OpDef invert = ElementwiseOp("Invert", 1, Domain::kIntegers, /*is_predicate=*/false, Cost::kCheap, nullptr);
  invert.expand = [](const ExpandContext& c) { return Tensors{BitwiseXor(c.input(0), -1)}; };
  table.Add(std::move(invert));
  table.Add({.name = "PopulationCount",
             .signature = "x: T -> y: uint8; T in integer",
             .traits = kZeroDerivative | kTakesEveryDType,
             .expand = ExpandPopulationCount});
  // Its twin takes every change of width too.
  table.Add({.name = "Bitcast",
             .signature = "input: T -> output: type; T in numeric, type: type",
             .shape = BitcastShape,
             .kernel = BitcastKernel,
             .vjp = [](VjpContext& c) { c.Add(0, c.cotangent()); },
             .needs_twin =
                 [](DType from, const Attrs& attrs) {
                   const DType to = attrs.Get<DType>("type");
                   return IsEmulated(from) || IsEmulated(to) || SizeOf(from) != SizeOf(to);
                 }});
  OpDef next = ElementwiseOp("NextAfter", "x1: T, x2: T -> output: T; T in float", Cost::kCheap,
                             [](const Point& p, const Tensor& d) { return p.by_x() ? d : Tensor(); });
  next.expand = ExpandNextAfter;
  table.Add(std::move(next));
}

}  // namespace internal

using internal::Op;

Tensor BitwiseAnd(const Operand& x, const Operand& y) { return Op("BitwiseAnd", {x, y}); }
Tensor BitwiseOr(const Operand& x, const Operand& y) { return Op("BitwiseOr", {x, y}); }
Tensor BitwiseXor(const Operand& x, const Operand& y) { return Op("BitwiseXor", {x, y}); }
Tensor BitwiseNot(const Operand& x) { return Op("Invert", {x}); }
Tensor PopulationCount(const Operand& x) { return Op("PopulationCount", {x}); }
Tensor LeftShift(const Operand& x, const Operand& count) { return Op("LeftShift", {x, count}); }
Tensor RightShift(const Operand& x, const Operand& count) { return Op("RightShift", {x, count}); }
Tensor Bitcast(const Operand& x, DType dtype) { return Op("Bitcast", {x}, {{"type", dtype}}); }
Tensor NextAfter(const Operand& x, const Operand& toward) { return Op("NextAfter", {x, toward}); }

}  // namespace loopgrad
