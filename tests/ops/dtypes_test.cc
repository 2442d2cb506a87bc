// Complex numbers and the small and unsigned integers, against C++'s own.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <complex>
#include <numbers>
#include <numeric>
#include <utility>

#include "loopgrad/graph/array.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using C = std::complex<double>;

const std::vector<C> kPoints = {{0.3, 0.8}, {-1.2, 0.4}, {-0.5, -2}, {0, 1.5}, {2, 0}};

Tensor Complexes(const std::vector<C>& values) { return Constant(values, {std::ssize(values)}); }

Tensor AsPairs(const Tensor& z) { return Stack({Real(z), Imag(z)}, -1); }
Tensor FromPairs(const Tensor& x) { return Complex(x(kEllipsis, 0), x(kEllipsis, 1)); }

// `function` has the values of `expected` on every engine, and the derivatives that finite differences give.
void ExpectFunction(const std::function<Tensor(const Tensor&)>& function, const std::function<C(C)>& expected) {
  std::vector<C> values;
  for (const C z : kPoints) values.push_back(expected(z));
  EXPECT_TRUE(Succeeds(
      Compare(EveryWay([&](const Tensors& z) { return function(z[0]); }, {Complexes(kPoints)}), Complexes(values))));
  const Program on_pairs = [&](const Tensors& x) { return Tensors{AsPairs(function(FromPairs(x[0])))}; };
  EXPECT_TRUE(Succeeds(Trial(on_pairs, {AsPairs(Complexes(kPoints))}).CheckDerivatives()));
}

TEST(ComplexNumbers, HaveTheFunctionsOfTheStandardLibrary) {
  ExpectFunction([](auto& z) { return Exp(z) / (z * z + 3) - Conj(z); },
                 [](C z) { return std::exp(z) / (z * z + 3.0) - std::conj(z); });
  ExpectFunction([](auto& z) { return Sqrt(z) + Log(z) * Log1p(z) + Expm1(z); },
                 [](C z) { return std::sqrt(z) + std::log(z) * std::log(1.0 + z) + std::exp(z) - 1.0; });
  ExpectFunction([](auto& z) { return Sin(z) + Cos(z) * Tan(z) * z; },
                 [](C z) { return std::sin(z) + std::cos(z) * std::tan(z) * z; });
  ExpectFunction([](auto& z) { return Sinh(z) * Cosh(z) + Tanh(z) + Sigmoid(z); },
                 [](C z) { return std::sinh(z) * std::cosh(z) + std::tanh(z) + 1.0 / (1.0 + std::exp(-z)); });
  ExpectFunction([](auto& z) { return Pow(z, z) + Sign(z) * Complex(Abs(z), Angle(z)); },
                 [](C z) { return std::pow(z, z) + z / std::abs(z) * C(std::abs(z), std::arg(z)); });
}

TEST(ComplexNumbers, HaveInverseFunctionsWithTheUsualCuts) {
  const std::vector<std::pair<Tensor (*)(const Operand&), C (*)(const C&)>> functions = {
      {Asin, std::asin},   {Acos, std::acos},   {Atan, std::atan},
      {Asinh, std::asinh}, {Acosh, std::acosh}, {Atanh, std::atanh}};
  const std::vector<C> edges = {{2, 0.0},       {2, -0.0},  {-2, 0.0},   {-2, -0.0},    {0.0, 2},
                                {-0.0, 2},      {0.0, -2},  {0.5, -0.0}, {0, 0},        {1e-9, -1e-12},
                                {-1e100, 1e90}, {-1, 1e-9}, {1, 1e-170}, {-1e-170, -1}, {1e200, 0.0}};
  for (const auto& [op, exact] : functions) {
    ExpectFunction([&](const Tensor& z) { return op(z * Complex(0.4, 0.1)); },
                   [&](C z) { return exact(z * C(0.4, 0.1)); });
    const Program on_pairs = [&](const Tensors& x) {
      return Tensors{AsPairs(op(FromPairs(x[0]) + (op == Acosh ? 2 : 0)))};
    };
    EXPECT_TRUE(Succeeds(Trial(on_pairs, {AsPairs(Complexes({{0, 0}, {-0.5, 0}, {0, 0.5}}))}).CheckDerivatives()));
    const Tensor actual = EveryWay([&](const Tensors& z) { return AsPairs(op(z[0])); }, {Complexes(edges)});
    const std::vector<double> parts = ElementsOf(actual);
    for (size_t i = 0; i < edges.size(); ++i) {
      const C expected = exact(edges[i]);
      EXPECT_LE(std::abs(C(parts[2 * i], parts[2 * i + 1]) - expected), 1e-14 * std::abs(expected)) << edges[i];
    }
  }
  EXPECT_TRUE(Is(Imag(Acosh(Complexes({{-1, 0.0}, {-1, -0.0}}))), {std::numbers::pi, -std::numbers::pi}));
}

TEST(ComplexNumbers, NeitherOverflowNorVanishInMagnitudesAndQuotients) {
  const Tensor z = Complexes({{3e200, 4e200}, {3e-200, 4e-200}});
  const Tensor slopes =
      Grad([](const Tensor& w) { return Sum(Abs(w)); })(Complexes({{3e151, 4e151}, {3e-152, 4e-152}}));
  EXPECT_TRUE(Succeeds(Compare(slopes, Complexes({{0.6, 0.8}, {0.6, 0.8}}))));
  EXPECT_TRUE(Is(Abs(z) / Vector({1e200, 1e-200}), {5, 5}));
  EXPECT_TRUE(Is(AsPairs(z / z), {2, 2}, {1, 0, 1, 0}));
  EXPECT_TRUE(Is(Imag(Sqrt(Complexes({{-4, 0.0}, {-4, -0.0}, {0, 0}}))), {2, -2, 0}));
}

TEST(ComplexNumbers, AreFiniteIfBothPartsAre) {
  const auto tests = [](const Tensors& z) { return Stack({IsFinite(z[0]), IsInf(z[0]), IsNan(z[0])}); };
  EXPECT_TRUE(Is(EveryWay(tests, {Complexes({{1, 2}, {1, -kInf}, {kNan, 0}, {kInf, kNan}})}), {3, 4},
                 {1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 1, 1}));
}

TEST(ComplexNumbers, HaveTensorFlowsGradientEagerlyAndInGraphs) {
  const auto squared_distance = [](const Tensor& z) { return Square(Abs(z - Complex(1.0, 2.0))); };
  const Tensor gradient =
      EveryWay([&](const Tensors& z) { return Grad(squared_distance)(z[0]); }, {Complexes({{4, 6}})});
  EXPECT_TRUE(Is(AsPairs(gradient), {1, 2}, {6, 8}));
}

TEST(ComplexNumbers, HaveTangentsAlsoWhereAFactorIsZero) {
  const auto products = [](const Tensor& z) {
    const Tensor other = Complexes({{0, 2}});
    return Xdivy(z, other) + MulNoNan(other, z) + Xlogy(z, other / 2);
  };
  const auto tangent = [&](const Tensors& z) { return std::get<1>(Jvp(products)(z[0], z[0] + 1)); };
  EXPECT_TRUE(
      Succeeds(Compare(EveryWay(tangent, {Complexes({{0, 0}})}), Complexes({{0, 1.5 + std::numbers::pi / 2}}))));
}

TEST(ComplexNumbers, SolveAndFactor) {
  const Tensor a = Reshape(Complexes({{1, 2}, {0.5, -1}, {-2, 0.3}, {3, 1}}), {2, 2});
  const Tensor b = Reshape(Complexes({{1, 0}, {2, -1}}), {2, 1});
  EXPECT_TRUE(Succeeds(Compare(MatMul(a, Solve(a, b)), b)));
  EXPECT_TRUE(Succeeds(Compare(MatMul(Tril(a), SolveTriangular(a, b, {.transpose = true}), {.transpose_a = true}), b)));
  const Tensor hermitian = MatMul(a, Conj(a), {.transpose_b = true});
  EXPECT_TRUE(Succeeds(Compare(CholeskySolve(Cholesky(hermitian), b), Solve(hermitian, b))));
  EXPECT_TRUE(Fails(a < b, "does not have this op for complex128"));
}

Tensor AdjointOf(const Tensor& a) { return Conj(Transpose(a)); }
Tensor WavyPairs(int rows, int columns) {
  return Sin(Square(Reshape(1 + Range(2.0 * rows * columns), {rows, columns, 2})));
}

TEST(ComplexNumbers, HaveOrthogonalDecompositions) {
  for (const auto& [rows, columns] : {std::pair(3, 3), std::pair(4, 2), std::pair(2, 3)}) {
    const Tensor a = FromPairs(WavyPairs(rows, columns));
    const auto [q, r] = Qr(a);
    const auto [u, s, v] = Svd(a);
    const auto [values, vectors] = Eigh(MatMul(a, AdjointOf(a)));
    EXPECT_TRUE(Succeeds(Compare(MatMul(q, r), a)));
    EXPECT_TRUE(Succeeds(Compare(MatMul(u * Complex(s, 0), AdjointOf(v)), a)));
    EXPECT_TRUE(Succeeds(Compare(MatMul(vectors * Complex(values, 0), AdjointOf(vectors)), MatMul(a, AdjointOf(a)))));
    EXPECT_TRUE(Succeeds(Compare(MatMul(AdjointOf(q), q), Complex(Eye(std::min(rows, columns)), 0))));
    const Program factors = [](const Tensors& x) {
      const auto [q, r] = Qr(FromPairs(x[0]));
      const auto [u, s, v] = Svd(FromPairs(x[0]));
      const auto [values, vectors] = Eigh(FromPairs(x[1]));
      return Tensors{AsPairs(q), AsPairs(r), AsPairs(u), s, AsPairs(v), values, AsPairs(vectors)};
    };
    EXPECT_TRUE(Succeeds(Trial(factors, {WavyPairs(rows, columns), WavyPairs(rows, rows)}).CheckDerivatives())) << rows;
  }
}

TEST(ComplexNumbers, KeepTheSlopesOfSmoothFunctionsAtRepeatedValues) {
  const Program program = [](const Tensors& x) {
    const auto [values, vectors] = Eigh(FromPairs(x[0]));
    const auto [u, s, v] = Svd(FromPairs(x[0]));
    return Tensors{AsPairs(MatMul(vectors * Exp(Complex(0, values)), AdjointOf(vectors))),
                   AsPairs(MatMul(u * Complex(s / (s * s + 1), 0), AdjointOf(v)))};
  };
  const Tensor q = Qr(FromPairs(WavyPairs(3, 3))).q;
  Trial trial(program, {AsPairs(MatMul(q * Complexes({2, 2, 0}), AdjointOf(q)))});
  EXPECT_TRUE(Succeeds(trial.CheckReverseMode()));
  EXPECT_TRUE(Succeeds(trial.CheckForwardMode()));
}

// These are the ops alone, as a file has them.
TEST(ComplexNumbers, HaveTheSamePhasesInFilesWithTheirDerivatives) {
  const Program factors = [](const Tensors& x) {
    const internal::Results svd = internal::ApplyOp("Svd", {FromPairs(x[0])});
    return Tensors{AsPairs(svd[1]), AsPairs(svd[2]),
                   AsPairs(internal::ApplyOp("SelfAdjointEigV2", {FromPairs(x[1])})[1])};
  };
  for (const auto& [rows, columns] : {std::pair(3, 3), std::pair(4, 2), std::pair(2, 3)}) {
    const Tensors x = {WavyPairs(rows, columns), WavyPairs(rows, rows)};
    const auto [u, s, v] = Svd(FromPairs(x[0]));
    const Tensors settled = {u, v, Eigh(FromPairs(x[1])).vectors};
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(Succeeds(Compare(factors(x)[i], AsPairs(settled[i])))) << i;
    EXPECT_TRUE(Succeeds(Trial(factors, x).CheckDerivatives())) << rows;
  }
}

TEST(ComplexNumbers, FollowThePhaseOfAVectorBesideATie) {
  const Program last = [](const Tensors& x) {
    const internal::Results pairs = internal::ApplyOp("SelfAdjointEigV2", {FromPairs(x[0])});
    return Tensors{AsPairs(pairs[0][2] * pairs[1](kAll, 2))};
  };
  const Tensor q = Qr(FromPairs(WavyPairs(3, 3))).q;
  Trial trial(last, {AsPairs(MatMul(q * Complexes({1, 1, 3}), AdjointOf(q)))});
  EXPECT_TRUE(Succeeds(trial.CheckReverseMode()));
  EXPECT_TRUE(Succeeds(trial.CheckForwardMode()));
}

TEST(ComplexNumbers, SolveTridiagonalSystems) {
  const Program solve = [](const Tensors& x) {
    return Tensors{AsPairs(internal::Op("TridiagonalSolve", {FromPairs(x[0]), FromPairs(x[1])}))};
  };
  const Tensors bands = Unstack(FromPairs(WavyPairs(3, 4)), 3);
  const Tensor matrix = Diag(bands[0][Slice(kOpen, -1)], 1) + Diag(bands[1]) + Diag(bands[2][Slice(1, kOpen)], -1);
  const Tensors inputs = {WavyPairs(3, 4), WavyPairs(4, 2)};
  const Tensor solution = EveryWay([&](const Tensors& x) { return solve(x)[0]; }, inputs);
  EXPECT_TRUE(Succeeds(Compare(MatMul(matrix, FromPairs(solution)), FromPairs(inputs[1]))));
  EXPECT_TRUE(Succeeds(Trial(solve, inputs).CheckDerivatives()));
}

TEST(ComplexNumbers, MultiplyUpAlongAnyAxes) {
  const auto product_of = [](int begin, int end) {
    return std::accumulate(kPoints.begin() + begin, kPoints.begin() + end, C(1), std::multiplies());
  };
  const auto index_of = [](C z) { return static_cast<int>(std::ranges::find(kPoints, z) - kPoints.begin()); };
  ExpectFunction([](const Tensor& z) { return Cumprod(z); }, [&](C z) { return product_of(0, index_of(z) + 1); });
  ExpectFunction([](const Tensor& z) { return Cumprod(z, -1, {.exclusive = true, .reverse = true}); },
                 [&](C z) { return product_of(index_of(z) + 1, 5); });
  ExpectFunction([](const Tensor& z) { return Prod(Stack({z, 2 * z}), 0) * Prod(Stack({z, z})); },
                 [&](C z) { return 2.0 * z * z * product_of(0, 5) * product_of(0, 5); });
  EXPECT_TRUE(Is(AsPairs(Prod(Zeros({2, 0}, kComplex128), 1)), {2, 2}, {1, 0, 1, 0}));
}

TEST(ComplexNumbers, HaveProductsWithDerivativesWhateverTheirNumber) {
  const Program program = [](const Tensors& x) {
    const Tensor z = FromPairs(x[0]);
    const Tensor labels = Range(Size(z, 0)) % 2;
    return Tensors{AsPairs(Prod(z, 0)), AsPairs(Cumprod(z, 0, {.exclusive = true})),
                   AsPairs(SegmentProd(z, labels, 3))};
  };
  for (const int count : {0, 1, 5})
    EXPECT_TRUE(Succeeds(Trial(program, {WavyPairs(count, 3)}, Declared::kRanks).CheckDerivatives())) << count;
}

TEST(ComplexNumbers, MultiplyBySegments) {
  const Tensor labels = Integers({2, 0, -1, 2, 2});
  const auto unsorted = [&](const Tensor& z) { return SegmentProd(z, labels, 4); };
  const auto sorted = [](const Tensor& z) { return internal::Op("SegmentProd", {z, Integers({0, 0, 0, 2, 2})}); };
  const std::vector<C>& p = kPoints;
  EXPECT_TRUE(Succeeds(Compare(EveryWay([&](const Tensors& z) { return unsorted(z[0]); }, {Complexes(p)}),
                               Complexes({p[1], 1, p[0] * p[3] * p[4], 1}))));
  EXPECT_TRUE(Succeeds(Compare(EveryWay([&](const Tensors& z) { return sorted(z[0]); }, {Complexes(p)}),
                               Complexes({p[0] * p[1] * p[2], 1, p[3] * p[4]}))));
  const Program program = [&](const Tensors& x) {
    return Tensors{AsPairs(unsorted(FromPairs(x[0]))), AsPairs(sorted(FromPairs(x[0])))};
  };
  // The columns have no zero, one, and two in a segment.
  const Tensor zeros = Of({5, 3, 1}, {1, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1});
  EXPECT_TRUE(Succeeds(Trial(program, {zeros * WavyPairs(5, 3)}).CheckDerivatives()));

  const auto of_first = [&](const Tensor& z) { return Real(unsorted(z)[0]); };
  EXPECT_TRUE(Succeeds(Compare(Jit(Grad(of_first))(Complexes({kNan, 3, kInf, 2, 2})), Complexes({0, 1, 0, 0, 0}))));
  EXPECT_TRUE(Succeeds(Compare(SegmentProd(Complexes({}), Zeros({0}, kInt32), 1), Complexes({1}))));
  EXPECT_FALSE(SegmentProd(Complexes(p), labels, 2).ok());
}

TEST(ComplexNumbers, HaveDeterminants) {
  const auto by_cofactors = [](const Tensor& a) {
    const Tensor next = Roll(a, -1, -1);
    const Tensor last = Roll(a, 1, -1);
    return Sum(a(kAll, 0) * (next(kAll, 1) * last(kAll, 2) - last(kAll, 1) * next(kAll, 2)), -1);
  };
  const Tensor pairs = RandomNormal({1, 2}, {12, 3, 3, 2});
  const Tensor a = FromPairs(pairs);
  EXPECT_TRUE(Succeeds(Compare(EveryWay([](const Tensors& x) { return Det(x[0]); }, {a}), by_cofactors(a))));
  EXPECT_TRUE(Succeeds(Compare(LogAbsDet(a), Log(Abs(by_cofactors(a))))));
  const Program program = [](const Tensors& x) {
    return Tensors{AsPairs(Det(FromPairs(x[0]))), LogAbsDet(FromPairs(x[0]))};
  };
  EXPECT_TRUE(Succeeds(Trial(program, {pairs(Slice(0, 2))}).CheckDerivatives()));

  const Tensor singular = a * Complexes({0, 1, 1});
  EXPECT_THAT(ElementsOf(Abs(Det(singular))), ::testing::Each(0));
  const auto slope = Jit(Grad([](const Tensor& z) { return Sum(Real(Det(z))); }));
  const auto by_formula = Grad([&](const Tensor& z) { return Sum(Real(by_cofactors(z))); });
  EXPECT_TRUE(Succeeds(Compare(slope(singular), by_formula(singular))));
  EXPECT_TRUE(Fails(slope(Zeros({4, 4}, kComplex128)), "not invertible"));
}

TEST(ComplexNumbers, PassThroughCompiledLoopsBranchesAndTapes) {
  const Program program = [](const Tensors& x) {
    const Tensor c = FromPairs(x[0]);
    const auto step = [&](const Tensor& i, const Tensor& z) {
      return If(i % 2 == 0, [&] { return Fft(z * z) + c; }, [&] { return InverseFft(z * Exp(c)); });
    };
    return Tensors{AsPairs(For(0, x[1], step, c))};
  };
  const Tensors inputs = {0.2 * AsPairs(Complexes(kPoints)), Constant(4)};
  EXPECT_TRUE(Succeeds(Trial(program, inputs).CheckDerivatives()));
  EXPECT_TRUE(IsCompiledInLoops([&](const Tensors& x) { return Tensors{Gradient(program(x)[0], x[0])}; }, inputs));
}

TEST(Fourier, IsTheSumThatDefinesItForAnyLength) {
  for (const int64_t n : {1, 2, 3, 5, 7, 12, 29, 32, 45, 98, 101}) {
    const Tensor k = Cast(Range(n), kFloat64);
    const Tensor z = Complex(Sin(k * k), Cos(3 * k));
    const Tensor waves = Exp(Complex(0, -2 * std::numbers::pi / static_cast<double>(n) * k * ExpandDims(k, 1)));
    EXPECT_TRUE(Succeeds(Compare(Fft(z), MatMul(waves, z), Tolerance{0, 1e-11}))) << n;
    EXPECT_TRUE(Succeeds(Compare(InverseFft(Fft(z)), z))) << n;
    EXPECT_TRUE(Succeeds(Compare(InverseRealFft(RealFft(Real(z)), {n}), Real(z)))) << n;
  }
}

template <typename T>
class OtherIntegers : public ::testing::Test {
 protected:
  static constexpr T kLowest = std::numeric_limits<T>::min();
  static constexpr T kHighest = std::numeric_limits<T>::max();

  static void Expect(const std::function<Tensor(const Tensor&, const Tensor&)>& op,
                     const std::function<T(T, T)>& expected) {
    const std::vector<T> values = {kLowest, 1, 3, 100, kHighest / 2 + 1, kHighest - 1, kHighest};
    std::vector<T> xs;
    std::vector<T> ys;
    std::vector<T> results;
    for (const T x : values) {
      for (const T y : absl::MakeConstSpan(values).subspan(1))
        results.push_back(expected(xs.emplace_back(x), ys.emplace_back(y)));
    }
    const Shape shape = {std::ssize(xs)};
    const Tensor actual =
        EveryWay([&](const Tensors& x) { return op(x[0], x[1]); }, {Constant(xs, shape), Constant(ys, shape)});
    ASSERT_TRUE(Succeeds(actual.status()));
    EXPECT_THAT(*actual.Data<T>(), ::testing::ElementsAreArray(results));
  }
};

using IntegerTypes = ::testing::Types<int8_t, uint16_t, uint32_t, uint64_t>;
TYPED_TEST_SUITE(OtherIntegers, IntegerTypes);

TYPED_TEST(OtherIntegers, WrapDivideAndCompareAsInCpp) {
  using T = TypeParam;
  const auto wide = [](T x) { return static_cast<uint64_t>(static_cast<int64_t>(x)); };
  this->Expect([](auto& x, auto& y) { return Maximum(x * y - x, y); },
               [&](T x, T y) { return std::max(static_cast<T>(wide(x) * wide(y) - wide(x)), y); });
  this->Expect([](auto& x, auto& y) { return BitwiseXor(TruncateDiv(x, y), TruncateMod(x, y)); },
               [](T x, T y) { return x / y ^ x % y; });
  this->Expect([](auto& x, auto& y) { return Where(x < y, RightShift(x, y), BitwiseNot(x)); },
               [](T x, T y) { return x < y ? x >> std::min<T>(y, 8 * sizeof(T) - 1) : ~x; });
  this->Expect([](auto& x, auto&) { return Bitcast(Bitcast(x, kUInt8), x.dtype()); }, [](T x, T) { return x; });
}

TYPED_TEST(OtherIntegers, SaturateWhenCastFromFloats) {
  using T = TypeParam;
  const Tensor cast =
      EveryWay([](const Tensors& x) { return Cast(x[0], kDTypeOf<T>); }, {Vector({-1e30, kNan, 7.9, 1e30})});
  EXPECT_THAT(*cast.Data<T>(), ::testing::ElementsAre(this->kLowest, 0, 7, this->kHighest));
  EXPECT_EQ(*Cast(cast, kFloat64)[3].Item<double>(), static_cast<double>(this->kHighest));
}

TEST(UnsignedIntegers, StepAGeneratorInACompiledLoop) {
  const Program xorshift = [](const Tensors& x) {
    const auto step = [](const Tensor&, Tensor bits) {
      bits = BitwiseXor(bits, LeftShift(bits, 13));
      bits = BitwiseXor(bits, RightShift(bits, 17));
      return BitwiseXor(bits, LeftShift(bits, 5));
    };
    return Tensors{For(0, x[1], step, x[0])};
  };
  const Tensors inputs = {Constant(2463534242, kUInt32), Constant(2)};
  // The second number of Marsaglia's "Xorshift RNGs".
  EXPECT_EQ(*EveryWay([&](const Tensors& x) { return xorshift(x)[0]; }, inputs).Item<uint32_t>(), 2497366906U);
  EXPECT_TRUE(IsCompiledInLoops(xorshift, inputs));
  EXPECT_TRUE(Fails(Constant(256, kUInt8), "does not fit in uint8"));
}

TEST(Bools, AreASpanOfTheirArray) {
  internal::Array array = internal::Array::Zeros(kBool, {3}).value();
  array.flat<bool>()[2] = true;
  EXPECT_THAT(std::as_const(array).flat<bool>(), ::testing::ElementsAre(false, false, true));
}

TEST(Bits, NextAfterIsExactAmongSubnormalNumbers) {
  constexpr double kTiny = std::numeric_limits<double>::denorm_min();
  const Numbers from = {0, -0.0, kTiny, -kTiny, 2 * kTiny, 1, -1, kInf, 0};
  const Numbers toward = {1, -1, 0, 1, kTiny, 2, 0, 0, -0.0};
  std::vector<int64_t> expected;
  for (size_t i = 0; i < from.size(); ++i)
    expected.push_back(std::bit_cast<int64_t>(std::nextafter(from[i], toward[i])));
  const Tensor bits =
      EveryWay([](const Tensors& x) { return Bitcast(NextAfter(x[0], x[1]), kInt64); }, {Vector(from), Vector(toward)});
  EXPECT_THAT(*bits.Data<int64_t>(), ::testing::ElementsAreArray(expected));
}

}  // namespace
}  // namespace loopgrad::testing
