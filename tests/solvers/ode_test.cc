// OdeSolve, against closed forms and published solutions.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/loopgrad.h"
#include "loopgrad/solvers/ode_steps.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

constexpr OdeMethod kMethods[] = {OdeMethod::kExplicit, OdeMethod::kStiff};

OdeOptions Tight(OdeMethod method) {
  return {.method = method, .relative_tolerance = 1e-10, .absolute_tolerance = 1e-12};
}

::testing::AssertionResult IsNear(const Tensor& actual, const Tensor& expected, double relative, double absolute = 0) {
  return Succeeds(Compare(actual, expected, Tolerance{relative, absolute}));
}

// Hairer, Norsett and Wanner, II.0.
TEST(OdeSolve, ClosesTheArenstorfOrbit) {
  constexpr double kMoon = 0.012277471;
  const auto orbit = [](const Tensor&, const Tensor& y) {
    const Tensor place = y[Slice(0, 2)];
    const auto pull = [&](double mass, double x) {
      return mass * (place - Vector({x, 0})) / Pow(Norm(place - Vector({x, 0})), 3);
    };
    return Concatenate(
        {y[Slice(2, 4)], place + 2 * Stack({y[3], -y[2]}) - pull(1 - kMoon, -kMoon) - pull(kMoon, 1 - kMoon)});
  };
  const Tensor start = Vector({0.994, 0, 0, -2.00158510637908252240537862224});
  const auto after_period = Jit([&](const Tensor& y) {
    return OdeSolve(orbit, y, Vector({0, 17.0652165601579625588917206249}), Tight(OdeMethod::kExplicit)).end_state;
  });
  EXPECT_TRUE(IsNear(after_period(start), start, 0, 1e-5));
}

TEST(OdeSolve, SolvesRobertsonsReactions) {
  const auto reactions = [](const Tensor&, const Tensor& y) {
    const Tensor back = 1e4 * y[1] * y[2] - 0.04 * y[0];
    return Stack({back, -back - 3e7 * Square(y[1]), 3e7 * Square(y[1])});
  };
  const auto solve = Jit([&](const Tensor& y) {
    return OdeSolve(reactions, y, Vector({0, 40, 100}), Tight(OdeMethod::kStiff)).states[1];
  });
  EXPECT_TRUE(IsNear(solve(Vector({1, 0, 0})), Vector({0.71582707, 9.1855348e-6, 0.28416375}), 2e-8));
}

// The reference is from the Test Set for IVP Solvers of Mazzia and Magherini.
TEST(OdeSolve, SolvesVanDerPolsOscillatorInFewSteps) {
  const auto oscillator = [](const Tensor&, const Tensor& y) {
    return Stack({y[1], 1000 * (1 - Square(y[0])) * y[1] - y[0]});
  };
  const auto solve = Jit([&](const Tensor& y) {
    const OdeSolution solution = OdeSolve(oscillator, y, Vector({0, 2000}), {.method = OdeMethod::kStiff});
    return std::tuple(solution.end_state, solution.steps);
  });
  const auto [end, steps] = solve(Vector({2, 0}));
  EXPECT_TRUE(IsNear(end, Vector({1.706167732170469, -0.8928097010248125e-3}), 1e-4));
  EXPECT_LT(*steps.Item<int32_t>(), 2000);
}

// Halving a step divides its own error by 2 to one more than the order.
TEST(OdeSteps, HaveTheirOrders) {
  const OdeFunction f = [](const Tensor& t, const Tensor& y) { return Cos(t) * Square(y); };
  const auto exact = [](double t) { return Vector({1 / (2 - std::sin(t))}); };
  const auto orders = [&](auto step) {
    const auto errors = [&](double h) {
      const auto [y, slope, error, bends] =
          step(f, Constant(0.5), exact(0.5), f(Constant(0.5), exact(0.5)), Constant(h));
      const Tensor within = 0.7 * exact(0.5) + 0.3 * y + 0.21 * (bends[0] + 0.3 * (bends[1] + 0.7 * bends[2]));
      return Concatenate({y - exact(0.5 + h), error, within - exact(0.5 + 0.3 * h)});
    };
    return Round(Log(errors(0.04) / errors(0.02)) / std::log(2)) - 1;
  };
  EXPECT_TRUE(Is(orders(internal::solvers::DormandPrinceStep), {5, 4, 4}));
  EXPECT_TRUE(Is(orders(internal::solvers::RodasStep), {4, 3, 3}));
}

TEST(OdeSolve, HasTheDerivativesOfTheClosedFormInEveryMode) {
  // By the rate, the start, the first time and a later one.
  const auto times_of = [](const Tensor& p) { return Stack({p[2], p[3], 3.0}); };
  const auto exact = [&](const Tensor& p) { return Sum(p[1] * Exp(p[0] * (Sin(times_of(p)) - Sin(p[2])))); };
  const Tensor point = Vector({-0.7, 2, 0.2, 1.1});
  for (const OdeMethod method : kMethods) {
    const auto solved = [&](const Tensor& p) {
      return Sum(OdeSolve([&](const Tensor& t, const Tensor& y) { return p[0] * Cos(t) * y; }, p[1], times_of(p),
                          Tight(method))
                     .states);
    };
    EXPECT_TRUE(IsNear(Jit(Grad(solved))(point), Grad(exact)(point), 1e-6));
    const auto curvature = [](auto f) {
      return [f](const Tensor& p) { return std::get<1>(Jvp(Grad(f))(p, Vector({1, 2, 0, 0}))); };
    };
    EXPECT_TRUE(IsNear(Jit(curvature(solved))(point), curvature(exact)(point), 1e-5));
  }
}

TEST(OdeSolve, HasTheDerivativesThatFiniteDifferencesGive) {
  const Program pendulum = [](const Tensors& x) {
    const auto swing = [&](const Tensor&, const Tensor& y) { return Stack({y[1], -x[1] * Sin(y[0])}); };
    return Tensors{
        OdeSolve(swing, x[0], Vector({0, 0.4, 1}), {.relative_tolerance = 1e-12, .absolute_tolerance = 1e-12}).states};
  };
  EXPECT_TRUE(Succeeds(Trial(pendulum, {Vector({1, 0.3}), Constant(2.0)}).CheckReverseMode()));
}

TEST(OdeSolve, JumpsAtDosesAndMovesWithTheirTimes) {
  const Tensor times = Vector({0, 0.5, 2, 3});
  // The rate, and the time and the size of the second dose.
  const auto exact = [&](const Tensor& p) {
    const auto left_of = [&](const Tensor& time, const Tensor& size) {
      return Where(times >= time, size * Exp(-p[0] * (times - time)), 0);
    };
    return left_of(Constant(0.0), Constant(1.0)) + left_of(p[1], p[2]) + left_of(Constant(2.0), Constant(1.0));
  };
  const Tensor point = Vector({0.6, 1.2, 3});
  for (const OdeMethod method : kMethods) {
    const auto solved = [&](const Tensor& p) {
      OdeOptions options = Tight(method);
      options.jump_times = Stack({-1.0, 0.0, p[1], 2.0, kInf});
      options.jump = [&](const Tensor& i, const Tensor& y) { return y + Where(i == 2, p[2], 1); };
      return OdeSolve([&](const Tensor&, const Tensor& y) { return -p[0] * y; }, 0.0, times, options).states;
    };
    EXPECT_TRUE(IsNear(Jit(solved)(point), exact(point), 1e-8));
    EXPECT_TRUE(IsNear(Jit(Grad(solved))(point), Grad(exact)(point), 1e-7));
  }
}

TEST(OdeSolve, EndsAtAnEventWhoseTimeHasDerivatives) {
  const auto fall = [](const Tensor& height) {
    const auto gravity = [](const Tensor&, const Tensor& y) { return Stack({y[1], -2.0}); };
    return OdeSolve(gravity, Stack({height, 0.0}), Vector({0, 1, 10}),
                    {.event = [](const Tensor&, const Tensor& y) { return y[0]; }});
  };
  const OdeSolution solution = fall(Constant(4.0));
  EXPECT_TRUE(IsScalar(solution.status, SolverStatus::kEvent));
  EXPECT_TRUE(IsNear(solution.states, Of({3, 2}, {4, 0, 3, -2, 0, -4}), 0, 1e-9));
  // The time is the root of the height.
  const auto time = [&](const Tensor& height) { return fall(height).end_time; };
  EXPECT_TRUE(IsNear(Jit(Vmap(Grad(time)))(Vector({4, 9, 400})), Vector({0.25, 1.0 / 6, 0}), 1e-8));
  EXPECT_TRUE(IsNear(Jit(Grad(Grad(time)))(Constant(4.0)), Constant(-1.0 / 32), 1e-7));
}

TEST(OdeSolve, SaysWhyItFails) {
  for (const OdeMethod method : kMethods) {
    // The solution ends at 1 / rate. A rate of zero stands for a quick oscillation.
    const auto solve = [&](const Tensor& rate, const Tensor& end, bool returns_status) {
      const auto f = [&](const Tensor& t, const Tensor& y) {
        return Where(rate == 0, 1e3 * Sin(1e5 * t), rate * Square(y));
      };
      return OdeSolve(f, 1.0, Stack({0.0, 0.5, end}),
                      {.method = method, .maximum_steps = 2000, .returns_status = returns_status});
    };
    const auto each = Jit(Vmap([&](const Tensor& rate, const Tensor& end) {
      const OdeSolution solution = solve(rate, end, true);
      return std::tuple(solution.status, solution.states);
    }));
    const auto [status, states] = each(Vector({-1, kNan, 1, 0, -1}), Vector({3, 3, 3, 3, 0.1}));
    using S = SolverStatus;
    EXPECT_TRUE(Is(status, {S::kSolved, S::kNotFinite, S::kStalled, S::kTooManySteps, S::kBadInput}));
    EXPECT_TRUE(IsNear(states[2], Vector({1, 2, kNan}), 1e-5));
    const auto strict = Jit([&](const Tensor& rate) { return solve(rate, Constant(3.0), false).states; });
    EXPECT_TRUE(Fails(strict(Constant(kNan)), "OdeSolve failed: it met a NaN"));
    EXPECT_TRUE(Fails(strict(Constant(1.0)), "its steps have vanished"));
    EXPECT_TRUE(Fails(solve(Constant(kNan), Constant(3.0), false).states, "it met a NaN"));
  }
}

TEST(OdeSolve, RunsOnLanesWithItsGradient) {
  for (const OdeMethod method : kMethods) {
    const auto end_of = [&](const Tensor& rate) {
      return OdeSolve([&](const Tensor&, const Tensor& y) { return rate * Stack({y[1], -y[0]}); }, Vector({0, 1}),
                      Vector({0, 0.5, 1}), Tight(method))
          .end_state[0];
    };
    const Tensor rates = Counting({40}) / 10;
    Session session(
        TraceProgram([&](const Tensors& x) { return Tensors{Gradient(Vmap(end_of)(x[0]), x[0])}; }, {rates}));
    EXPECT_TRUE(IsNear(session.Run({{"x0", rates}}, {"y0"})->front(), Cos(rates), 0, 1e-7));
    const RunPlan plan = *session.Prepare({{"x0", rates}}, {"y0"});
    ASSERT_FALSE(plan.loops.empty());
    for (const RunPlan::Loop& loop : plan.loops) EXPECT_GT(loop.lanes, 1) << loop.node << ": " << loop.reason;
  }
}

TEST(OdeSolve, GetsPastPlacesWhereTheSlopeHasNoDerivative) {
  for (const OdeMethod method : kMethods) {
    const auto at_one = [&](const OdeFunction& f, double start) {
      return Jit([&](const Tensor& y) { return OdeSolve(f, y, Vector({0, 1}), {.method = method}).end_state; })(start);
    };
    for (const double start : {0.0, 1e-300})
      EXPECT_TRUE(
          IsNear(at_one([](const Tensor&, const Tensor& y) { return 1 - Sqrt(y); }, start), Constant(0.48761), 1e-4));
    EXPECT_TRUE(IsNear(at_one([](const Tensor& t, const Tensor&) { return Sqrt(t); }, 0), Constant(2.0 / 3), 1e-4));
  }
}

TEST(OdeSolve, HasDerivativesByTimesThatCoincide) {
  const auto decay = [](const Tensor&, const Tensor& y) { return -y; };
  const auto dosed = [&](const Tensor& when) {
    OdeOptions options = Tight(OdeMethod::kExplicit);
    options.jump_times = when;
    options.jump = [](const Tensor& i, const Tensor& y) { return y + Cast(i + 1, kFloat64); };
    return OdeSolve(decay, 0.0, Vector({0, 2}), options).end_state;
  };
  EXPECT_TRUE(IsNear(Grad(dosed)(Vector({1, 1})), Vector({1, 2}) * std::exp(-1), 1e-7));
  EXPECT_TRUE(IsNear(Grad(dosed)(Vector({0})), Vector({std::exp(-2)}), 1e-7));
  const auto last = [&](const Tensor& times) { return OdeSolve(decay, 1.0, times).states[1]; };
  EXPECT_TRUE(IsNear(Grad(last)(Vector({0, 0})), Vector({1, -1}), 1e-12));
}

}  // namespace
}  // namespace loopgrad::testing
