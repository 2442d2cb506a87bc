#include "loopgrad/ops/math/elementwise.h"

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace {

// TensorFlow has other ops for complex numbers, or none.
bool HasParts(const Operand& x) { return internal::IsComplex(x.tensor().dtype()); }

}  // namespace

using internal::Op;

Tensor Abs(const Operand& x) { return Op(HasParts(x) ? "ComplexAbs" : "Abs", {x}); }
Tensor Sign(const Operand& x) { return Op("Sign", {x}); }
Tensor Floor(const Operand& x) { return Op("Floor", {x}); }
Tensor Ceil(const Operand& x) { return Op("Ceil", {x}); }
// TensorFlow's Round gives wrong values for integers.
Tensor Round(const Operand& x) { return Op(internal::IsWhole(x.tensor().dtype()) ? "Identity" : "Round", {x}); }
Tensor Maximum(const Operand& x, const Operand& y) { return Op("Maximum", {x, y}); }
Tensor Minimum(const Operand& x, const Operand& y) { return Op("Minimum", {x, y}); }
Tensor FloorDiv(const Operand& x, const Operand& y) { return Op("FloorDiv", {x, y}); }
Tensor TruncateDiv(const Operand& x, const Operand& y) { return Op("TruncateDiv", {x, y}); }
Tensor TruncateMod(const Operand& x, const Operand& y) { return Op("TruncateMod", {x, y}); }

Tensor Square(const Operand& x) { return Op("Square", {x}); }
Tensor SquaredDifference(const Operand& x, const Operand& y) { return Op("SquaredDifference", {x, y}); }
Tensor Reciprocal(const Operand& x) { return Op("Reciprocal", {x}); }
Tensor Sqrt(const Operand& x) { return Op("Sqrt", {x}); }
Tensor Rsqrt(const Operand& x) { return Op("Rsqrt", {x}); }
Tensor Pow(const Operand& x, const Operand& y) { return Op("Pow", {x, y}); }
Tensor Exp(const Operand& x) { return Op("Exp", {x}); }
Tensor Expm1(const Operand& x) { return Op("Expm1", {x}); }
Tensor Log(const Operand& x) { return Op("Log", {x}); }
Tensor Log1p(const Operand& x) { return Op("Log1p", {x}); }
Tensor Sigmoid(const Operand& x) { return Op("Sigmoid", {x}); }
Tensor Softplus(const Operand& x) { return Op("Softplus", {x}); }
Tensor Softsign(const Operand& x) { return Op("Softsign", {x}); }

Tensor Sin(const Operand& x) { return Op("Sin", {x}); }
Tensor Cos(const Operand& x) { return Op("Cos", {x}); }
Tensor Tan(const Operand& x) { return Op("Tan", {x}); }
Tensor Asin(const Operand& x) { return Op("Asin", {x}); }
Tensor Acos(const Operand& x) { return Op("Acos", {x}); }
Tensor Atan(const Operand& x) { return Op("Atan", {x}); }
Tensor Atan2(const Operand& y, const Operand& x) { return Op("Atan2", {y, x}); }
Tensor Sinh(const Operand& x) { return Op("Sinh", {x}); }
Tensor Cosh(const Operand& x) { return Op("Cosh", {x}); }
Tensor Tanh(const Operand& x) { return Op("Tanh", {x}); }
Tensor Asinh(const Operand& x) { return Op("Asinh", {x}); }
Tensor Acosh(const Operand& x) { return Op("Acosh", {x}); }
Tensor Atanh(const Operand& x) { return Op("Atanh", {x}); }

Tensor Erf(const Operand& x) { return Op("Erf", {x}); }
Tensor Erfc(const Operand& x) { return Op("Erfc", {x}); }
Tensor Erfinv(const Operand& x) { return Op("Erfinv", {x}); }
Tensor Ndtri(const Operand& x) { return Op("Ndtri", {x}); }
Tensor Lgamma(const Operand& x) { return Op("Lgamma", {x}); }
Tensor Digamma(const Operand& x) { return Op("Digamma", {x}); }
Tensor Polygamma(const Operand& n, const Operand& x) { return Op("Polygamma", {n, x}); }

Tensor DivNoNan(const Operand& x, const Operand& y) { return Op("DivNoNan", {x, y}); }
Tensor MulNoNan(const Operand& x, const Operand& y) { return Op("MulNoNan", {x, y}); }
Tensor Xdivy(const Operand& x, const Operand& y) { return Op("Xdivy", {x, y}); }
Tensor Xlogy(const Operand& x, const Operand& y) { return Op("Xlogy", {x, y}); }
Tensor Xlog1py(const Operand& x, const Operand& y) { return Op("Xlog1py", {x, y}); }

Tensor IsNan(const Operand& x) { return HasParts(x) ? IsNan(Real(x)) || IsNan(Imag(x)) : Op("IsNan", {x}); }
Tensor IsInf(const Operand& x) { return HasParts(x) ? IsInf(Real(x)) || IsInf(Imag(x)) : Op("IsInf", {x}); }
Tensor IsFinite(const Operand& x) { return HasParts(x) ? IsFinite(Real(x)) && IsFinite(Imag(x)) : Op("IsFinite", {x}); }
Tensor Where(const Operand& condition, const Operand& x, const Operand& y) { return Op("SelectV2", {condition, x, y}); }
Tensor ZerosLike(const Operand& x) { return Op("ZerosLike", {x}); }
Tensor OnesLike(const Operand& x) { return Op("OnesLike", {x}); }
Tensor Clip(const Operand& x, const Operand& low, const Operand& high) { return Maximum(Minimum(x, high), low); }
Tensor Cast(const Operand& x, DType dtype) { return Op("Cast", {x}, {{"DstT", dtype}}); }
Tensor CheckNumerics(const Operand& x, std::string_view message) {
  return Op("CheckNumerics", {x}, {{"message", std::string(message)}});
}

}  // namespace loopgrad
