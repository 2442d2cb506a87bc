// While, For, Scan, Map, If, Case and Call.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

Tensor CollatzSteps(const Tensors& x) {
  const auto step = [](const Tensor& n, const Tensor& steps) {
    return std::tuple(If(n % 2 == 0, [&] { return n / 2; }, [&] { return 3 * n + 1; }), steps + 1);
  };
  return std::get<1>(While([](const Tensor& n, const Tensor&) { return n != 1; }, step, std::tuple(x[0], 0)));
}

TEST(While, RunsAsLongAsTheDataSays) {
  EXPECT_TRUE(IsScalar(EveryWay(CollatzSteps, {Constant(27)}), 111));
  EXPECT_TRUE(IsScalar(EveryWay(CollatzSteps, {Constant(1)}), 0));
}

TEST(Scan, KeepsItsStateThoughItsRowsHaveNoResults) {
  const auto total = [](const Tensors& x) {
    return Scan([](const Tensor& row, const Tensor& sum) { return std::pair(sum + row, Tensors()); }, x[0], 0.0).first;
  };
  EXPECT_TRUE(IsScalar(EveryWay(total, {Constant<double>({1, 2, 3}, {3})}), 6));
}

TEST(Map, NeedsEquallyManyResultsForEachRow) {
  size_t count = 0;
  const Tensors mapped = Map([&](const Tensor& row) { return Tensors(++count, row); }, Ones({2}));
  EXPECT_TRUE(Fails(mapped[0], "1 results for one row, but 2 for another"));
}

TEST(While, StopsAtMaximumIterations) {
  const auto doubled = [](const Tensors& x) {
    return While([](const Tensor& h) { return h < 100; }, [](const Tensor& h) { return 2 * h; }, 1.0,
                 {.maximum_iterations = x[0]});
  };
  EXPECT_TRUE(IsScalar(EveryWay(doubled, {Constant(3)}), 8));
  EXPECT_TRUE(IsScalar(EveryWay(doubled, {Constant(-1)}), 1));
  EXPECT_TRUE(IsScalar(EveryWay(doubled, {Constant(int64_t{1} << 40)}), 128));
}

TEST(While, UpdatesAllVariablesAtOnce) {
  const auto fibonacci = [](const Tensors& x) {
    const auto step = [](const Tensors& pair) { return Tensors{pair[1], pair[0] + pair[1]}; };
    return Stack(While([](const Tensors& pair) { return pair[1] < 50; }, step, x));
  };
  EXPECT_TRUE(Is(EveryWay(fibonacci, {Constant(0), Constant(1)}), {34, 55}));
}

TEST(While, LetsADeclaredShapeChange) {
  const auto grown = [](const Tensors& x) {
    return While([](const Tensor& h) { return Size(h) < 4; }, [](const Tensor& h) { return Concatenate({h, h + 2}); },
                 x[0], {.shapes = {{kUnknownDim}}});
  };
  EXPECT_TRUE(Is(EveryWay(grown, {Vector({1})}), {1, 3, 3, 5}));
}

TEST(While, LeavesItsInputsAsTheyWere) {
  const auto both = [](const Tensors& x) {
    const Tensor start = x[0] + 1;
    return Concatenate(
        {For(0, 2, [&](const Tensor& i, const Tensor& h) { return SetRow(h, i, start[1 - i]); }, start), start, x[0]});
  };
  EXPECT_TRUE(Is(EveryWay(both, {Vector({1, 2})}), {3, 2, 2, 3, 1, 2}));
}

TEST(For, CountsFromBeginToEndAndCapturesThroughANest) {
  const auto triangle = [](const Tensors& x) {
    const auto row = [&](const Tensor& i, const Tensor& total) {
      return For(0, i, [&](const Tensor& j, const Tensor& sum) { return sum + i * j + x[0]; }, total);
    };
    return For(x[0], x[1], row, 0);
  };
  EXPECT_TRUE(IsScalar(EveryWay(triangle, {Constant(2), Constant(4)}), 2 * 1 + 3 * 3 + 5 * 2));
  EXPECT_TRUE(IsScalar(EveryWay(triangle, {Constant(4), Constant(2)}), 0));
}

TEST(For, GivesItsIndexTheDTypeOfItsEnd) {
  const auto last = [](const Tensors& x) {
    return For(0, x[0], [](const Tensor& i, const Tensor&) { return i; }, x[0]);
  };
  const Tensor result = EveryWay(last, {Constant(int64_t{3})});
  EXPECT_TRUE(IsScalar(result, 2));
  EXPECT_EQ(result.dtype(), kInt64);
}

Tensor RunningSums(const Tensors& x) {
  const auto step = [](const Tensor& row, const Tensor& sum) { return std::pair(sum + Sum(row), sum + row); };
  return Scan(step, x[0], 0.0).second;
}

TEST(Scan, StacksAResultForEachRow) {
  EXPECT_TRUE(Is(EveryWay(RunningSums, {Counting({3, 2})}), {3, 2}, {1, 2, 6, 7, 15, 16}));
  EXPECT_TRUE(Is(EveryWay(RunningSums, {Counting({0, 2})}), {0, 2}, {}));
}

TEST(Map, MayChangeTheDTypeAndTheShapeOfRows) {
  const auto largest = [](const Tensors& x) { return Map([](const Tensor& row) { return ArgMax(row); }, x[0]); };
  EXPECT_TRUE(Is(EveryWay(largest, {Of({2, 3}, {1, 9, 2, 7, 3, 4})}), {1, 0}));
}

TEST(If, RunsOnlyTheBranchThatIsTaken) {
  const auto guarded = [](const Tensors& x) {
    return If(x[1] < Size(x[0]), [&] { return Take(x[0], x[1]); }, [] { return -1.0; });
  };
  EXPECT_TRUE(IsScalar(EveryWay(guarded, {Vector({5, 6}), Constant(1)}), 6));
  EXPECT_TRUE(IsScalar(EveryWay(guarded, {Vector({5, 6}), Constant(2)}), -1));
}

TEST(If, LetsItsBranchesGiveDifferentShapes) {
  const auto either = [](const Tensors& x) { return If(x[0], [] { return Ones({2}); }, [] { return Zeros({1, 3}); }); };
  EXPECT_TRUE(Is(EveryWay(either, {Constant(true)}), {1, 1}));
  EXPECT_TRUE(Is(EveryWay(either, {Constant(false)}), {1, 3}, {0, 0, 0}));
}

TEST(Case, TakesTheLastBranchForAnIndexOutOfRange) {
  const auto pick = [](const Tensors& x) {
    return Case(x[0], [] { return 10; }, [&] { return x[0] + 10; }, [] { return 12; });
  };
  for (const auto& [index, expected] : {std::pair(0, 10), {1, 11}, {2, 12}, {3, 12}, {-1, 12}}) {
    EXPECT_TRUE(IsScalar(EveryWay(pick, {Constant(index)}), expected));
  }
}

TEST(Call, KeepsApartTwoFunctionsOfOneName) {
  const auto calls = [](const Tensors& x) {
    const auto both = [&](const Tensor& a, const Tensor& b) { return std::tuple(a * x[0], a - b); };
    const auto [product, difference] = Call("f", both, std::tuple(x[0], 1.0));
    return Call("f", [](const Tensors& all) { return Stack(all); }, Tensors{product, difference});
  };
  EXPECT_TRUE(Is(EveryWay(calls, {Constant(3.0)}), {9, 2}));
}

TEST(NameScope, PrefixesNodesAndLoops) {
  Graph graph;
  const GraphScope scope(graph);
  const NameScope outer("model");
  const NameScope inner("cell");
  EXPECT_EQ(Placeholder("x", kFloat64, {}).name(), "model/cell/x");
  const Tensor y = For(0, 1, [](const Tensor&, const Tensor& h) { return h; }, 0.0, {.name = "steps"});
  EXPECT_TRUE(y.name().starts_with("model/cell/steps:")) << y.name();
}

TEST(Nests, AreTheStateOfALoop) {
  const auto fibonacci = [](const Tensors& x) {
    using Pair = std::pair<Tensor, Tensor>;
    const auto is_early = [&](const Tensor& i, const Pair&, const Tensors&) { return i < x[0]; };
    const auto step = [](const Tensor& i, const Pair& last, const Tensors& sums) {
      return std::tuple(i + 1, Pair(last.second, last.first + last.second), Tensors{sums[0] + last.first, sums[1] * 2});
    };
    const auto [i, last, sums] =
        While(is_early, step, std::tuple(0, std::pair(0, 1), Tensors{Constant(0), Constant(1)}));
    return Stack({i, last.first, last.second, sums[0], sums[1]});
  };
  EXPECT_TRUE(Is(EveryWay(fibonacci, {Constant(6)}), {6, 8, 13, 12, 64}));
}

TEST(Nests, AreTheRowsAndResultsOfScanAndMap) {
  const auto running = [](const Tensors& x) {
    const auto step = [](const Tensor& a, const Tensor& b, const Tensor& sum) {
      return std::pair(sum + a * b, std::tuple(sum, std::pair(a + b, a - b)));
    };
    const auto [total, ys] = Scan(step, std::tuple(x[0], x[1]), 0.0);
    const auto [sums, both] = ys;
    const auto [products, twice] = Map([](const Tensor& a, const Tensor& b) { return std::pair(a * b, a * 2); }, both);
    return Concatenate({Stack({total}), sums, products, twice});
  };
  EXPECT_TRUE(Is(EveryWay(running, {Vector({1, 2}), Vector({3, 5})}), {13, 0, 3, -8, -21, 8, 14}));
  EXPECT_FALSE(EveryWay(running, {Vector({1, 2}), Vector({3, 5, 7})}).ok());
}

TEST(Nests, KeepTheLengthsOfTheirVectors) {
  const auto moved = [](const Tensors& x) {
    const auto step = [](const Tensor&, const Tensors& a, const Tensors& b) { return std::tuple(b, a); };
    return std::get<0>(For(0, 1, step, std::tuple(Tensors{x[0]}, Tensors{x[0], x[0]})))[0];
  };
  EXPECT_FALSE(EveryWay(moved, {Constant(1.0)}).ok());
}

}  // namespace
}  // namespace loopgrad::testing
