#include "loopgrad/ops/linalg/decompositions.h"

#include <array>
#include <limits>
#include <numbers>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/library/library.h"
#include "loopgrad/ops/linalg/adjoints.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/linalg/phases.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

using TypeSpan = absl::Span<const Type>;

// The type of a vector of `length` for each matrix.
Type VectorsOf(const MatrixType& a, Dim length) {
  if (!a.batch.has_rank()) return a.batch;
  Dims dims(a.batch.dims().begin(), a.batch.dims().end());
  dims.push_back(length);
  return Type::Tensor(a.batch.dtype(), std::move(dims));
}

// In the place of a factor that was not asked for.
Type Absent(const MatrixType& a) { return Type::Tensor(a.batch.dtype(), {0}); }

Dim ShorterSide(const MatrixType& a) { return a.rows.SameAs(a.columns) ? a.rows : Smaller(a.rows, a.columns); }

Tensor FirstColumns(const Tensor& x, const Tensor& count) { return x(kEllipsis, Slice(kOpen, count)); }
Tensor OtherColumns(const Tensor& x, const Tensor& count) { return x(kEllipsis, Slice(count, kOpen)); }
Tensor FirstRows(const Tensor& x, const Tensor& count) { return x(kEllipsis, Slice(kOpen, count), kAll); }

absl::Status QrShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::Of(c.input(0)));
  const Dim inner = c.attrs().Bool("full_matrices") ? a.rows : ShorterSide(a);
  c.outputs() = {MatrixType{a.batch, a.rows, inner}.type(), MatrixType{a.batch, inner, a.columns}.type()};
  return absl::OkStatus();
}

LibraryCall QrCall(TypeSpan inputs, TypeSpan outputs, const Attrs& /*attrs*/) {
  const MatrixType a = *MatrixType::Of(inputs[0]);
  return {LoopgradQr,
          "LoopgradQr",
          {AsParameter(a.batch.dtype()), a.batch.element_count(), a.rows, a.columns, outputs[0].dims().back()}};
}

// For a square `r` (Seeger et al., "Auto-Differentiating Linear Algebra", 2017).
Tensor TallQrGradient(const Tensor& q, const Tensor& r, const Tensor& dq, const Tensor& dr) {
  const Tensor sides = Adjoint(dq + MatMul(q, FromLowerTriangle(TimesAdjoint(r, dr) - AdjointTimes(dq, q))));
  return Adjoint(MaskedAlong(SolveTriangular(r, sides, {.lower = false}), sides, -2));
}

// The cotangent of the `first` columns of a product of Householder reflections, for that of the `rest`, which those
// settle (Sun and Bischof, "A Basis-Kernel Representation of Orthogonal Matrices", 1995).
Tensor ThroughCompletion(const Tensor& first, const Tensor& rest, const Tensor& cotangent) {
  const Tensor count = DimOf(first, -1);
  // A column that needed no reflection leaves the kernel singular, along a direction in which the sides are zero.
  const double nudged_one = 1 + RelativeWidth(Tie::kClosed, Real(first).dtype());
  const Tensor kernel = nudged_one * Eye(count, first.dtype()) - FirstRows(first, count);
  const Tensor weights = Solve(kernel, FirstRows(rest, count));
  const Tensor spin = MatMul(2 * rest + MatMul(first, weights), Turn(rest, cotangent));
  return -TimesAdjoint(spin, weights) - MatMul(rest, AdjointTimes(cotangent, first));
}

// The first columns of a wide matrix settle `q`, and the others are then `q` times those of `r`.
void QrVjp(VjpContext& c) {
  const MatrixType a = *MatrixType::Of(c.type(0));
  const Tensor inner = Minimum(DimOf(c.input(0), -2), DimOf(c.input(0), -1));
  const auto left = [&](const Tensor& x) { return FirstColumns(x, inner); };
  const auto right = [&](const Tensor& x) { return OtherColumns(x, inner); };
  Tensor q = c.output(0);
  Tensor r = c.output(1);
  Tensor dq = c.cotangent(0);
  Tensor dr = c.cotangent(1);
  if (c.attrs().Bool("full_matrices") && !IsAtMost(a.rows, a.columns)) {
    dq = c.has_cotangent(0) ? left(dq) + ThroughCompletion(left(q), right(q), right(dq)) : left(dq);
    q = left(q);
    r = FirstRows(r, inner);
    dr = FirstRows(dr, inner);
  }
  if (IsAtMost(a.columns, a.rows)) return c.Add(0, TallQrGradient(q, r, dq, dr));
  dq += TimesAdjoint(right(c.input(0)), right(dr));
  c.Add(0, Concatenate({TallQrGradient(q, left(r), dq, left(dr)), MatMul(q, right(dr))}, -1));
}

// The values are real, whatever their dtype.
Tensor DiagonalOfValues(VjpContext& c) { return CastTo(Diag(Real(c.cotangent(0))), c.output(0).dtype()); }

Tensors CotangentsOfVectors(const VjpContext& c, const Tensors& vectors, Tensors cotangents) {
  if (IsComplex(vectors[0].dtype()) && !c.attrs().Find(kStandInsAttr))
    cotangents.back() *= OneUnlessPhasesDiffer(vectors, cotangents);
  return CotangentsWithSpin(vectors, cotangents);
}

Tie TiesToLeaveOut(const VjpContext& c) { return c.attrs().Find(kNearTiesAttr) ? Tie::kNear : Tie::kExact; }

absl::Status EighShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::OfSquare(c.input(0)));
  c.outputs() = {VectorsOf(a, a.rows), c.attrs().Bool("compute_v") ? a.type() : Absent(a)};
  return absl::OkStatus();
}

LibraryCall EighCall(TypeSpan inputs, TypeSpan /*outputs*/, const Attrs& attrs) {
  const MatrixType a = *MatrixType::Of(inputs[0]);
  return {LoopgradEigh,
          "LoopgradEigh",
          {AsParameter(a.batch.dtype()), a.batch.element_count(), a.rows, attrs.Bool("compute_v")}};
}

// Only the lower triangle is read, so it has all the gradient.
void EighVjp(VjpContext& c) {
  const bool has_vectors = c.attrs().Bool("compute_v");
  const Tensor& values = c.output(0);
  const Tensor vectors = has_vectors ? c.output(1) : ApplyOp("SelfAdjointEigV2", {c.input(0)})[1];
  Tensor inner = DiagonalOfValues(c);
  if (has_vectors && c.has_cotangent(1)) {
    const Tensor cotangent = CotangentsOfVectors(c, {vectors}, {c.cotangent(1)})[0];
    inner += OverGaps(Turn(vectors, cotangent), values, Gap::kDifference, TiesToLeaveOut(c));
  }
  const Tensor symmetric = MaskedAlong(TimesAdjoint(MatMul(vectors, inner), vectors), inner, {-2, -1});
  c.Add(0, Tril(symmetric) + Tril(symmetric, -1));
}

absl::Status SvdShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::Of(c.input(0)));
  c.outputs() = {VectorsOf(a, ShorterSide(a))};
  for (const Dim side : {a.rows, a.columns}) {
    const MatrixType factor{a.batch, side, c.attrs().Bool("full_matrices") ? side : ShorterSide(a)};
    c.outputs().push_back(c.attrs().Bool("compute_uv") ? factor.type() : Absent(a));
  }
  return absl::OkStatus();
}

LibraryCall SvdCall(TypeSpan inputs, TypeSpan outputs, const Attrs& /*attrs*/) {
  const MatrixType a = *MatrixType::Of(inputs[0]);
  return {LoopgradSvd,
          "LoopgradSvd",
          {AsParameter(a.batch.dtype()), a.batch.element_count(), a.rows, a.columns, outputs[1].dims().back(),
           outputs[2].dims().back()}};
}

// The part of a cotangent of `columns` that leads out of their span, over the singular values.
Tensor OutOfSpanOver(const Tensor& columns, const Tensor& cotangent, const Tensor& values, const VjpContext& c) {
  const Tensor outside = OutOfSpan(columns, cotangent);
  return c.attrs().Find(kNearTiesAttr) ? OverGaps(outside, values, Gap::kValue, Tie::kNear)
                                       : Over(outside, CastTo(GapsOf(values, Gap::kValue), outside.dtype()));
}

// A matrix of ones and zeros that picks `count` columns of `a`, each the farthest from the span of those before.
Tensor Pivots(const Tensor& a, const Tensor& count) {
  const auto step = [&](const Tensor& k, const Tensor& rest, const Tensor& picks) {
    const Tensor sizes = Where(Sum(picks, -1) > 0, -1, Sum(Square(Abs(rest)), -2));
    const Tensor pick = ExpandDims(OneHot(ArgMax(sizes, -1), DimOf(a, -1), picks.dtype()), -1);
    const Tensor column = MatMul(rest, CastTo(pick, a.dtype()));
    const Tensor shares = DivNoNan(AdjointTimes(column, rest), AdjointTimes(column, column));
    return std::pair(rest - column * shares, picks + pick * OneHot(k, count, picks.dtype()));
  };
  const Tensor scaled = DivNoNan(a, CastTo(Max(Abs(a), {-2, -1}, {.keep_dims = true}), a.dtype()));
  const Tensor none = ZerosLike(FirstColumns(Real(AdjointTimes(a, a)), count));
  return CastTo(For(0, count, step, std::pair(scaled, none), {.name = "pivots"}).second, a.dtype());
}

// The gradient by `a` of the `extra` columns of its `u`. The routine has those from a Qr of its pivoted columns.
Tensor ExtraColumnsGradient(const Tensor& a, const Tensor& extra, const Tensor& cotangent) {
  const Tensor count = Minimum(DimOf(a, -2), DimOf(a, -1));
  const Tensor pivots = StopGradient(Pivots(StopGradient(a), count));
  const Results factors = ApplyOp("Qr", {MatMul(a, pivots)}, {{"full_matrices", true}});
  const Tensor first = FirstColumns(factors[0], count);
  const Tensor rest = OtherColumns(factors[0], count);
  const Tensor r = FirstRows(factors[1], count);
  // Where two pivots tie, the routine may have taken the other, and so has another basis of the same space.
  const Tensor of_rest = MatMul(cotangent, StopGradient(AdjointTimes(extra, rest)));
  return TimesAdjoint(TallQrGradient(first, r, ThroughCompletion(first, rest, of_rest), ZerosOf(r)), pivots);
}

// After Townsend, "Differentiating the Singular Value Decomposition" (2016). The turns of `u` and `v` together and
// against each other are kept apart, as only the first has a gap that closes at a repeated value.
void SvdVjp(VjpContext& c) {
  const MatrixType a = *MatrixType::Of(c.type(0));
  const bool has_vectors = c.attrs().Bool("compute_uv");
  const bool moves_vectors = has_vectors && (c.has_cotangent(1) || c.has_cotangent(2));
  const bool is_full = has_vectors && c.attrs().Bool("full_matrices") && !a.rows.SameAs(a.columns);
  const Tensors factors =
      has_vectors ? Tensors{c.output(0), c.output(1), c.output(2)} : ApplyOp("Svd", {c.input(0)}).all();
  const Tensor& s = factors[0];
  const auto thin = [&](const Tensor& x) { return is_full ? FirstColumns(x, DimOf(s, -1)) : x; };
  const auto extra = [&](const Tensor& x) { return OtherColumns(x, DimOf(s, -1)); };
  const Tensor u = thin(factors[1]);
  const Tensor v = thin(factors[2]);
  Tensor inner = DiagonalOfValues(c);
  const Tensors cotangents =
      moves_vectors ? CotangentsOfVectors(c, {u, v}, {thin(c.cotangent(1)), thin(c.cotangent(2))}) : Tensors();
  if (moves_vectors) {
    const Tensor of_u = Turn(u, cotangents[0]);
    const Tensor of_v = Turn(v, cotangents[1]);
    const Tie tie = TiesToLeaveOut(c);
    inner += OverGaps(of_u + of_v, s, Gap::kDifference, tie) + OverGaps(of_u - of_v, s, Gap::kSum, tie);
  }
  c.Add(0, MaskedAlong(TimesAdjoint(MatMul(u, inner), v), inner, {-2, -1}));
  if (!moves_vectors || a.rows.SameAs(a.columns)) return;
  if (!IsAtMost(a.rows, a.columns)) {
    c.Add(0, TimesAdjoint(OutOfSpanOver(u, cotangents[0], s, c), v));
    if (is_full && c.has_cotangent(1))
      c.Add(0, ExtraColumnsGradient(c.input(0), extra(c.output(1)), extra(c.cotangent(1))));
  }
  if (!IsAtMost(a.columns, a.rows)) {
    c.Add(0, TimesAdjoint(u, OutOfSpanOver(v, cotangents[1], s, c)));
    if (is_full && c.has_cotangent(2))
      c.Add(0, Adjoint(ExtraColumnsGradient(Adjoint(c.input(0)), extra(c.output(2)), extra(c.cotangent(2)))));
  }
}

// The Pade approximant of degree 13, which is exact to rounding up to this norm (Higham, "The Scaling and Squaring
// Method for the Matrix Exponential Revisited", 2005).
constexpr double kLargestPadeNorm = 5.37;

Tensor PadeExp(const Tensor& a) {
  constexpr int kDegree = 13;
  std::array<double, kDegree + 1> b = {1};
  for (int k = 1; k <= kDegree; ++k) b[k] = b[k - 1] * (kDegree + 1 - k) / (k * (2 * kDegree + 1 - k));
  const Tensor one = Eye(DimOf(a, -1), a.dtype());
  const Tensor a2 = MatMul(a, a);
  const Tensor a4 = MatMul(a2, a2);
  const Tensor a6 = MatMul(a4, a2);
  // The terms of degrees k, k + 2 and so on, over the power k.
  const auto every_other = [&](int k) {
    return MatMul(a6, b[k + 12] * a6 + b[k + 10] * a4 + b[k + 8] * a2) + b[k + 6] * a6 + b[k + 4] * a4 + b[k + 2] * a2 +
           b[k] * one;
  };
  const Tensor even = every_other(0);
  const Tensor odd = MatMul(a, every_other(1));
  return Solve(even - odd, even + odd);
}

}  // namespace

void AddDecompositionOps(OpTable& table) {
  table.Add({.name = "Qr",
             .signature = "input: T -> q: T, r: T; T in float, full_matrices: bool = false",
             .traits = kTakesEveryDType,
             .cost = Cost::kHeavy,
             .shape = QrShape,
             .vjp = QrVjp,
             .library_call = QrCall});
  table.Add(
      {.name = "Svd",
       .signature = "input: T -> s: T, u: T, v: T; T in float, compute_uv: bool = true, full_matrices: bool = false",
       .traits = kTakesEveryDType,
       .cost = Cost::kHeavy,
       .shape = SvdShape,
       .vjp = SvdVjp,
       .library_call = SvdCall});
  table.Add({.name = "SelfAdjointEigV2",
             .signature = "input: T -> e: T, v: T; T in float, compute_v: bool = true",
             .traits = kTakesEveryDType,
             .cost = Cost::kHeavy,
             .shape = EighShape,
             .vjp = EighVjp,
             .library_call = EighCall});
}

}  // namespace internal

QrFactors Qr(const Operand& a) {
  const internal::Results results = internal::ApplyOp("Qr", {a});
  return {results[0], results[1]};
}

// This and Eigh settle the phases again with ops, so that a saved graph has the same ones in TensorFlow.
SvdFactors Svd(const Operand& a) {
  const internal::Results results = internal::ApplyOp("Svd", {a});
  if (!internal::IsComplex(results[0].dtype())) return {.u = results[1], .s = results[0], .v = results[2]};
  const Tensor phases = internal::StandardPhases(results[2]);
  return {.u = results[1] * phases, .s = Real(results[0]), .v = results[2] * phases};
}

Eigenpairs Eigh(const Operand& a) {
  const internal::Results results = internal::ApplyOp("SelfAdjointEigV2", {a});
  if (!internal::IsComplex(results[0].dtype())) return {results[0], results[1]};
  return {Real(results[0]), results[1] * internal::StandardPhases(results[1])};
}

// Each matrix is halved until it is small enough, and its exponential is squared as often.
Tensor MatrixExp(const Operand& a) {
  const Tensor norm = StopGradient(Max(Sum(Abs(a), -2, {.keep_dims = true}), -1, {.keep_dims = true}));
  const Tensor is_finite = IsFinite(norm);
  const Tensor halvings =
      Where(is_finite, Maximum(Ceil(Log(norm / internal::kLargestPadeNorm) / std::numbers::ln2), 0), 0);
  const Tensor scaled = Where(is_finite, a, 0) * Cast(Pow(0.5, halvings), a.tensor().dtype());
  const Tensor counts = Cast(halvings, kInt32);
  const auto square = [&](Tensor i, Tensor power) { return Where(i < counts, MatMul(power, power), power); };
  const Tensor result = For(0, Max(counts), square, internal::PadeExp(scaled), {.name = "squaring"});
  return Where(is_finite, result, std::numeric_limits<double>::quiet_NaN());
}

}  // namespace loopgrad
