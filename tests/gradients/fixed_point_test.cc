#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

const FixedPointOptions kTight = {.tolerance = 1e-14};

// 1 / (1 - a), as the limit of a geometric series.
Tensor Series(const Tensor& a, const Tensor& initial, const FixedPointOptions& options = kTight) {
  return FixedPoint([&](Tensor v) { return 1 + a * v; }, initial, options);
}

class FixedPointTest : public ::testing::Test {
 protected:
  Tensor At(double a, const Tensor& tensor) const { return Fetch(graph_, tensor, {{"a", a}}); }

  Graph graph_;
  std::optional<GraphScope> scope_{graph_};
  const Tensor a_ = Placeholder("a", kFloat64, {});
};

// From the solution itself the loop makes one trip, so a derivative of its steps would be wrong.
TEST_F(FixedPointTest, IsImplicitAtEveryOrderInBothModesAfterSavingAndLoading) {
  Output("d0", Series(a_, Constant(2.0)));
  scope_.reset();
  const Graph start = graph_;
  for (const std::string modes : {"rrr", "fff", "rfr", "frf"}) {
    graph_ = start;
    double expected = 2;
    for (int order = 1; order <= 3; ++order) {
      graph_ = Reloaded(graph_).value();
      const Tensor before = graph_.Find("d" + std::to_string(order - 1));
      const Tensor a = graph_.Find("a");
      const Tensor after = modes[order - 1] == 'f' ? Jvp({before}, {a}, {Constant(1.0)})[0] : Gradient(before, a);
      expected *= 2 * order;
      EXPECT_TRUE(Succeeds(Compare(At(0.5, Output("d" + std::to_string(order), after)), Constant(expected)))) << modes;
    }
  }
}

TEST_F(FixedPointTest, GivesTheFirstGuessNoDerivative) {
  const Tensor y = Series(Constant(0.5), a_);
  EXPECT_TRUE(Succeeds(Compare(At(7, Gradient(y, a_)), Constant(0.0))));
  EXPECT_TRUE(Succeeds(Compare(At(7, Jvp({y}, {a_}, {a_})[0]), Constant(0.0))));
}

TEST_F(FixedPointTest, StoresNothing) {
  const Tensor y = FixedPoint([&](Tensor v) { return Cos(a_ * v); }, 1.0);
  EXPECT_EQ(Explain(y, {a_})->loops.at(0).accumulators, 0);
  ASSERT_TRUE(Succeeds(Gradient(Gradient(y, a_), a_).status()));
  EXPECT_EQ(ToString(graph_).find("TensorList"), std::string::npos);
}

TEST_F(FixedPointTest, SolvesForTinyCotangentsAndZeros) {
  const Tensor y = Series(a_, Constant(0.0));
  EXPECT_TRUE(Succeeds(Compare(At(0.5, Gradient(1e-30 * y, a_)), Constant(4e-30), Tolerance{1e-10, 0})));
  EXPECT_TRUE(Succeeds(Compare(At(0.5, Gradient(0 * y, a_)), Constant(0.0))));
  EXPECT_TRUE(Succeeds(Compare(At(0.5, FixedPoint([&](Tensor v) { return a_ * v; }, 1.0)), Constant(0.0))));
}

TEST_F(FixedPointTest, ReportsAnIterationThatDoesNotConverge) {
  const Tensor y = Series(a_, Constant(0.0), {.maximum_iterations = 20});
  EXPECT_TRUE(Fails(At(0.9, y).status(), "'fixed_point' has not converged in 20 iterations"));
  EXPECT_TRUE(Fails(At(0.9, Gradient(y, a_)).status(), "has not converged"));
  EXPECT_TRUE(Fails(At(1e200, y).status(), "has not converged"));
  EXPECT_TRUE(Fails(At(std::nan(""), y).status(), "has not converged"));
}

TEST_F(FixedPointTest, ReportsADerivativeThatDoesNotConverge) {
  // It starts on a fixed point that repels.
  const Tensor y = Series(a_, Constant(-1.0));
  EXPECT_TRUE(Succeeds(Compare(At(2, y), Constant(-1.0))));
  EXPECT_TRUE(Fails(At(2, Gradient(y, a_)).status(), "'fixed_point_grad' has not converged"));
  EXPECT_TRUE(Fails(At(2, Jvp({y}, {a_}, {a_})[0]).status(), "'fixed_point_jvp' has not converged"));
  const Tensor in_loop = For(0, 1, [&](Tensor, Tensor v) { return Series(v, Constant(-1.0)); }, a_);
  for (const int checkpoints : {0, 2}) {
    EXPECT_TRUE(Fails(At(2, Gradient(in_loop, a_, {checkpoints})).status(), "'fixed_point_grad' has not converged"));
  }
}

TEST_F(FixedPointTest, ByAVariable) {
  const Variable w("w", 0.5);
  const Tensor y = FixedPoint([&](Tensor v) { return 1 + w.Read() * v; }, 0.0, kTight);
  const ControlDependencies after({w.Assign(0.1)});
  const Tensor slope = Gradient(y, w.handle());
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph_, slope, {}, {"w/init"}), Constant(4.0))));
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph_, Gradient(slope, w.handle()), {}, {"w/init"}), Constant(16.0))));
}

TEST_F(FixedPointTest, HasNoDerivativeIfItWritesAVariable) {
  const Variable steps("steps", 0);
  const auto step = [&](Tensor v) {
    steps.AssignAdd(1);
    return Cos(a_ * v);
  };
  EXPECT_TRUE(Fails(Gradient(FixedPoint(step, 1.0), a_).status(), "no implicit derivative: it writes a variable"));
}

TEST_F(FixedPointTest, ConvergesInFloat32) {
  const Tensor a = Cast(a_, kFloat32);
  const Tensor y = FixedPoint([&](Tensor v) { return (v + a / v) / 2; }, 1.0F);
  EXPECT_TRUE(Succeeds(Compare(At(2, Gradient(y, a_)), Constant(0.5 / std::sqrt(2.0)), Tolerance{1e-5, 0})));
}

TEST_F(FixedPointTest, RefusesBadStatesAndOptions) {
  const auto same = [](Tensor v) { return v; };
  EXPECT_TRUE(Fails(FixedPoint(same, 1).status(), "must be floats"));
  EXPECT_TRUE(Fails(FixedPoint([](Tensor v) { return Stack({v, v}); }, a_).status(), "returns f64[2]"));
  EXPECT_TRUE(Fails(FixedPoint([](Tensor v) { return std::tuple(v, v); }, a_).status(), "returns 2"));
  EXPECT_TRUE(Fails(FixedPoint(same, a_, {.tolerance = -1}).status(), "tolerance"));
  EXPECT_TRUE(Fails(FixedPoint(same, a_, {.maximum_iterations = 0}).status(), "maximum_iterations"));
  EXPECT_TRUE(Fails(graph_.status(), "fixed_point_test.cc"));
}

TEST(FixedPoint, IteratesAtOnceOutsideAGraph) {
  EXPECT_TRUE(Succeeds(Compare(Series(Constant(0.5), Constant(0.0)), Constant(2.0))));
  EXPECT_TRUE(
      Fails(Series(Constant(1.0), Constant(0.0), {.maximum_iterations = 5}).status(), "has not converged in 5"));
}

void ExpectRightDerivatives(const Program& program, Declared declared = Declared::kSizes) {
  Trial trial(program, {Constant<double>({0.2, -0.3, 0.4, 0.1}, {2, 2}), Constant<double>({0.5, -0.7}, {2})}, declared);
  ASSERT_TRUE(Succeeds(trial.CheckDerivatives()));
  EXPECT_TRUE(Succeeds(trial.CheckWithOptions({.checkpoints = 2})));
  EXPECT_TRUE(Succeeds(trial.CheckWithoutPasses()));
}

TEST(FixedPoint, CoupledVariablesOfAnySize) {
  const auto program = [](const Tensors& in) {
    const auto step = [&](Tensor v, Tensor s) { return std::tuple(Tanh(MatMul(in[0], v) + s * in[1]), Cos(Mean(v))); };
    const auto [v, s] = FixedPoint(step, std::tuple(in[1], 0.0), kTight);
    return Tensors{v, s};
  };
  ExpectRightDerivatives(program);
  ExpectRightDerivatives(program, Declared::kRanks);
}

TEST(FixedPoint, InALoopAndAroundOne) {
  ExpectRightDerivatives([](const Tensors& in) {
    const auto implicit_step = [&](Tensor, Tensor before) {
      const auto layer = [&](Tensor, Tensor v) { return Sin(MatMul(in[0], v)) + before; };
      return FixedPoint([&](Tensor v) { return For(0, 2, layer, v); }, before, kTight);
    };
    return Tensors{For(0, 3, implicit_step, in[1])};
  });
}

TEST(FixedPoint, InsideAnother) {
  ExpectRightDerivatives([](const Tensors& in) {
    const auto outer = [&](Tensor u) {
      return FixedPoint([&](Tensor v) { return Sin(v) / 16 + MatMul(in[0], u) / 4 + in[1]; }, u, kTight);
    };
    return Tensors{FixedPoint(outer, in[1], {.tolerance = 1e-13})};
  });
}

}  // namespace
}  // namespace loopgrad::testing
