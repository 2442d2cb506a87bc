// Roots, linear systems, minima, Adam and interpolation, against closed forms and finite differences.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

::testing::AssertionResult IsNear(const Tensor& actual, const Tensor& expected, double tolerance = 1e-8) {
  return Succeeds(Compare(actual, expected, Tolerance{tolerance, tolerance}));
}

::testing::AssertionResult HasRightDerivatives(const std::function<Tensor(const Tensors&)>& solve,
                                               const Tensors& inputs) {
  return Succeeds(Trial([&](const Tensors& x) { return Tensors{solve(x)}; }, inputs).CheckDerivatives());
}

TEST(FindRoot, DampsStepsThatNewtonWouldOvershoot) {
  const auto root = [](const Tensors& p) {
    return FindRoot([&](const Tensor& x) { return Atan(x) - p[0] + 0.01 * Flip(x); }, Vector({8, -9})).x;
  };
  const Tensor x = EveryWay(root, {Vector({0.3, 0.5})});
  EXPECT_TRUE(IsNear(Atan(x) + 0.01 * Flip(x), Vector({0.3, 0.5}), 1e-13));
  EXPECT_TRUE(HasRightDerivatives(root, {Vector({0.3, 0.5})}));
}

TEST(FindRoot, ClosesABracketInFewSteps) {
  const auto cube_root = [](const Tensor& a) {
    return FindRoot([&](const Tensor& x) { return x * x * x - a; }, Bracket{0.0, 100.0});
  };
  EXPECT_TRUE(IsNear(cube_root(Constant(2.0)).x, Constant(std::cbrt(2.0)), 1e-14));
  EXPECT_LT(*cube_root(Constant(2.0)).iterations.Item<int32_t>(), 20);
  EXPECT_TRUE(HasRightDerivatives(
      [&](const Tensors& a) { return Vmap([&](const Tensor& each) { return cube_root(each).x; })(a[0]); },
      {Counting({9})}));
  EXPECT_TRUE(IsNear(Grad([&](const Tensor& a) { return cube_root(a).x; })(8.0), Constant(1.0 / 12)));
  EXPECT_TRUE(Fails(cube_root(Constant(-1.0)).x, "one sign at both ends"));
}

TEST(FindRoot, SaysWhyItFails) {
  const auto status = [](const Tensor& a) {
    return FindRoot([&](const Tensor& x) { return x * x - a; }, 1.0, {.returns_status = true}).status;
  };
  EXPECT_TRUE(Is(Jit(Vmap(status))(Vector({2, -1, kNan})),
                 {SolverStatus::kSolved, SolverStatus::kStalled, SolverStatus::kNotFinite}));
  EXPECT_TRUE(Fails(FindRoot([](const Tensor& x) { return Exp(x); }, 1.0, {.maximum_iterations = 5}).x,
                    "more steps than its options allow"));
}

TEST(FindRoot, SolvesForAFunctionWithoutADerivativeButRefusesOneOfItsOwn) {
  const auto cube = [](absl::Span<const double> x, absl::Span<double> y) {
    y[0] = x[0] * x[0] * x[0];
    return absl::OkStatus();
  };
  const HostFunction opaque("Cube", cube, {{}}, {.is_pure = true});
  const auto root = [&](const Tensor& a) {
    return FindRoot([&](const Tensor& x) { return opaque(x) - a; }, Bracket{0.0, 9.0}).x;
  };
  EXPECT_TRUE(IsNear(Jit(root)(8.0), Constant(2.0)));
  EXPECT_TRUE(Fails(Jit(Grad(root))(8.0), "no derivative"));
}

TEST(FindRoot, HasDerivativesByAVariable) {
  const Variable a("a", 4.0);
  GradientTape tape;
  const Tensor root = FindRoot([&](const Tensor& x) { return x * x - a.Read(); }, 1.0).x;
  EXPECT_TRUE(IsNear(tape.Gradient(root, a.handle()), Constant(0.25)));
}

TEST(SolveLinear, AgreesWithADenseSolveInValueAndDerivatives) {
  for (const LinearMethod method : {LinearMethod::kGmres, LinearMethod::kConjugateGradients}) {
    const double drift = method == LinearMethod::kGmres ? 0.4 : 0;
    const auto apply = [&](const Tensor& diagonal, const Tensor& x) {
      return diagonal * x - (1 + drift) * Roll(x, 1) - (1 - drift) * Roll(x, -1);
    };
    const auto solve = [&](const Tensors& p) {
      return SolveLinear([&](const Tensor& x) { return apply(p[0], x); }, p[1], method, {.tolerance = 1e-13}).x;
    };
    const Tensors large = {2.1 + Sin(Counting({80})) / 20, Cos(Square(Counting({80})))};
    const Tensor x = Jit([&](const Tensors& p) { return solve(p); })(large);
    EXPECT_TRUE(IsNear(apply(large[0], x), large[1], 1e-11));
    EXPECT_TRUE(HasRightDerivatives(solve, {Vector({3, 4, 5}), Vector({1, -2, 0.5})}));
    EXPECT_TRUE(Is(solve({Vector({3, 4, 5}), Zeros({3})}), {0, 0, 0}));
  }
  EXPECT_TRUE(
      Fails(SolveLinear([](const Tensor& x) { return Vector({1, 0}) * x; }, Vector({1, 1})).x, "SolveLinear failed"));
}

Tensor Rosenbrock(const Tensor& x, const Tensor& a) {
  return Concatenate({a - x[Slice(kOpen, -1)], 10 * (x[Slice(1, kOpen)] - Square(x[Slice(kOpen, -1)]))});
}

TEST(Minimize, FindsTheBottomOfRosenbrocksValley) {
  const auto minimize = Jit([](const Tensor& start) {
    const Solution best = Minimize([](const Tensor& x) { return Sum(Square(Rosenbrock(x, Constant(1.0)))); }, start);
    return std::tuple(best.x, best.iterations);
  });
  const auto [x, iterations] = minimize(Vector({-1.2, 1}));
  EXPECT_TRUE(IsNear(x, Ones({2})));
  EXPECT_LT(*iterations.Item<int32_t>(), 70);
  EXPECT_TRUE(IsNear(std::get<0>(minimize(Zeros({100}))), Ones({100})));
}

TEST(Minimize, BacksOutOfNansAndReportsItsProgress) {
  Numbers values;
  const auto note = [&](const Tensor&, const Tensor&, const Tensor& value) { values.push_back(*value.Item<double>()); };
  const Solution best = Minimize([](const Tensor& x) { return 50 * x - Log(x); }, 0.5, {.progress = note});
  EXPECT_TRUE(IsNear(best.x, Constant(0.02)));
  EXPECT_TRUE(IsScalar(best.iterations, static_cast<double>(values.size())));
  EXPECT_NEAR(values.back(), 1 - std::log(0.02), 1e-12);
  EXPECT_TRUE(Fails(Minimize([](const Tensor& x) { return -x; }, 0.0).x, "Minimize failed"));
}

TEST(Minima, MoveWithTheirParameters) {
  const auto residuals = [](const Tensor& x, const Tensor& data) { return x[0] * Exp(-x[1] * Counting({3})) - data; };
  const Tensor data = Vector({2.1, 1.1, 0.4});
  const auto by_squares = [&](const Tensor& p) {
    return LeastSquares([&](const Tensor& x) { return residuals(x, p); }, Vector({1, 0}), {.tolerance = 1e-13}).x;
  };
  const auto by_lbfgs = [&](const Tensor& p) {
    return Minimize([&](const Tensor& x) { return Sum(Square(residuals(x, p))); }, Vector({1, 0}), {.tolerance = 1e-13})
        .x;
  };
  EXPECT_TRUE(IsNear(Jit(by_squares)(data), Jit(by_lbfgs)(data)));
  EXPECT_TRUE(IsNear(Jit(Jacobian(by_squares))(data), Jit(Jacobian(by_lbfgs))(data), 1e-7));
  EXPECT_TRUE(HasRightDerivatives([&](const Tensors& p) { return by_lbfgs(p[0]); }, {data}));
  const auto valley = [](const Tensor& a) {
    return LeastSquares([&](const Tensor& x) { return Rosenbrock(x, a); }, Vector({-1.2, 1})).x[1];
  };
  EXPECT_TRUE(IsNear(Jit(Vmap(Grad(valley)))(Counting({17}) / 10), Counting({17}) / 5, 1e-7));
}

TEST(Adam, StartsWithStepsOfItsRateAndFindsAMinimum) {
  using Weights = std::tuple<Tensor, std::vector<Tensor>>;
  const auto loss = [](const Weights& w) { return Sum(Square(std::get<0>(w) - 3)) + Square(std::get<1>(w)[0] + 1); };
  const auto train = [&](const Tensor& steps) {
    const Weights start = {Vector({0, 10}), {Constant(0.0)}};
    const auto step = [&](const Tensor&, const Weights& w, const AdamMoments<Weights>& moments) {
      return AdamStep(w, Grad(loss)(w), moments, {.learning_rate = 0.1});
    };
    const Weights last = std::get<0>(For(0, steps, step, std::tuple(start, AdamStart(start))));
    return Concatenate({std::get<0>(last), ExpandDims(std::get<1>(last)[0], 0)});
  };
  EXPECT_TRUE(IsNear(train(Constant(1)), Vector({0.1, 9.9, -0.1})));
  EXPECT_TRUE(IsNear(Jit(train)(1000), Vector({3, 3, -1}), 1e-4));
}

TEST(Interpolate, JoinsRowsByLinesAndHoldsTheEnds) {
  const auto at = [](const Tensors& x) { return Interpolate(x[0], x[1], x[2]); };
  const Tensors inputs = {Vector({-1, 0.5, 2.5, 9}), Vector({0, 1, 3}), Of({3, 2}, {0, 1, 2, 1, 6, -3})};
  EXPECT_TRUE(Is(EveryWay(at, inputs), {4, 2}, {0, 1, 1, 1, 5, -2, 6, -3}));
  EXPECT_TRUE(HasRightDerivatives(at, inputs));
  EXPECT_TRUE(Fails(Interpolate(1.0, Vector({2, 1}), Vector({0, 0})), "ascending"));
}

TEST(Solvers, TakeNoShortStepForASolution) {
  EXPECT_TRUE(IsNear(FindRoot([](const Tensor& x) { return Log(x) - 1; }, 1e-12).x, Exp(1.0)));
  EXPECT_TRUE(IsNear(FindRoot([](const Tensor& x) { return Exp(x) - 1; }, 1.0).x, Constant(0.0)));
  const Tensor t = LinSpace(0.0, 10.0, 11);
  const auto fit = Jit([&](const Tensor& start) {
    return LeastSquares([&](const Tensor& p) { return p[0] * Exp(p[1] * t) - 2 * Exp(0.5 * t); }, start,
                        {.maximum_iterations = 5000})
        .x;
  });
  for (const double rate : {1, 2, 3, 5}) EXPECT_TRUE(IsNear(fit(Vector({1, rate})), Vector({2, 0.5}))) << rate;
  EXPECT_TRUE(IsNear(LeastSquares([](const Tensor& x) { return x * x + 1; }, 1.0).x, Constant(0.0), 1e-6));
  EXPECT_FALSE(LeastSquares([](const Tensor& p) { return Stack({Sqrt(p[0]) + 1, p[1] - 5}); }, Vector({1, 1})).x.ok());
  EXPECT_FALSE(Minimize([](const Tensor& x) { return 1e9 - x; }, 0.0).x.ok());
}

TEST(FindRoot, NarrowsAWideBracketToTheRootsOwnRounding) {
  EXPECT_TRUE(IsNear(FindRoot([](const Tensor& x) { return x * x - 1e-3; }, Bracket{0.0F, 1e6F}).x / std::sqrt(1e-3),
                     Constant(1.0F), 1e-6));
  EXPECT_TRUE(IsNear(FindRoot([](const Tensor& x) { return x * x * x; }, Bracket{-1, 9}).x, Constant(0.0)));
  EXPECT_TRUE(Fails(FindRoot(Tan, Bracket{1.0, 2.0}).x, "singularity"));
}

TEST(Solvers, KeepOddNumbersApart) {
  EXPECT_TRUE(IsScalar(Interpolate(1.0, Vector({0, 1, 2}), Vector({3, 4, NAN})), 4));
  const Tensor i = Complex(0.0, 1.0);
  EXPECT_TRUE(Fails(FindRoot(Sin, i).x, "real numbers"));
  EXPECT_TRUE(IsNear(std::get<0>(AdamStep(i, i, AdamStart(i), {.learning_rate = 0.25})), 0.75 * i));
}

}  // namespace
}  // namespace loopgrad::testing
