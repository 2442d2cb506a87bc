// Elementwise ops that are short formulas in others.

#include <limits>

#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

using Unary = Tensor (*)(const Tensor& x);
using Binary = Tensor (*)(const Tensor& x, const Tensor& y);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr const char* kOfFloat = "x: T -> y: T; T in float";
constexpr const char* kOfNumber = "x: T -> y: T; T in numeric";
constexpr const char* kOfFloats = "x: T, y: T -> z: T; T in float";
constexpr const char* kFromResult = "y: T, dy: T -> z: T; T in float";
constexpr const char* kOfNumbers = "x: T, y: T -> z: T; T in numeric";

OpDef Composite(const char* name, const char* signature, Cost cost, Unary formula, Partial partial) {
  OpDef op = ElementwiseOp(name, signature, cost, partial);
  op.expand = [formula](const ExpandContext& c) { return Tensors{formula(c.input(0))}; };
  return op;
}

OpDef Composite(const char* name, const char* signature, Cost cost, Binary formula, Partial partial) {
  OpDef op = ElementwiseOp(name, signature, cost, partial);
  op.expand = [formula](const ExpandContext& c) { return Tensors{formula(c.input(0), c.input(1))}; };
  return op;
}

// A composite whose derivative is that of its formula.
OpDef Plain(const char* name, const char* signature, Cost cost, Binary formula) {
  OpDef op = Composite(name, signature, cost, formula, nullptr);
  op.traits = kElementwise;
  return op;
}

OpDef FloatTest(const char* name, Unary formula) {
  OpDef op = ElementwiseOp(name, 1, Domain::kFloats, /*is_predicate=*/true, Cost::kCheap, nullptr);
  op.expand = [formula](const ExpandContext& c) { return Tensors{formula(c.input(0))}; };
  return op;
}

Tensor SoftplusSlope(const Tensor& d, const Tensor& x) { return Times(d, Sigmoid(x)); }
Tensor SoftsignSlope(const Tensor& d, const Tensor& x) { return Over(d, Square(1 + Abs(x))); }

void AddPowers(OpTable& table) {
  table.Add(Composite(
      "Square", kOfNumber, Cost::kCheap, [](const Tensor& x) { return x * x; },
      [](const Point& p, const Tensor& d) { return Times(d, 2 * p.x); }));
  table.Add(Composite(
      "SquaredDifference", kOfNumbers, Cost::kCheap, [](const Tensor& x, const Tensor& y) { return Square(x - y); },
      [](const Point& p, const Tensor& d) {
        const Tensor by_x = Times(d, 2 * (p.x - p.y));
        return p.by_x() ? by_x : -by_x;
      }));
  table.Add(Composite(
      "Rsqrt", kOfFloat, Cost::kTranscendental, [](const Tensor& x) { return 1 / Sqrt(x); },
      [](const Point& p, const Tensor& d) { return Op("RsqrtGrad", {p.z, d}); }));
  table.Add(Composite(
      "Reciprocal", kOfFloat, Cost::kTranscendental, [](const Tensor& x) { return 1 / x; },
      [](const Point& p, const Tensor& d) { return Op("ReciprocalGrad", {p.z, d}); }));
  table.AddAlias("Inv", "Reciprocal");
}

void AddSoftFunctions(OpTable& table) {
  constexpr const char* kSignature = "features: T -> activations: T; T in float";
  table.Add(Composite(
      "Softplus", kSignature, Cost::kTranscendental,
      [](const Tensor& x) { return Maximum(x, 0) + Log1p(Exp(-Abs(x))); },
      [](const Point& p, const Tensor& d) { return SoftplusSlope(d, p.x); }));
  table.Add(Composite(
      "Softsign", kSignature, Cost::kTranscendental, [](const Tensor& x) { return x / (1 + Abs(x)); },
      [](const Point& p, const Tensor& d) { return SoftsignSlope(d, p.x); }));
}

// `y`, but `harmless` where `x` is zero and `y` is at or below `pole`. There the product is zero by decree alone, so
// it has no slope; wherever else `x` is zero it is smooth, and keeps its true slope.
Tensor AwayFromPole(const Point& p, double pole, double harmless) {
  return Where(p.x == 0 && !(p.y > pole && p.y < kInfinity), harmless, p.y);
}

Tensor XlogyPartial(const Point& p, const Tensor& d) {
  return Times(d, p.by_x() ? Log(AwayFromPole(p, 0, 1)) : Xdivy(p.x, p.y));
}

Tensor Xlog1pyPartial(const Point& p, const Tensor& d) {
  return Times(d, p.by_x() ? Log1p(AwayFromPole(p, -1, 0)) : Xdivy(p.x, 1 + p.y));
}

Tensor XdivyPartial(const Point& p, const Tensor& d) {
  if (!p.by_x()) return -TimesEither(d, Over(p.z, p.y));
  return TimesEither(d, Masked(1 / p.y, [&] { return p.x == 0; }));
}

Tensor MulNoNanPartial(const Point& p, const Tensor& d) {
  return TimesEither(d, p.by_x() ? p.y : Masked(p.x, [&] { return p.y == 0; }));
}

// Products and quotients that are zero where one operand is, whatever the other.
void AddGuardedProducts(OpTable& table) {
  table.Add(Composite(
      "DivNoNan", kOfFloats, Cost::kTranscendental,
      [](const Tensor& x, const Tensor& y) { return Where(y == 0, 0, x / y); },
      [](const Point& p, const Tensor& d) {
        const Tensor by_x = Where(p.y == 0, 0, Over(d, p.y));
        return p.by_x() ? by_x : -Times(by_x, p.z);
      }));
  // Derivatives are full of these two, so they have kernels.
  table.Add(Primitive<Domain::kFloats>(
      "MulNoNan", Cost::kCheap, []<typename T>(T x, T y) { return y == 0 ? T{0} : x * y; }, MulNoNanPartial));
  table.Add(Primitive<Domain::kFloats>(
      "Xdivy", Cost::kTranscendental, []<typename T>(T x, T y) { return x == 0 ? T{0} : x / y; }, XdivyPartial));
  table.Add(Composite(
      "Xlogy", kOfFloats, Cost::kTranscendental,
      [](const Tensor& x, const Tensor& y) { return Where(x == 0, 0, x * Log(y)); }, XlogyPartial));
  table.Add(Composite(
      "Xlog1py", kOfFloats, Cost::kTranscendental,
      [](const Tensor& x, const Tensor& y) { return Where(x == 0, 0, x * Log1p(y)); }, Xlog1pyPartial));
}

// The ops that TensorFlow's own gradients are written in.
void AddGradientOps(OpTable& table) {
  constexpr const char* kFromInput = "gradients: T, features: T -> backprops: T; T in float";
  table.Add(Plain("TanhGrad", kFromResult, Cost::kCheap,
                  [](const Tensor& y, const Tensor& d) { return Times(d, 1 - y * y); }));
  table.Add(Plain("SigmoidGrad", kFromResult, Cost::kCheap,
                  [](const Tensor& y, const Tensor& d) { return Times(d, y * (1 - y)); }));
  table.Add(Plain("SqrtGrad", kFromResult, Cost::kTranscendental,
                  [](const Tensor& y, const Tensor& d) { return Over(0.5 * d, y); }));
  table.Add(Plain("RsqrtGrad", kFromResult, Cost::kCheap,
                  [](const Tensor& y, const Tensor& d) { return Times(Times(d, -0.5 * y), y * y); }));
  table.Add(Plain("ReciprocalGrad", kFromResult, Cost::kCheap,
                  [](const Tensor& y, const Tensor& d) { return Times(d, -(y * y)); }));
  table.AddAlias("InvGrad", "ReciprocalGrad");
  table.Add(Plain("SoftplusGrad", kFromInput, Cost::kTranscendental, SoftplusSlope));
  table.Add(Plain("SoftsignGrad", kFromInput, Cost::kTranscendental, SoftsignSlope));
}

Tensors ExpandDiv(const ExpandContext& c) {
  return {Op(c.type(0).is_float() ? "RealDiv" : "TruncateDiv", {c.input(0), c.input(1)})};
}

Tensors ExpandApproximateEqual(const ExpandContext& c) {
  return {Abs(c.input(0) - c.input(1)) <= c.attrs().Get<float>("tolerance")};
}

}  // namespace

void AddElementwiseComposites(OpTable& table) {
  AddPowers(table);
  AddSoftFunctions(table);
  AddGuardedProducts(table);
  AddGradientOps(table);
  table.Add(FloatTest("IsInf", [](const Tensor& x) { return Abs(x) == kInfinity; }));
  table.Add(FloatTest("IsFinite", [](const Tensor& x) { return Abs(x) < kInfinity; }));
  table.Add(Composite(
      "Round", kOfNumber, Cost::kCheap, [](const Tensor& x) { return IsFloat(x.dtype()) ? Op("Rint", {x}) : x; },
      nullptr));
  table.Add({.name = "Div",
             .signature = kOfNumbers,
             .traits = kElementwise | kMayFail,
             .cost = Cost::kTranscendental,
             .expand = ExpandDiv});
  table.Add({.name = "ApproximateEqual",
             .signature = "x: T, y: T -> z: bool; T in float, tolerance: float = 1e-5",
             .traits = kElementwise | kZeroDerivative,
             .expand = ExpandApproximateEqual});
  table.Add({.name = "ClipByValue",
             .signature = "t: T, clip_value_min: T, clip_value_max: T -> output: T; T in numeric",
             .traits = kElementwise,
             .shape = BroadcastShape,
             .expand = [](const ExpandContext& c) { return Tensors{Clip(c.input(0), c.input(1), c.input(2))}; }});
  table.Add({.name = "OnesLike",
             .signature = "x: T -> y: T",
             .traits = kZeroDerivative | kReadsShapeOnly,
             .cost = Cost::kFree,
             .shape = BroadcastShape,
             .expand = [](const ExpandContext& c) { return Tensors{FilledAs(c.input(0), 1)}; }});
}

}  // namespace loopgrad::internal
