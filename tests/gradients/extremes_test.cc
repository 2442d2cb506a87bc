// Loops that look for the largest or the least of their terms, or of a tensor on each trip.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

TEST(Extremes, HaveTheDerivativesOfTheirWinner) {
  const Program program = [](const Tensors& x) {
    const auto distance = [&](const Tensor& point, const Tensor& j) {
      return For(0, 3, [&](const Tensor& k, const Tensor& sum) { return sum + Square(point[k] - x[1](j, k)); }, 0.0);
    };
    const auto nearest = [&](const Tensor& point) {
      return For(
          1, x[3], [&](const Tensor& j, const Tensor& least) { return Minimum(least, distance(point, j)); }, x[2]);
    };
    const auto farther = [&](const Tensor& i, const Tensor& most) { return Maximum(nearest(x[0][i]), most); };
    return Tensors{Map(nearest, x[0]), For(0, 9, farther, 0.1 * x[2])};
  };
  for (const int count : {0, 2, 5}) {
    Trial trial(program,
                {RandomUniform({1, 2}, {9, 3}), RandomUniform({3, 4}, {5, 3}), Constant(0.3), Constant(count)});
    EXPECT_TRUE(Succeeds(trial.CheckDerivatives()));
    EXPECT_TRUE(Succeeds(trial.CheckReloaded()));
  }
}

Tensor BestPath(const Tensors& x) {
  const auto step = [&](const Tensor& row, const Tensor& best) {
    const Tensor next = Max(best(kAll, kNewAxis) + x[0], 0) + row;
    return std::pair(next, Sum(next));
  };
  return Sum(Sin(Scan(step, x[1], x[1][0]).first));
}

TEST(Extremes, OfLargeTensorsGoBackThroughTheirWinnersAlone) {
  const Program nearest = [](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& points) {
      const Tensor distances = Sqrt(Sum(Square(points(kAll, kNewAxis) - x[1](kNewAxis)), 2));
      return points * (1 + Min(distances, 1, {.keep_dims = true})) + Mean(Min(distances, 0)) - Max(distances);
    };
    return Tensors{For(0, 2, step, x[0])};
  };
  Trial of_points(nearest, {RandomUniform({1, 2}, {50, 2}), RandomUniform({3, 4}, {45, 2})});
  EXPECT_TRUE(Succeeds(of_points.CheckDerivatives()));
  EXPECT_TRUE(Succeeds(of_points.CheckReloaded()));

  const Tensors scores = {RandomUniform({1, 2}, {50, 50}), RandomUniform({3, 4}, {4, 50})};
  const Program path = [](const Tensors& x) { return Tensors{BestPath(x)}; };
  Trial of_path(path, scores);
  EXPECT_TRUE(Succeeds(of_path.CheckDerivatives()));
  EXPECT_TRUE(Succeeds(of_path.CheckWithOptions({.checkpoints = 2})));
  const Graph graph = TraceProgram([](const Tensors& x) { return Gradients(BestPath(x), x); }, scores);
  EXPECT_THAT(ToString(graph), ::testing::HasSubstr("GatherV2"));
}

TEST(Extremes, OfAStencilSetItsStep) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& u) {
      const Tensor rolled = Roll(u, 3, 0);
      const Tensor speed = Max(Sqrt(u(Slice(1, {})) + Square(u(Slice(0, -1)))) + Abs(x[1]));
      return u + (rolled - u) / (speed + Min(rolled * Flip(u, 0)) + 2);
    };
    return Tensors{For(0, 3, step, x[0])};
  };
  for (const Tensors& inputs : {Tensors{RandomUniform({1, 2}, {301}), RandomUniform({3, 4}, {300})},
                                Tensors{RandomUniform({1, 2}, {21, 20}), RandomUniform({3, 4}, {20})}}) {
    Trial trial(program, inputs);
    EXPECT_TRUE(Succeeds(trial.CheckDerivatives()));
    EXPECT_TRUE(Succeeds(trial.CheckReloaded()));
  }
}

TEST(Extremes, OfAFewNeighboursGoBackThroughTheirWinnersAlone) {
  const Tensor sources = Cast(70 * RandomUniform({5, 6}, {70, 5}), kInt32);
  const Program routes = [&](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& times) {
      return Min(Take(times + Sin(times), sources) + x[1], 1);
    };
    return Tensors{For(0, 3, step, x[0])};
  };
  const Tensors inputs = {RandomUniform({1, 2}, {70}), RandomUniform({3, 4}, {70, 5})};
  Trial trial(routes, inputs);
  EXPECT_TRUE(Succeeds(trial.CheckDerivatives()));
  EXPECT_TRUE(Succeeds(trial.CheckReloaded()));
  const auto slopes = [&](const Tensors& x) { return Gradients(routes(x)[0], x); };
  EXPECT_THAT(ToString(TraceProgram(slopes, inputs)), ::testing::HasSubstr("If"));
  // Where all tie, the roads into a junction share alike, and each trip doubles what reaches it.
  const auto by_roads = [&](const Tensors& x) {
    return Sum(Grad([&](const Tensor& lengths) { return Sum(routes({x[0], lengths})[0]); })(x[1]), 0);
  };
  const Tensor at_ties = EveryWay(by_roads, {Zeros({70}), Zeros({70, 5})});
  EXPECT_TRUE(Succeeds(Compare(at_ties, Full({5}, 70 * (1 + 2 + 4) / 5.0))));
}

TEST(Extremes, OfLargeTensorsSeeAllOfASumAcrossThem) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& p) {
      const Tensor moves = Exp(p + x[1]);
      return Max(moves / Sum(moves, 1, {.keep_dims = true}), 0) + Min(x[1] + Sum(p * x[1], 1, {.keep_dims = true}), 0);
    };
    return Tensors{For(0, 2, step, x[0])};
  };
  EXPECT_TRUE(
      Succeeds(Trial(program, {RandomUniform({1, 2}, {50}), RandomUniform({3, 4}, {50, 50})}).CheckReverseMode()));
}

TEST(Extremes, OfLargeTensorsAreSharedAmongTies) {
  const auto slope = [](const Tensors& x) {
    return Grad([&](const Tensor& moves) { return BestPath({moves, x[1]}); })(x[0]);
  };
  const Tensor at_ties = EveryWay(slope, {Zeros({50, 50}), Zeros({1, 50})});
  EXPECT_TRUE(Succeeds(Compare(at_ties, Full({50, 50}, 1.0 / 50))));
}

TEST(Extremes, BreakTiesAsTheirOpDoes) {
  for (const bool is_term_first : {false, true}) {
    const auto top = [&](const Tensor& x) {
      const auto step = [&](const Tensor& i, const Tensor& most) {
        return is_term_first ? Maximum(x[i], most) : Maximum(most, x[i]);
      };
      return For(1, 5, step, x[0]);
    };
    const auto slope = [&](const Tensors& x) { return Grad(top)(x[0]); };
    const std::vector<double> first = {1, 0, 0, 0, 0};
    const std::vector<double> last = {0, 0, 0, 1, 0};
    EXPECT_EQ(ElementsOf(EveryWay(slope, {Constant<double>({2, 1, 2, 2, 0}, {5})})), is_term_first ? last : first);
  }
}

}  // namespace

}  // namespace loopgrad::testing
