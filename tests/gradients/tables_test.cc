// Loops that use a few rows of a large table. What their gradients save must not change them.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

Tensor Table() { return RandomUniform({1, 2}, {130, 2}); }

void ExpectRightDerivatives(const Program& program, const Tensors& inputs) {
  for (const Declared declared : {Declared::kSizes, Declared::kRanks}) {
    Trial trial(program, inputs, declared);
    EXPECT_TRUE(Succeeds(trial.CheckDerivatives()));
    EXPECT_TRUE(Succeeds(trial.CheckReloaded()));
    EXPECT_TRUE(Succeeds(trial.CheckWithOptions({.checkpoints = 2})));
    EXPECT_TRUE(Succeeds(trial.CheckWithFedConstants()));
  }
}

TEST(Tables, MayGoThroughFunctionsAtAnyDepth) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& h) {
      const auto inner = [&](const Tensor& j, const Tensor& v) { return Sin(v) * Exp(x[0] * x[1])[i + j] + x[0][7]; };
      const auto other = [&] { return h * Mean(x[0]) + Square(Transpose(x[0]))(1, i); };
      return If(i % 2 == 0, [&] { return For(0, i, inner, h); }, other);
    };
    return Tensors{For(0, x[2], step, x[0][-1])};
  };
  for (const int trips : {0, 5}) ExpectRightDerivatives(program, {Table(), Constant(0.5), Constant(trips)});
}

TEST(Tables, AreNotUsedByALoopThatMakesNoTrip) {
  const auto slope = [](const Tensors& x) {
    const auto last = [&](const Tensor& table) {
      return For(0, x[1], [&](const Tensor& i, const Tensor& h) { return h * Log(table)[i] + table[x[2]]; }, table[0]);
    };
    return Sum(Grad(last)(x[0]));
  };
  EXPECT_EQ(EveryWay(slope, {-Table(), Constant(0), Constant(999)}).Item<double>().value(), 2);
}

TEST(Tables, MayBeReadByColumns) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& h) {
      return Sin(h * Take(x[0], i % 2, -1) + x[0](kAll, -1 - i % 2)) * Exp(x[0])(kEllipsis, FloorDiv(i, 3)) +
             x[0](Slice(5, 6), i % 2);
    };
    return Tensors{For(0, x[1], step, x[0](kAll, 0))};
  };
  for (const int trips : {0, 4}) ExpectRightDerivatives(program, {Table(), Constant(trips)});
}

TEST(Tables, FailForSteadyIndicesOnlyIfATripUsesThem) {
  const auto last = [](const Tensors& x) {
    const auto step = [&](const Tensor&, const Tensor& h) { return h + Sum(Take(x[0], x[2]) * Take(x[0] * h, x[2])); };
    return For(0, x[1], step, 1.0);
  };
  const Tensor indices = Range(100) * 10'000'000;
  EXPECT_EQ(EveryWay(last, {Table(), Constant(0), indices}).Item<double>().value(), 1);
  EXPECT_TRUE(Fails(EveryWay(last, {Table(), Constant(1), indices}).status(), "out of range for axis 0 of size 130"));
}

TEST(Tables, AreCheckpointedInBlocksOfTrips) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& table, const Tensor& h) {
      const Tensor next = Sin(h * table[i * 7 % 130] + x[1]);
      return std::tuple(SetRow(table, i * 3 % 130, next), next);
    };
    const auto [table, h] = For(0, x[2], step, std::tuple(x[0], x[1]));
    return Tensors{table[3], h};
  };
  for (const int trips : {0, 1, 61}) ExpectRightDerivatives(program, {Table(), Ones({2}), Constant(trips)});
}

TEST(Tables, MayBeReadAsTheyWereBeforeAnUpdate) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor& i, const Tensor& table, const Tensor& h) {
      const Tensor next = SetRow(table, i % 3, Sin(table[(i + 1) % 3]));
      return std::tuple(next, Sin(h + table[i % 3] * table[0]));
    };
    return Tensors{std::get<1>(For(0, 7, step, std::tuple(x[0], x[1])))};
  };
  ExpectRightDerivatives(program, {Table(), Ones({2})});
}

TEST(Tables, OfUnknownSizeAreNotReshapedByALoopThatMakesNoTrip) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& h) {
      return h + Reshape(x[0], {-1, 7})(i, 0) + (x[0] + x[1])(i, 0) + x[0](200, i);
    };
    return Tensors{Gradient(For(0, x[2], step, Sum(x[1])), x[0])};
  };
  const Tensors inputs = {Table(), Ones({3, 2}), Constant(0)};
  const Graph graph = TraceProgram(program, inputs, Declared::kRanks);
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, graph.Find("y0"), NumberedFeeds("x", inputs)), Zeros({130, 2}))));
}

TEST(Tables, MayBeFilledFromTheirEarlierRows) {
  const Program program = [](const Tensors& x) {
    const auto fill = [&](const Tensor& i, const Tensor& table) {
      const auto mix = [&](const Tensor& j, const Tensor& h) { return Sin(h * table[i - 1 - j] + table[0]); };
      return SetRow(table, i, For(0, 2, mix, x[1]));
    };
    return Tensors{For(2, 7, fill, x[0])(Slice(4, 7))};
  };
  ExpectRightDerivatives(program, {Table(), Ones({2})});
}

}  // namespace
}  // namespace loopgrad::testing
