#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

// Exp, but with no derivative of its own.
Tensor OpaqueExp(const Tensor& x) {
  return CustomGradient([](Tensor v) { return StopGradient(Exp(v)); },
                        [](Tensor, Tensor y, Tensor dy) { return dy * y; }, x);
}

class CustomGradientTest : public ::testing::Test {
 protected:
  ::testing::AssertionResult IsAt(double at, const Tensor& tensor, double expected) const {
    return Succeeds(Compare(Fetch(graph_, tensor, {{"x", at}}), Constant(expected)));
  }

  Graph graph_;
  std::optional<GraphScope> scope_{graph_};
  const Tensor x_ = Placeholder("x", kFloat64, {});
};

TEST_F(CustomGradientTest, ReplacesTheDerivativeAndKeepsTheValue) {
  const Tensor y = CustomGradient([](Tensor v) { return v * v; }, [](Tensor, Tensor, Tensor dy) { return 7 * dy; }, x_);
  EXPECT_TRUE(IsAt(3, y, 9));
  EXPECT_TRUE(IsAt(3, Gradient(2 * y, x_), 14));
  EXPECT_TRUE(IsAt(3, Jvp({y}, {x_}, {Constant(2.0)})[0], 14));
}

TEST_F(CustomGradientTest, HoldsAtEveryOrderAfterSavingAndLoading) {
  Output("d0", OpaqueExp(2 * x_));
  scope_.reset();
  for (int order = 1; order <= 4; ++order) {
    graph_ = Reloaded(graph_).value();
    const Tensor before = graph_.Find("d" + std::to_string(order - 1));
    const Tensor x = graph_.Find("x");
    const Tensor after = order == 3 ? Jvp({before}, {x}, {Constant(1.0)})[0] : Gradient(before, x);
    EXPECT_TRUE(IsAt(0.3, Output("d" + std::to_string(order), after), std::pow(2, order) * std::exp(0.6)));
  }
}

TEST(CustomGradient, SeveralArgumentsAndResultsInALoop) {
  const auto polar = [](Tensor r, Tensor angle, Tensor turns) {
    const Tensor phase = angle * Cast(turns, kFloat64);
    return std::tuple(StopGradient(r * Cos(phase)), StopGradient(r * Sin(phase)));
  };
  const auto gradient = [](Tensor r, Tensor, Tensor turns, Tensor a, Tensor b, Tensor da, Tensor db) {
    return std::tuple((da * a + db * b) / r, (db * a - da * b) * Cast(turns, kFloat64), Tensor());
  };
  const auto program = [&](const Tensors& in) {
    const auto body = [&](Tensor i, Tensor v) {
      const auto [a, b] = CustomGradient(polar, gradient, std::tuple(in[1], v, i));
      return a + b / 2;
    };
    return Tensors{For(1, 4, body, in[0])};
  };
  const Tensors inputs = {Constant<double>({0.3, 0.7}, {2}), Constant<double>({1.1, 0.6}, {2})};
  for (const Declared declared : {Declared::kSizes, Declared::kNothing}) {
    Trial trial(program, inputs, declared);
    ASSERT_TRUE(Succeeds(trial.CheckDerivatives()));
    EXPECT_TRUE(Succeeds(trial.CheckSecondOrder(/*reload=*/true)));
    EXPECT_TRUE(Succeeds(trial.CheckWithOptions({.checkpoints = 2})));
  }
}

TEST_F(CustomGradientTest, RefusesADerivativeByWhatTheFunctionCaptures) {
  const Tensor scale = Constant(5.0);
  const Tensor y =
      CustomGradient([&](Tensor v) { return v * scale; }, [&](Tensor, Tensor, Tensor dy) { return dy * scale; }, x_);
  EXPECT_TRUE(IsAt(1, Gradient(y, x_), 5));
  EXPECT_TRUE(Fails(Gradient(y, scale).status(), "make that an argument"));
  EXPECT_TRUE(Fails(Jvp({y}, {scale}, {scale})[0].status(), "make that an argument"));
  scope_.reset();
  const Graph loaded = Reloaded(graph_).value();
  EXPECT_TRUE(Fails(Gradient(loaded.Find(y.name()), loaded.Find(scale.name())).status(), "captures 'Const'"));
}

TEST_F(CustomGradientTest, CapturedVariableInACheckpointedLoop) {
  const Variable w("w", 3.0);
  const auto body = [&](Tensor, Tensor v) {
    return CustomGradient([&](Tensor u) { return u * w.Read(); },
                          [&](Tensor, Tensor, Tensor dy) { return dy * (w.Read() + 1); }, v);
  };
  const Tensor y = For(0, 3, body, x_, {.checkpoints = 2});
  EXPECT_THAT(Explain(y, {x_})->warnings, ::testing::IsEmpty());
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph_, Gradient(y, x_), {{"x", 1.0}}, {"w/init"}), Constant(64.0))));
  EXPECT_TRUE(Fails(Gradient(y, w.handle()).status(), "make that an argument"));
}

TEST_F(CustomGradientTest, SecondOrderReachesWhatTheGradientCaptures) {
  const Tensor slope = Cos(x_);
  const Tensor y =
      CustomGradient([](Tensor v) { return Sin(v); }, [&](Tensor, Tensor, Tensor dy) { return dy * slope; }, x_);
  EXPECT_TRUE(IsAt(0.4, Gradient(Gradient(y, x_), x_), -std::sin(0.4)));
}

TEST_F(CustomGradientTest, ForwardModeRefusesAGradientThatIsNotLinear) {
  const auto same = [](Tensor v) { return v; };
  const Tensor clipped = CustomGradient(same, [](Tensor, Tensor, Tensor dy) { return Clip(dy, -1, 1); }, x_);
  EXPECT_TRUE(IsAt(0, Gradient(5 * clipped, x_), 1));
  EXPECT_TRUE(Fails(Jvp({clipped}, {x_}, {x_})[0].status(), "not linear"));

  // It sums a geometric series, but would stop at once on the zeros that forward mode gives it.
  const auto series = [](Tensor, Tensor, Tensor dy) {
    return std::get<0>(While([](Tensor, Tensor term) { return Abs(term) > 1e-14; },
                             [](Tensor sum, Tensor term) { return std::tuple(sum + term, term / 2); },
                             std::tuple(0.0, dy)));
  };
  const Tensor doubled = CustomGradient(same, series, x_);
  EXPECT_TRUE(IsAt(0, Gradient(doubled, x_), 2));
  EXPECT_TRUE(Fails(Jvp({doubled}, {x_}, {x_})[0].status(), "not linear"));
}

TEST_F(CustomGradientTest, ForwardModeTakesLinearLoopsInTheGradient) {
  const auto same = [](Tensor v) { return v; };
  const auto counted = [](Tensor x, Tensor, Tensor dy) {
    return For(0, 3, [&](Tensor, Tensor d) { return d * x; }, dy);
  };
  EXPECT_TRUE(IsAt(2, Jvp({CustomGradient(same, counted, x_)}, {x_}, {Constant(1.0)})[0], 8));
  const auto solved = [](Tensor x, Tensor, Tensor dy) {
    return FixedPoint([&](Tensor u) { return dy + x * u; }, dy, {.tolerance = 1e-14});
  };
  EXPECT_TRUE(IsAt(0.5, Jvp({CustomGradient(same, solved, x_)}, {x_}, {Constant(1.0)})[0], 2));
}

TEST_F(CustomGradientTest, RefusesAGradientThatDoesNotFit) {
  const auto same = [](Tensor v) { return v; };
  EXPECT_TRUE(
      Fails(CustomGradient(same, [](Tensor, Tensor, Tensor) { return Ones({2}); }, x_).status(), "must be f64[]"));
  EXPECT_TRUE(Fails(CustomGradient(
                        same, [](Tensor, Tensor, Tensor dy) { return std::tuple(dy, dy); }, x_)
                        .status(),
                    "the gradient returns 2"));
  EXPECT_TRUE(Fails(graph_.status(), "custom_gradient_test.cc"));
}

TEST(CustomGradient, ComputesItsValueOutsideAGraph) {
  EXPECT_TRUE(Succeeds(Compare(OpaqueExp(Constant(1.0)), Constant(std::exp(1.0)))));
}

TEST_F(CustomGradientTest, ForwardModeInABodyRefusesItTooInALoopWithEffects) {
  const auto slope_through = [&](const auto& rule) {
    const auto step = [&](const Tensor& i, const Tensor& h) {
      Assert(i < 9, "too many trips");
      return CustomGradient([](Tensor v) { return v; }, rule, h) * 3;
    };
    const Tensor y = For(0, 2, step, x_);
    Tensor slope;
    const Tensor in_body = Call(
        "slope",
        [&](const Tensor& direction) {
          slope = Jvp({y}, {x_}, {direction})[0];
          return slope.ok() ? slope : direction;
        },
        Constant(1.0));
    return slope.ok() ? in_body : slope;
  };
  EXPECT_TRUE(IsAt(1, slope_through([](Tensor, Tensor, Tensor dy) { return 2 * dy; }), 36));
  EXPECT_TRUE(
      Fails(slope_through([](Tensor, Tensor, Tensor dy) { return Clip(dy, -0.5, 0.5); }).status(), "not linear"));
}

}  // namespace
}  // namespace loopgrad::testing
