// Loops that look for the largest or the least of their terms.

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
