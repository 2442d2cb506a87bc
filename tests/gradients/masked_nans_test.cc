// A NaN or an infinity that does not reach the result does not reach a derivative.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Function = std::function<Tensor(const Tensor&)>;

Tensor Vector(const std::vector<double>& values) { return Constant(values, {std::ssize(values)}); }

// Checks both modes and second orders in a graph against finite differences, and a tape and an accumulator against it.
void ExpectDerivatives(const Function& f, const Tensor& x) {
  EXPECT_TRUE(Succeeds(Trial([&](const Tensors& xs) { return Tensors{f(xs[0])}; }, {x}).CheckDerivatives()));
  const auto total = [&](const Tensor& at) { return Sum(f(at)); };
  const Tensor gradient = Jit(Grad(total))(x);
  EXPECT_TRUE(Succeeds(Compare(Grad(total)(x), gradient)));
  const ForwardAccumulator along(x, OnesLike(x));
  EXPECT_TRUE(Succeeds(Compare(along.Jvp(total(x)), Sum(gradient))));
}

TEST(MaskedNans, BehindWhere) {
  const Function poisoned[] = {
      [](const Tensor& x) { return x * Log(x); },
      [](const Tensor& x) { return Exp(Sqrt(x)) / x; },
      [](const Tensor& x) { return Pow(x, 1.5) + Pow(Log(x) + 3, x); },
      [](const Tensor& x) { return Tanh(Rsqrt(x)) * Sigmoid(Log(x)) + Softplus(Log(x)); },
      [](const Tensor& x) { return Sin(Log(x)) * Abs(Log(x)) + Square(Reciprocal(Sqrt(x))); },
      [](const Tensor& x) { return Atan2(Log(x), x) + Erf(Log(x)) + Lgamma(Sqrt(x)); },
      [](const Tensor& x) { return DivNoNan(Log(x), Sqrt(x)) + Xlogy(Sqrt(x), x) + MulNoNan(Log(x), Sqrt(x)); },
  };
  for (const Function& f : poisoned) {
    ExpectDerivatives([&](const Tensor& x) { return Where(x > 0.1, f(x), 3 * x * x); }, Vector({-1, 0, 0.5, 2}));
  }
}

// Each takes rows, and gives a row for each that depends on no other.
TEST(MaskedNans, InPaddedRows) {
  const Tensor padded = Constant<double>({1, 2, NAN, NAN, -kInfinity, 3, 0.5, 0.25}, {4, 2});
  const Tensor is_real = Constant<bool>({true, false, false, true}, {4, 1});
  const auto matrices = [](const Tensor& rows) { return ExpandDims(rows, 1) * ExpandDims(rows, 2) + Eye(2); };
  using Layer = std::function<Tensor(const Tensor& rows, const Tensor& w)>;
  const Layer layers[] = {
      [](const Tensor& rows, const Tensor& w) { return Tanh(MatMul(rows, w)); },
      [](const Tensor& rows, const Tensor& w) { return Transpose(MatMul(w, rows, {.transpose_b = true})); },
      [](const Tensor& rows, const Tensor& w) { return MatMul(Transpose(rows), w, {.transpose_a = true}); },
      [](const Tensor& rows, const Tensor& w) { return Sum(MatMul(ExpandDims(rows, 1), w), 1); },
      [](const Tensor& rows, const Tensor& w) { return Einsum("bi,ij->bj", rows, w); },
      [](const Tensor& rows, const Tensor& w) { return Softmax(rows * w[0]) + LogSoftmax(rows * w[1]); },
      [](const Tensor& rows, const Tensor& w) { return Max(rows * w[0], 1, {.keep_dims = true}); },
      [](const Tensor& rows, const Tensor& w) { return Prod(rows + w[0], 1, {.keep_dims = true}); },
      [](const Tensor& rows, const Tensor& w) { return Cumprod(rows + w[0], 1); },
      [](const Tensor& rows, const Tensor& w) {
        return Reshape(Conv2D(Reshape(rows, {1, 4, 1, 2}), Reshape(w, {1, 1, 2, 2})), {4, 2});
      },
      [&](const Tensor& rows, const Tensor& w) { return Sum(Cholesky(matrices(rows * w[0])), 1); },
      [&](const Tensor& rows, const Tensor& w) {
        return Sum(SolveTriangular(matrices(rows * w[0]), ExpandDims(rows * w[1], 2)), 2);
      },
      [&](const Tensor& rows, const Tensor& w) { return ExpandDims(LogAbsDet(matrices(rows * w[0])), 1); },
  };
  for (const Layer& layer : layers) {
    SCOPED_TRACE(&layer - layers);
    ExpectDerivatives([&](const Tensor& w) { return Where(is_real, layer(padded, w), 0); },
                      Constant<double>({0.3, 0.7, 0.2, 0.4}, {2, 2}));
  }
}

TEST(MaskedNans, AtTheEndOfARunningProduct) {
  ExpectDerivatives([](const Tensor& x) { return Cumprod(x * Vector({1, 2, NAN}), 0)[1]; }, Vector({2, 3, 4}));
}

TEST(MaskedNans, InTheDeterminantOfASingularMatrixThatIsNotUsed) {
  const Tensor scales = Constant<double>({1, 0}, {2, 1, 1});
  const Tensor at = Constant<double>({2, 1, 0.5, 3}, {2, 2});
  ExpectDerivatives([&](const Tensor& x) { return LogAbsDet(x * scales)[0]; }, at);
  const Tensor cofactors = Grad([&](const Tensor& x) { return Det(x * scales)[0]; })(at);
  EXPECT_TRUE(Succeeds(Compare(cofactors, Constant<double>({3, -0.5, -1, 2}, {2, 2}))));
}

TEST(MaskedNans, InARejectedStep) {
  const auto drain = [](const Tensor& x) {
    const auto step = [&](const Tensor& level, const Tensor& time, const Tensor& h) {
      const Tensor trial = level - h * x[1] * Sqrt(level - 0.5 * h * x[1] * Sqrt(level));
      return If(
          trial > 0.5 * level, [&] { return std::tuple(trial, time + h, h); },
          [&] { return std::tuple(level, time, 0.5 * h); });
    };
    const auto goes_on = [](const Tensor&, const Tensor& time, const Tensor&) { return time < 1; };
    return std::get<0>(While(goes_on, step, std::tuple(x[0], Constant(0.0), Constant(8.0))));
  };
  ExpectDerivatives(drain, Vector({1, 0.9}));
}

TEST(MaskedNans, InACallWithItsOwnRule) {
  const auto log = [](const Tensor& x) {
    return CustomGradient([](const Tensor& u) { return Log(u); },
                          [](const Tensor&, const Tensor& y, const Tensor& d) { return d * Exp(-y); }, x);
  };
  ExpectDerivatives([&](const Tensor& x) { return Where(x > 0, log(x), x * x); }, Constant(-2.0));
}

TEST(MaskedNans, MinusInfinityInALogSumExp) {
  const Tensor allowed =
      Constant<double>({0, 0.5, -kInfinity, -kInfinity, -1, 0, -kInfinity, -kInfinity, -kInfinity}, {3, 3});
  const auto forward = [&](const Tensor& x) {
    const auto step = [&](const Tensor&, const Tensor& state) {
      return LogSumExp(ExpandDims(state, 1) + x[0] * allowed, 0) + x;
    };
    return LogSumExp(For(0, 3, step, Vector({0, -kInfinity, -kInfinity})));
  };
  ExpectDerivatives(forward, Vector({0.7, 0.2, -0.4}));
  ExpectDerivatives([&](const Tensor& x) { return Softmax(x[0] * allowed[0] + x); }, Vector({0.7, 0.2, -0.4}));
}

// The plain product's NaN would be lost in each of these.
TEST(MaskedNans, AreNotHiddenByWhatComesAfterTheDerivative) {
  const auto slope = Grad([](const Tensor& x) { return Where(x > 0, x * Log(x), 3 * x); });
  const std::pair<Function, double> uses[] = {
      {[&](const Tensor& x) { return Where(slope(x) > 1, 1.0, 0.0); }, 1},
      {[&](const Tensor& x) { return Cast(Cast(slope(x), kInt32), kFloat64); }, 3},
      {[&](const Tensor& x) { return CheckNumerics(slope(x), "the slope"); }, 3},
      {[&](const Tensor& x) {
         return While([&](const Tensor& v) { return v < 7; }, [&](const Tensor& v) { return v + slope(x); }, 0.0);
       },
       9},
  };
  for (const Engine engine : kEngines) {
    for (const auto& [use, expected] : uses) {
      EXPECT_TRUE(Succeeds(Compare(Jit(use, {.engine = engine})(-1.0), Constant(expected))));
    }
  }
}

TEST(MaskedNans, DoNotMakeAnEffectHappenTwice) {
  for (const Engine engine : kEngines) {
    const Variable calls("calls", 0.0);
    const Variable total("total", 0.0);
    const auto slope = Grad([](const Tensor& x) { return Where(x > 0, x * Log(x), 3 * x); });
    const auto step = Jit(
        [&](const Tensor& x) {
          const Tensor early = slope(x);
          calls.AssignAdd(1.0);
          total.AssignAdd(early + slope(2 * x));
          return early;
        },
        {.engine = engine});
    for (int call = 0; call < 40; ++call) ASSERT_TRUE(step(call % 20 == 0 ? -1.0 : 1.0).ok());
    EXPECT_TRUE(Succeeds(Compare(calls.Read(), Constant(40.0))));
    EXPECT_TRUE(Succeeds(Compare(total.Read(), Constant(2 * 6 + 38 * (2 + std::log(2))))));
  }
}

TEST(MaskedNans, OnTheCallersBuffers) {
  const auto slope = Jit(Grad([](const Tensor& x) { return Where(x > 0, x * Log(x), 3 * x); })).Compile(0.0);
  ASSERT_TRUE(Succeeds(slope.status()));
  for (const auto& [x, expected] : {std::pair(1.0, 1.0), {-1.0, 3.0}, {1.0, 1.0}}) {
    double result = 0;
    EXPECT_TRUE(Succeeds(slope->Run({x}, {result})));
    EXPECT_EQ(result, expected);
  }
}

TEST(MaskedNans, LeaveTheHessianAtAnExactFit) {
  const Tensor data = Constant<double>({1, 2, 3, 4}, {2, 2});
  const auto loss = [&](const Tensor& w) {
    const Tensor residual = MatMul(data, Exp(w)) / 2 - MatMul(data, Ones({2, 1})) / 2;
    return Sum(residual * residual);
  };
  ExpectDerivatives(loss, Zeros({2, 1}));
  const Tensor hessian = Jit([&](const Tensor& w) { return Hessian(loss(w), w); })(Zeros({2, 1}));
  EXPECT_TRUE(Succeeds(Compare(hessian, Constant<double>({5, 7, 7, 10}, {2, 1, 2, 1}))));
}

TEST(MaskedNans, DoNotHideOneThatReachesTheResult) {
  const auto both_modes = [](const Function& f, double at) {
    const auto derive = [&](const Tensor& x) { return Stack({Gradient(f(x), x), Jvp({f(x)}, {x}, {OnesLike(x)})[0]}); };
    return Jit(derive)(at);
  };
  EXPECT_TRUE(
      Succeeds(Compare(both_modes([](const Tensor& x) { return Sqrt(x); }, 0), Vector({kInfinity, kInfinity}))));
  EXPECT_TRUE(Succeeds(Compare(both_modes([](const Tensor& x) { return x * Log(x); }, -1), Vector({NAN, NAN}))));
  const auto softmax = [](const Tensor& x) { return Softmax(x * Vector({1, NAN}))[0]; };
  EXPECT_TRUE(Succeeds(Compare(both_modes(softmax, 1), Vector({NAN, NAN}))));
  // Where an infinite slope meets an exact zero, the zero wins.
  EXPECT_TRUE(Succeeds(Compare(both_modes([](const Tensor& x) { return Square(Sqrt(x)); }, 0), Vector({0, 0}))));
}

TEST(Reciprocals, OfAHugeDivisorLoseNoDerivative) {
  const auto slope = [](const Tensors& x) {
    return Grad([&](const Tensor& terms) { return Sum(terms / x[1] * x[1]); })(x[0]);
  };
  EXPECT_TRUE(Succeeds(Compare(EveryWay(slope, {Ones({100}), Constant(1e308)}), Ones({100}))));
}

TEST(Reciprocals, InAQuotientThatIsComputedAgainLoseNoDerivative) {
  const auto slope = [](const Tensors& x) {
    return Grad([&](const Tensor& divisors) { return Sum(x[0] / divisors * x[0]); })(x[1]);
  };
  for (const double size : {3.0, 1e308, 1e-300})
    EXPECT_TRUE(Succeeds(Compare(EveryWay(slope, {size * Ones({100}), size * Ones({100})}), -Ones({100})))) << size;
}

TEST(Reciprocals, LeaveAQuotientThatDecidesADerivativeExact) {
  const auto slope = [](const Tensors& x) {
    return Grad([&](const Tensor& divisors) { return Sum(Where(x[0] / divisors < 1, 0, x[0] / divisors)); })(x[0]);
  };
  EXPECT_TRUE(Succeeds(Compare(EveryWay(slope, {49 * Ones({100})}), -Ones({100}) / 49)));
}

TEST(Reciprocals, OfASharedDivisorLoseNoDerivative) {
  const auto slope = [](const Tensors& x) {
    return Grad([&](const Tensor& terms) { return Sum(terms / x[1] * x[1] + Square(terms) / x[1] * x[1] / 4); })(x[0]);
  };
  for (const double divisor : {3.0, 1e308, 1e-300})
    EXPECT_TRUE(Succeeds(Compare(EveryWay(slope, {Ones({100}), divisor * Ones({100})}), 1.5 * Ones({100})))) << divisor;
}

}  // namespace
}  // namespace loopgrad::testing
