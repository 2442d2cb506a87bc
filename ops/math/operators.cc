#include "loopgrad/ops/math/operators.h"

#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace {

using internal::Op;

// Whether an op on the two is on integers.
bool AreIntegers(const Operand& a, const Operand& b) {
  for (const Operand* operand : {&a, &b}) {
    if (const Tensor* tensor = internal::TensorAccess::AsTensor(*operand)) return internal::IsWhole(tensor->dtype());
  }
  return internal::IsWhole(a.tensor().dtype()) && internal::IsWhole(b.tensor().dtype());
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) { return Op("AddV2", {a, b}); }
Tensor operator-(const Operand& a, const Operand& b) { return Op("Sub", {a, b}); }
Tensor operator*(const Operand& a, const Operand& b) { return Op("Mul", {a, b}); }
Tensor operator/(const Operand& a, const Operand& b) { return Op(AreIntegers(a, b) ? "FloorDiv" : "RealDiv", {a, b}); }
Tensor operator%(const Operand& a, const Operand& b) { return Op("FloorMod", {a, b}); }
Tensor operator-(const Operand& x) { return Op("Neg", {x}); }

Tensor& operator+=(Tensor& a, const Operand& b) { return a = a + b; }
Tensor& operator-=(Tensor& a, const Operand& b) { return a = a - b; }
Tensor& operator*=(Tensor& a, const Operand& b) { return a = a * b; }
Tensor& operator/=(Tensor& a, const Operand& b) { return a = a / b; }

Tensor operator<(const Operand& a, const Operand& b) { return Op("Less", {a, b}); }
Tensor operator<=(const Operand& a, const Operand& b) { return Op("LessEqual", {a, b}); }
Tensor operator>(const Operand& a, const Operand& b) { return Op("Greater", {a, b}); }
Tensor operator>=(const Operand& a, const Operand& b) { return Op("GreaterEqual", {a, b}); }
Tensor operator==(const Operand& a, const Operand& b) { return Op("Equal", {a, b}); }
Tensor operator!=(const Operand& a, const Operand& b) { return Op("NotEqual", {a, b}); }

Tensor operator&&(const Operand& a, const Operand& b) { return Op("LogicalAnd", {a, b}); }
Tensor operator||(const Operand& a, const Operand& b) { return Op("LogicalOr", {a, b}); }
Tensor operator!(const Operand& x) { return Op("LogicalNot", {x}); }

}  // namespace loopgrad
