// Values and errors of the elementwise ops, reductions, products and linear algebra. Expected values are closed forms
// or TensorFlow's.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"

namespace loopgrad::testing {
namespace {

using internal::Op;

TEST(Elementwise, Broadcasts) {
  EXPECT_TRUE(
      Is(Counting({2, 1, 2}) * Of({3, 1}, {1, 10, 100}), {2, 3, 2}, {1, 2, 10, 20, 100, 200, 3, 4, 30, 40, 300, 400}));
  EXPECT_TRUE(Is(Counting({2, 2, 2}) - Counting({2, 2}), {2, 2, 2}, {0, 0, 0, 0, 4, 4, 4, 4}));
  EXPECT_TRUE(Is(Counting({0, 1}) + Counting({3}), {0, 3}, {}));
  EXPECT_TRUE(Is(Where(Counting({2, 1}) > 1, Counting({2}), -1), {2, 2}, {-1, -1, 1, 2}));
  EXPECT_TRUE(Fails(Counting({2}) + Counting({3}), "do not broadcast"));
  EXPECT_TRUE(Fails(Counting({2}) + Counting({3}), "math_test.cc"));
  EXPECT_TRUE(Fails(Op("Equal", {Counting({2}), Counting({3})}, {{"incompatible_shape_error", false}}),
                    "incompatible_shape_error"));
}

TEST(Elementwise, DividesIntegersWithoutTrapping) {
  const Tensor x = Integers({7, -7, 7, -7, INT32_MIN});
  const Tensor y = Integers({2, 2, -2, -2, -1});
  EXPECT_TRUE(Is(x / y, {3, -4, -4, 3, INT32_MIN}));
  EXPECT_TRUE(Is(x % y, {1, 1, -1, -1, 0}));
  EXPECT_TRUE(Is(Op("Div", {x, y}), {3, -3, -3, 3, INT32_MIN}));
  EXPECT_TRUE(Is(TruncateMod(x, y), {1, -1, 1, -1, 0}));
  for (const char* op : {"FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod", "Div"})
    EXPECT_TRUE(Fails(Op(op, {x, 0}), "division by zero")) << op;
}

TEST(Elementwise, IntegersWrap) {
  EXPECT_TRUE(Is(Integers({INT32_MAX}) + 1, {INT32_MIN}));
  EXPECT_TRUE(Is(Abs(Integers({INT32_MIN, -3})), {INT32_MIN, 3}));
  EXPECT_TRUE(Is(Pow(Integers({-3, 0, 2}), Integers({3, 0, 32})), {-27, 1, 0}));
  EXPECT_TRUE(Fails(Pow(2, -1), "negative power"));
}

TEST(Elementwise, KeepsSpecialValues) {
  EXPECT_TRUE(Is(Maximum(Vector({kNan, 1, 1}), Vector({1, kNan, 2})), {kNan, kNan, 2}));
  EXPECT_TRUE(Is(Minimum(Vector({kNan, 1, 1}), Vector({1, kNan, 2})), {kNan, kNan, 1}));
  EXPECT_TRUE(Is(Sign(Vector({kNan, -kInf, 0})), {kNan, -1, 0}));
  EXPECT_TRUE(Is(Round(Vector({-1.5, 0.5, 2.5})), {-2, 0, 2}));
  EXPECT_TRUE(Is(Vector({-5.5, 5.5, 1}) % Vector({2, -2, 0}), {0.5, -0.5, kNan}));
  EXPECT_TRUE(Is(Sigmoid(Vector({-1000, 0, 1000})), {0, 0.5, 1}));
  EXPECT_TRUE(Is(Softplus(Vector({-100, 1000, -kInf})), {std::exp(-100), 1000, 0}));
  EXPECT_TRUE(Is(IsFinite(Vector({kNan, -kInf, 1})), {0, 0, 1}));
  EXPECT_TRUE(Is(IsInf(Vector({kNan, -kInf, 1})), {0, 1, 0}));
}

TEST(Elementwise, GuardedOpsGiveZeroAtTheirPoles) {
  EXPECT_TRUE(Is(DivNoNan(Vector({kNan, 6}), Vector({0, 2})), {0, 3}));
  EXPECT_TRUE(Is(MulNoNan(Vector({kInf, 6}), Vector({0, 2})), {0, 12}));
  EXPECT_TRUE(Is(Xlogy(Vector({0, 2}), Vector({0, std::numbers::e})), {0, 2}));
  EXPECT_TRUE(Is(Op("SqrtGrad", {Vector({0, kNan, 2}), Vector({0, 0, 8})}), {0, 0, 2}));
  EXPECT_TRUE(Is(Op("RsqrtGrad", {Vector({kInf, 2}), Vector({0, 1})}), {0, -4}));
  EXPECT_TRUE(Is(Op("ReciprocalGrad", {Vector({kInf, 3}), Vector({0, 1})}), {0, -9}));
}

TEST(Elementwise, SpecialFunctions) {
  EXPECT_TRUE(Is(Lgamma(Vector({5, -0.5, 0})), {std::log(24), std::log(2 * std::sqrt(std::numbers::pi)), kInf}));
  EXPECT_TRUE(IsScalar(Digamma(1.0), -std::numbers::egamma));
  EXPECT_TRUE(IsScalar(Polygamma(1, 1.0), std::numbers::pi * std::numbers::pi / 6));
  EXPECT_TRUE(IsScalar(Polygamma(1, -1e15 + 0.5), kNan));
  EXPECT_TRUE(Is(Erfinv(Erf(Vector({-1.5, 1e-30, 0.3, kInf}))), {-1.5, 1e-30, 0.3, kInf}));
  EXPECT_TRUE(IsScalar(Polygamma(2, kInf), 0));
  EXPECT_TRUE(IsScalar(Ndtri(0.975), 1.959963984540054));
  EXPECT_TRUE(Is(Ndtri(Vector({0, 1, -0.5, 1.5, kInf, kNan})), {-kInf, kInf, kNan, kNan, kNan, kNan}));
  EXPECT_TRUE(Is(Erfinv(Vector({-1, 1, -3, 1.5, kInf, kNan})), {-kInf, kInf, kNan, kNan, kNan, kNan}));
  EXPECT_TRUE(IsScalar(Atan2(1.0, -1.0), 0.75 * std::numbers::pi));
}

TEST(Cast, SaturatesAndRefusesWhatItCannotDo) {
  EXPECT_TRUE(Is(Integers({kNan, kInf, -1e30, -2.7, 2147483647.5}), {0, INT32_MAX, INT32_MIN, -2, INT32_MAX}));
  EXPECT_EQ(*Cast(1e30F, kInt64).Item<int64_t>(), INT64_MAX);
  EXPECT_TRUE(Is(Cast(Vector({kNan, 0, 0.1}), kBool), {1, 0, 1}));
  EXPECT_TRUE(Fails(Op("Cast", {1.0}, {{"DstT", kFloat32}, {"Truncate", true}}), "Truncate"));
  EXPECT_TRUE(Fails(Cast(1.0, internal::kString), "cannot cast to string"));
}

TEST(Cast, SizesKeepTheirSymbolsThroughIntegerArithmetic) {
  using internal::Type;
  const Type rows = Type::Tensor(kFloat64, {internal::Dim(), 3}).WithSymbols();
  const auto graph = internal::Trace("", nullptr, {rows}, [](const internal::Tensors& x) {
    const Tensor shape = Cast(Op("Shape", {x[0]}), kInt64) * Constant({1, 2}, kInt64) + Constant({0, 1}, kInt64);
    const Type filled = internal::TypeOf(Op("Fill", {shape, 0.0}));
    EXPECT_TRUE(filled.dim(0).SameAs(internal::TypeOf(x[0]).dim(0)));
    EXPECT_EQ(filled.dim(1), 7);
    return x;
  });
  EXPECT_TRUE(graph.ok());
}

TEST(Select, ChoosesWholeRows) {
  EXPECT_TRUE(Is(Op("Select", {Counting({2}) > 1, Counting({2, 2}), -Counting({2, 2})}), {2, 2}, {-1, -2, 3, 4}));
  EXPECT_TRUE(Fails(Op("Select", {Counting({3}) > 1, Counting({2, 3}), Counting({2, 3})}), "one element per row"));
}

TEST(CheckNumerics, NamesWhatItFound) {
  EXPECT_TRUE(Is(CheckNumerics(Counting({2}), "loss"), {1, 2}));
  EXPECT_TRUE(Fails(CheckNumerics(Vector({kNan, kInf}), "loss"), "loss: the tensor holds NaN and Inf"));
}

TEST(Reductions, CombineAnyAxes) {
  const Tensor x = Counting({2, 2, 3});
  EXPECT_TRUE(IsScalar(Sum(x), 78));
  EXPECT_TRUE(Is(Sum(x, {0, -1}), {30, 48}));
  EXPECT_TRUE(Is(Max(x, 1, {.keep_dims = true}), {2, 1, 3}, {4, 5, 6, 10, 11, 12}));
  EXPECT_TRUE(Is(Prod(x, {1, 2}), {720, 665280}));
  EXPECT_TRUE(Is(Mean(x, {0, 1}), {5.5, 6.5, 7.5}));
  EXPECT_TRUE(Is(All(x > 1, {1, 2}), {0, 1}));
  EXPECT_TRUE(Is(Any(x > 6, {1, 2}), {0, 1}));
  EXPECT_TRUE(IsScalar(Mean(Integers({-3, -4})), -3));
  EXPECT_TRUE(IsScalar(Min(Vector({1, kNan, 0})), kNan));
  EXPECT_TRUE(IsScalar(Norm(Vector({3, -4})), 5));
  EXPECT_TRUE(IsScalar(Variance(Vector({1, 2, 6})), 14.0 / 3));
  EXPECT_TRUE(Is(LogSumExp(Of({2, 2}, {1000, 1000, -kInf, -kInf}), 1), {1000 + std::numbers::ln2, -kInf}));
  EXPECT_TRUE(Fails(Sum(x, 3), "axis 3 is out of range"));
  EXPECT_TRUE(Fails(Sum(x, {2, -1}), "listed twice"));
}

TEST(Reductions, OfNothingGiveTheIdentity) {
  const Tensor none = Counting({0, 1});
  EXPECT_TRUE(Is(Sum(none, 0), {0}));
  EXPECT_TRUE(Is(Prod(none, 0), {1}));
  EXPECT_TRUE(Is(Max(none, 0), {-kInf}));
  EXPECT_TRUE(Is(Mean(none, 0), {kNan}));
  EXPECT_TRUE(Fails(ArgMax(none, 0), "axis 0 is empty"));
}

TEST(Reductions, FindTheFirstExtreme) {
  const Tensor x = Of({2, 4}, {kNan, 3, 1, 3, 2, 0, kNan, 0});
  EXPECT_TRUE(Is(ArgMax(x, 1), {1, 0}));
  EXPECT_TRUE(Is(ArgMin(x, 0), {1, 1, 0, 1}));
  EXPECT_TRUE(IsScalar(ArgMin(x), 5));
}

TEST(Cumulative, HonoursItsOptions) {
  EXPECT_TRUE(Is(Cumsum(Counting({2, 2})), {2, 2}, {1, 2, 4, 6}));
  EXPECT_TRUE(Is(Cumsum(Counting({3}), 0, {.reverse = true}), {6, 5, 3}));
  EXPECT_TRUE(Is(Cumprod(Counting({4}), -1, {.exclusive = true, .reverse = true}), {24, 12, 4, 1}));
  EXPECT_TRUE(Fails(Cumsum(1.0), "out of range"));
}

TEST(MatMul, FollowsNumPy) {
  const Tensor a = Counting({2, 3});
  EXPECT_TRUE(Is(MatMul(a, a, {.transpose_b = true}), {2, 2}, {14, 32, 32, 77}));
  EXPECT_TRUE(Is(MatMul(a, Counting({3})), {14, 32}));
  EXPECT_TRUE(Is(MatMul(Counting({2}), a), {9, 12, 15}));
  EXPECT_TRUE(IsScalar(MatMul(Counting({3}), Counting({3})), 14));
  EXPECT_TRUE(Is(MatMul(Counting({2, 1, 1, 2}), Counting({2, 2, 1})), {2, 2, 1, 1}, {5, 11, 11, 25}));
  EXPECT_TRUE(Is(MatMul(Counting({1, 0}), Counting({0, 2})), {1, 2}, {0, 0}));
  EXPECT_TRUE(Fails(MatMul(a, a), "has 3 columns, but the right one has 2 rows"));
}

TEST(MatMul, LargeFloatProductsAgreeWithIntegerOnes) {
  for (const MatMulOptions options : {MatMulOptions{false, false}, {false, true}, {true, false}, {true, true}}) {
    const Tensor a = Counting(options.transpose_a ? Shape{13, 11} : Shape{11, 13});
    const Tensor b = Counting(options.transpose_b ? Shape{17, 13} : Shape{13, 17});
    EXPECT_TRUE(
        IsScalar(All(Cast(MatMul(a, b, options), kInt64) == MatMul(Cast(a, kInt64), Cast(b, kInt64), options)), 1));
  }
}

TEST(Einsum, FollowsItsEquation) {
  const Tensor a = Counting({2, 2});
  EXPECT_TRUE(Is(Einsum("ij, jk", a, a), {2, 2}, {7, 10, 15, 22}));
  EXPECT_TRUE(Is(Einsum("ji", a), {2, 2}, {1, 3, 2, 4}));
  EXPECT_TRUE(IsScalar(Einsum("ii", a), 5));
  EXPECT_TRUE(Is(Einsum("iii->i", Counting({2, 2, 2})), {1, 8}));
  EXPECT_TRUE(Is(Einsum("ij->ii", a), {2, 2}, {3, 0, 0, 7}));
  EXPECT_TRUE(Is(Einsum("i,j->ji", Counting({2}), Counting({3})), {3, 2}, {1, 2, 2, 4, 3, 6}));
  EXPECT_TRUE(Is(Einsum("...i,...i->...", Counting({2, 1, 2}), a), {2, 2}, {5, 11, 11, 25}));
  EXPECT_TRUE(Fails(Einsum("ij,jk->ik", a, Counting({1, 2})), "'j' has the sizes 2 and 1"));
  EXPECT_TRUE(Fails(Einsum("ijk->i", a), "do not fit the shape [2,2]"));
  EXPECT_TRUE(Fails(Einsum("ij->k", a), "no operand has"));
  EXPECT_TRUE(Fails(Einsum("...i->i", a), "needs '...'"));
  EXPECT_TRUE(Fails(Einsum("i..j->i", a), "one letter per axis"));
}

TEST(LinearAlgebra, Solves) {
  const Tensor a = Of({2, 2}, {0, 2, 4, 1});
  EXPECT_TRUE(Is(Solve(a, Vector({4, 6})), {1, 2}));
  EXPECT_TRUE(Is(Op("MatrixInverse", {a}, {{"adjoint", true}}), {2, 2}, {-0.125, 0.5, 0.25, 0}));
  EXPECT_TRUE(Is(Inverse(Counting({0, 0})), {0, 0}, {}));
  EXPECT_TRUE(Is(SolveTriangular(Counting({2, 2}), Vector({1, 11})), {1, 2}));
  EXPECT_TRUE(Is(SolveTriangular(Counting({2, 2}), Vector({1, 10}), {.lower = false, .transpose = true}), {1, 2}));
  EXPECT_TRUE(
      Is(Op("BandedTriangularSolve", {Of({2, 3}, {1, 1, 1, 2, 3, 4}), Of({3, 1}, {1, 1, 1})}), {3, 1}, {1, -2, 9}));
  EXPECT_TRUE(Fails(Solve(Of({2, 2}, {1, 2, 2, 4}), Counting({2})), "not invertible"));
  EXPECT_TRUE(Fails(Solve(a, Counting({3})), "the right-hand side has 3"));
  EXPECT_TRUE(Fails(Inverse(Counting({2, 3})), "square"));
}

TEST(LinearAlgebra, Factors) {
  const Tensor factor = Cholesky(Of({2, 2}, {4, kNan, 2, 10}));
  EXPECT_TRUE(Is(factor, {2, 2}, {2, 0, 1, 3}));
  EXPECT_TRUE(Is(CholeskySolve(factor, Vector({8, 22})), {1, 2}));
  EXPECT_TRUE(Is(Cholesky(Of({2, 2}, {1, 2, 2, 1})), {2, 2}, {kNan, 0, kNan, kNan}));
  EXPECT_TRUE(Is(Det(Of({3, 2, 2}, {1, 2, 3, 4, 1, 2, 2, 4, 2, 0, 0, 3})), {-2, 0, 6}));
  EXPECT_TRUE(IsScalar(Det(Counting({0, 0})), 1));
  EXPECT_TRUE(IsScalar(LogAbsDet(1e200 * Eye(3)), 600 * std::numbers::ln10));
}

TEST(Diagonals, OneAtATime) {
  const Tensor a = Counting({2, 3});
  EXPECT_TRUE(Is(Diag(Counting({2}), -1), {3, 3}, {0, 0, 0, 1, 0, 0, 0, 2, 0}));
  EXPECT_TRUE(Is(Diag(Counting({0}), 1), {1, 1}, {0}));
  EXPECT_TRUE(Is(Diagonal(a, 1), {2, 6}));
  EXPECT_TRUE(Is(Diagonal(a, -1), {4}));
  EXPECT_TRUE(Is(Trace(Counting({2, 2, 2})), {5, 13}));
  EXPECT_TRUE(Is(SetDiagonal(a, Vector({-1}), 2), {2, 3}, {1, 2, -1, 4, 5, 6}));
  EXPECT_TRUE(Is(Tril(a), {2, 3}, {1, 0, 0, 4, 5, 0}));
  EXPECT_TRUE(Is(Triu(a, 1), {2, 3}, {0, 2, 3, 0, 0, 6}));
  EXPECT_TRUE(Is(Op("DiagPart", {Op("Diag", {a})}), {2, 3}, {1, 2, 3, 4, 5, 6}));
  EXPECT_TRUE(Fails(Diagonal(a, 3), "has no diagonal 3"));
  EXPECT_TRUE(Fails(SetDiagonal(a, Counting({3})), "do not fit"));
}

TEST(Diagonals, OfVeryDifferentScalesAreSolved) {
  const Tensor bands = Constant<float>({1e20F, 0, 1e-20F, 1, 0, 0}, {3, 2});
  const Tensor sides = Constant<float>({1e-20F, 0}, {2, 1});
  EXPECT_TRUE(Is(Cast(Op("TridiagonalSolve", {bands, sides}), kFloat64), {2, 1}, {1, 0}));
}

TEST(Diagonals, BandsAreAligned) {
  const Tensor a = Counting({3, 3});
  const auto band = [&](const char* align) {
    return Op("MatrixDiagPartV3", {a, {-1, 1}, -1}, {{"align", std::string(align)}});
  };
  EXPECT_TRUE(Is(band("RIGHT_LEFT"), {3, 3}, {-1, 2, 6, 1, 5, 9, 4, 8, -1}));
  EXPECT_TRUE(Is(band("LEFT_RIGHT"), {3, 3}, {2, 6, -1, 1, 5, 9, -1, 4, 8}));
  EXPECT_TRUE(
      Is(Op("MatrixDiagV3", {band("RIGHT_LEFT"), {-1, 1}, -1, -1, 0.5}), {3, 3}, {1, 2, 0.5, 4, 5, 6, 0.5, 8, 9}));
  EXPECT_TRUE(Fails(band("UP"), "align must be"));
  EXPECT_TRUE(Fails(Op("MatrixDiagV3", {Counting({3}), 0, 2, 2, 0}), "do not fit"));
}

}  // namespace
}  // namespace loopgrad::testing
