// The twins of ops on complex numbers.

#include <algorithm>
#include <string_view>

#include "loopgrad/graph/context.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/selection.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/emulation/complex_products.h"
#include "loopgrad/ops/emulation/twins.h"
#include "loopgrad/ops/linalg/adjoints.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

Tensor Scaled(const Tensor& z, const Operand& factor) { return Complex(Real(z) * factor, Imag(z) * factor); }
Tensor TimesI(const Tensor& z) { return Complex(-Imag(z), Real(z)); }

// For an op that treats the real and the imaginary parts of its inputs apart and alike.
Tensors PartByPart(const OpDef& op, const ExpandContext& c) {
  const auto on = [&](Tensor (*part)(const Operand&)) {
    Tensors inputs;
    for (const Tensor& x : c.inputs()) inputs.push_back(IsComplex(x.dtype()) ? part(x) : x);
    return ApplyToTensors(op, inputs, WithHeldDTypes(c.attrs())).all();
  };
  Tensors results = on(Real);
  const Tensors imaginary = on(Imag);
  for (size_t i = 0; i < results.size(); ++i) {
    if (IsFloat(results[i].dtype())) results[i] = Complex(results[i], imaginary[i]);
  }
  return results;
}

// For an op that is linear in each of its two inputs.
Tensor Bilinear(const OpDef& op, const ExpandContext& c) {
  const auto operand = [&](int i, std::string_view adjoint) {
    const auto* is_adjoint = c.attrs().FindAs<bool>(adjoint);
    return is_adjoint && *is_adjoint ? Conj(c.input(i)) : c.input(i);
  };
  const Tensor a = operand(0, "adj_x");
  const Tensor b = operand(1, "adj_y");
  const auto times = [&](const Tensor& x, const Tensor& y) {
    return ApplyToTensors(op, {x, y}, WithHeldDTypes(c.attrs()))[0];
  };
  return Complex(times(Real(a), Real(b)) - times(Imag(a), Imag(b)), times(Real(a), Imag(b)) + times(Imag(a), Real(b)));
}

// The divisor is scaled first, so that its square neither overflows nor vanishes.
Tensor Quotient(const ExpandContext& c) {
  const Tensor& y = c.input(1);
  const Tensor scale = StopGradient(Maximum(Abs(Real(y)), Abs(Imag(y))));
  const Tensor unit = Complex(Real(y) / scale, -Imag(y) / scale);
  return Scaled(c.input(0) * unit, 1 / (scale * (Square(Real(unit)) + Square(Imag(unit)))));
}

// For a `z` that is zero at those places unless it is not finite. Where it is, it keeps its slope.
Tensor ZeroWhere(const Tensor& places, const Tensor& z) { return Where(places && !IsFinite(z), 0, z); }

// The principal root. Each branch avoids the sum that would cancel.
Tensor SquareRoot(const Tensor& z) {
  const Tensor is_right = Real(z) >= 0;
  const Tensor larger = Sqrt(0.5 * (Where(is_right, Real(z), -Real(z)) + Abs(z)));
  const Tensor smaller = DivNoNan(Imag(z), 2 * larger);
  // The sign of a zero says which side of the cut it is on.
  const Tensor sign = Where(Atan2(Imag(z), -1) < 0, -OnesLike(larger), 1);
  return Complex(Where(is_right, larger, sign * smaller), Where(is_right, smaller, sign * larger));
}

// The inverse functions are after Kahan, "Branch Cuts for Complex Elementary Functions" (1987). Their sums leave the
// imaginary part alone, as the sign of its zero says which side of a cut it is on.
Tensor RootOfSum(const Tensor& z, double real) { return Sqrt(Complex(Real(z) + real, Imag(z))); }

Tensor InverseSine(const Tensor& z) {
  const Tensor below = RootOfSum(-z, 1);
  const Tensor above = RootOfSum(z, 1);
  return Complex(Atan2(Real(z), Real(below * above)), Asinh(Imag(Conj(below) * above)));
}

Tensor InverseCosine(const Tensor& z) {
  const Tensor below = RootOfSum(-z, 1);
  const Tensor above = RootOfSum(z, 1);
  return Complex(Atan2(Real(below * above), Real(z)), Asinh(Imag(Conj(above) * below)));
}

Tensor InverseHyperbolicCosine(const Tensor& z) {
  const Tensor below = RootOfSum(z, -1);
  const Tensor above = RootOfSum(z, 1);
  return Complex(Asinh(Real(Conj(below) * above)), 2 * Atan2(Imag(below), Real(above)));
}

// It is odd, and its real part loses no digits to the right of zero.
Tensor InverseHyperbolicTangent(const Tensor& z) {
  const Tensor sign = Where(Real(z) < 0, -OnesLike(Real(z)), 1);
  const Tensor x = sign * Real(z);
  const Tensor y = Imag(z);
  const Tensor distance = Abs(Complex(1 - x, y));
  const Tensor near_pole = Log(Abs(Complex(1 + x, y))) - Log(distance);
  const Tensor log_ratio = Where(distance < 0.5, near_pole, 0.5 * Log1p(4 * (x / distance) / distance));
  return Complex(0.5 * sign * log_ratio, 0.5 * (Atan2(y, 1 + x) + Atan2(y, 1 - x)));
}

// Zero has no logarithm, but its first few powers have derivatives.
Tensor Power(const ExpandContext& c) {
  const Tensor& x = c.input(0);
  const Tensor& y = c.input(1);
  const Tensor of_zero = Where(y == 0, 1, Where(y == 1, x, Where(y == 2, x * x, 0)));
  return Where(x == 0, of_zero, Exp(y * Log(x)));
}

// The real matrix in which each element x + iy of `a` is the block [[x, -y], [y, x]], or only that block's first
// column. It multiplies as `a` does, and is triangular or positive definite where `a` is.
Tensor Embedded(const Tensor& a, bool is_square) {
  const Tensor first = Stack({Real(a), Imag(a)}, -2);
  const Tensor blocks = is_square ? Stack({first, Stack({-Imag(a), Real(a)}, -2)}, -1) : first;
  const Tensor sizes = PackInts({2 * DimOf(a, -2), (is_square ? 2 : 1) * DimOf(a, -1)});
  return Reshape(blocks, Concatenate({ShapeOf(a)[Slice(kOpen, -2)], sizes}));
}

// The inverse of that, for first columns.
Tensor FromRows(const Tensor& rows) {
  return Complex(rows(kEllipsis, Slice(0, kOpen, 2), kAll), rows(kEllipsis, Slice(1, kOpen, 2), kAll));
}

Tensor Solved(const ExpandContext& c) {
  return FromRows(Op("MatrixSolve", {Embedded(c.input(0), true), Embedded(c.input(1), false)}, c.attrs()));
}

// Only a real diagonal leaves the embedding triangular, so each row is divided by its own.
Tensor SolvedTriangular(const ExpandContext& c) {
  const bool is_adjoint = c.attrs().Bool("adjoint");
  const bool is_lower = c.attrs().Bool("lower") != is_adjoint;
  const Tensor a = is_adjoint ? Adjoint(c.input(0)) : c.input(0);
  const Tensor diagonal = ExpandDims(Diagonal(a), -1);
  return FromRows(
      SolveTriangular(Embedded(a / diagonal, true), Embedded(c.input(1) / diagonal, false), {.lower = is_lower}));
}

Tensor CholeskyFactor(const ExpandContext& c) {
  const Tensor imaginary = Imag(c.input(0));
  const Tensor a = Complex(Real(c.input(0)), SetDiagonal(imaginary, ZerosLike(Diagonal(imaginary))));
  return FromRows(Cholesky(Embedded(a, true))(kEllipsis, Slice(0, kOpen, 2)));
}

Tensors Determinants(const OpDef& op, const ExpandContext& c) {
  if (const absl::Status status = MatrixType::OfSquare(c.type(0)).status(); !status.ok()) return {Tensor(status)};
  const Tensor pivots = SignedPivots(c.input(0));
  if (Is(op, "MatrixDeterminant")) return {Prod(pivots, -1)};
  return {Prod(Sign(pivots), -1), Complex(Sum(Log(Abs(pivots)), -1), 0)};
}

// TensorFlow's gradient kernels for these take the conjugate of the forward result.
Tensor OnConjugateResult(const OpDef& op, const ExpandContext& c) {
  return op.expand(ExpandContext({Conj(c.input(0)), c.input(1)}, c.attrs()))[0];
}

struct FunctionRule {
  OpName op;
  Tensor (*formula)(const Tensor& z, const Tensor& x, const Tensor& y);
};

// Functions of z = x + iy.
constexpr FunctionRule kFunctions[] = {
    {"Exp", [](auto&, auto& x, auto& y) { return Scaled(Complex(Cos(y), Sin(y)), Exp(x)); }},
    {"Expm1",
     [](auto&, auto& x, auto& y) { return Complex(Expm1(x) * Cos(y) - 2 * Square(Sin(0.5 * y)), Exp(x) * Sin(y)); }},
    {"Log", [](auto& z, auto&, auto&) { return Complex(Log(Abs(z)), Angle(z)); }},
    {"Log1p",
     [](auto& z, auto& x, auto& y) {
       return Complex(Where(Abs(z) < 0.5, 0.5 * Log1p(x * (2 + x) + y * y), Log(Abs(1 + z))), Angle(1 + z));
     }},
    {"Sqrt", [](auto& z, auto&, auto&) { return SquareRoot(z); }},
    {"Sin", [](auto&, auto& x, auto& y) { return Complex(Sin(x) * Cosh(y), Cos(x) * Sinh(y)); }},
    {"Cos", [](auto&, auto& x, auto& y) { return Complex(Cos(x) * Cosh(y), -Sin(x) * Sinh(y)); }},
    {"Tan", [](auto& z, auto&, auto&) { return -TimesI(Tanh(TimesI(z))); }},
    {"Sinh", [](auto&, auto& x, auto& y) { return Complex(Sinh(x) * Cos(y), Cosh(x) * Sin(y)); }},
    {"Cosh", [](auto&, auto& x, auto& y) { return Complex(Cosh(x) * Cos(y), Sinh(x) * Sin(y)); }},
    {"Tanh", [](auto&, auto& x, auto& y) { return Complex(Tanh(x), Tan(y)) / Complex(1, Tanh(x) * Tan(y)); }},
    {"Asin", [](auto& z, auto&, auto&) { return InverseSine(z); }},
    {"Acos", [](auto& z, auto&, auto&) { return InverseCosine(z); }},
    {"Atan", [](auto& z, auto&, auto&) { return -TimesI(InverseHyperbolicTangent(TimesI(z))); }},
    {"Asinh", [](auto& z, auto&, auto&) { return -TimesI(InverseSine(TimesI(z))); }},
    {"Acosh", [](auto& z, auto&, auto&) { return InverseHyperbolicCosine(z); }},
    {"Atanh", [](auto& z, auto&, auto&) { return InverseHyperbolicTangent(z); }},
    {"Sigmoid", [](auto& z, auto&, auto&) { return 1 / (1 + Exp(-z)); }},
    {"Sign", [](auto& z, auto& x, auto& y) { return Complex(DivNoNan(x, Abs(z)), DivNoNan(y, Abs(z))); }},
    {"Where", [](auto& z, auto&, auto&) { return ArgWhere(z != 0); }},
};

struct Rule {
  OpName op;
  Tensor (*formula)(const ExpandContext& c);
};

constexpr Rule kRules[] = {
    {"RealDiv", Quotient},
    {"Div", Quotient},
    {"Pow", Power},
    {"MulNoNan", [](auto& c) { return ZeroWhere(c.input(1) == 0, c.input(0) * c.input(1)); }},
    {"Xdivy", [](auto& c) { return ZeroWhere(c.input(0) == 0, c.input(0) / c.input(1)); }},
    {"Xlogy", [](auto& c) { return ZeroWhere(c.input(0) == 0, c.input(0) * Log(c.input(1))); }},
    {"Xlog1py", [](auto& c) { return ZeroWhere(c.input(0) == 0, c.input(0) * Log1p(c.input(1))); }},
    {"SquaredDifference", [](auto& c) { return (c.input(0) - c.input(1)) * Conj(c.input(0) - c.input(1)); }},
    {"Equal", [](auto& c) { return Real(c.input(0)) == Real(c.input(1)) && Imag(c.input(0)) == Imag(c.input(1)); }},
    {"NotEqual", [](auto& c) { return !(c.input(0) == c.input(1)); }},
    {"EuclideanNorm",
     [](auto& c) { return Complex(Op("EuclideanNorm", {Abs(c.input(0)), c.input(1)}, c.attrs()), 0); }},
    {"MatrixSolve", Solved},
    {"MatrixTriangularSolve", SolvedTriangular},
    {"Cholesky", CholeskyFactor},
    {"Cumprod", ComplexCumprod},
    {"Prod", ComplexProd},
    {"UnsortedSegmentProd", ComplexSegmentProd},
};

}  // namespace

Tensors EmulateComplex(const OpDef& op, const ExpandContext& c) {
  const Tensor& first = c.input(0);
  for (const FunctionRule& rule : kFunctions) {
    if (Is(op, rule.op)) return {rule.formula(first, Real(first), Imag(first))};
  }
  for (const Rule& rule : kRules) {
    if (Is(op, rule.op)) return {rule.formula(c)};
  }
  if (Is(op, {"MatrixDeterminant", "LogMatrixDeterminant"})) return Determinants(op, c);
  const bool is_product = op.has(kMultilinear);
  if (op.has(kLinear) || (is_product && c.input_count() == 1) || Is(op, "ClipByValue")) return PartByPart(op, c);
  if (is_product && c.input_count() == 2) return {Bilinear(op, c)};
  // The formulas of these composites hold for complex numbers too.
  if (Is(op, {"Square", "Rsqrt", "Reciprocal", "DivNoNan", "TanhGrad", "SigmoidGrad", "MatrixInverse", "SegmentProd"}))
    return op.expand(c);
  if (Is(op, {"ReciprocalGrad", "SqrtGrad", "RsqrtGrad"})) return {OnConjugateResult(op, c)};
  const DTypes dtypes = DTypesOf(TypesOf(c.inputs()));
  return {NoOpFor(*std::ranges::find_if(dtypes, IsComplex))};
}

}  // namespace loopgrad::internal
