// Which loops are independent, however they are written, and which only look so.

#include "tests/lanes/problems.h"
#include "tests/ops/eager_checks.h"

namespace loopgrad::testing {
namespace {

constexpr int kCount = 203;

Tensor Rows() { return Between(0.1, 50, {kCount}); }

TEST(IndependentLoops, HaveTheValuesAndSlopesOfClosedForms) {
  const Tensor a = Rows();
  const Problems roots(WithGradients([](const Tensors& x) { return Map(SquareRoot, x[0]); }), {a});
  EXPECT_TRUE(roots.RunOnLanes());
  const Tensors results = roots.Run().value();
  EXPECT_TRUE(Succeeds(Compare(results[0], Sqrt(a))));
  EXPECT_TRUE(Succeeds(Compare(results[1], 0.5 / Sqrt(a), Tolerance{1e-6, 0})));
}

TEST(IndependentLoops, TakeAnyCount) {
  for (const int64_t count : {0, 1, 2, 3, 5, 16, 17, 4099}) {
    const auto loss = [](const Tensors& x) {
      return Sum(Square(Map([&](const Tensor& a) { return SquareRoot(a * x[1]); }, x[0])));
    };
    const Problems problems(WithGradients(loss), {Between(1, 9, {count}), Constant(2.0)}, Declared::kRanks);
    EXPECT_TRUE(problems.AgreeWithTheInterpreter()) << count;
  }
}

TEST(IndependentLoops, MayHaveACountThatIsFed) {
  for (const int count : {-3, 0, 1, 77, kCount}) {
    const auto total = [](const Tensors& x) {
      return For(0, x[1], [&](const Tensor& i, const Tensor& sum) { return sum + SquareRoot(x[0][i]); }, 0.0);
    };
    EXPECT_TRUE(Problems(WithGradients(total), {Rows(), Constant(count)}).RunOnLanes()) << count;
  }
}

TEST(IndependentLoops, MayCountDownAndByOtherSteps) {
  const auto total = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& sum) { return std::tuple(i - 3, sum - SquareRoot(x[0][i])); };
    const auto [i, sum] =
        While([](const Tensor& i, const Tensor&) { return i >= 4; }, step, std::tuple(kCount - 1, 1.0));
    return sum * Cast(i, kFloat64);
  };
  EXPECT_TRUE(Problems(WithGradients(total), {Rows()}).RunOnLanes());
}

TEST(IndependentLoops, MayAddInBranchesAndInnerLoops) {
  const auto total = [](const Tensors& x) {
    const auto add = [&](const Tensor& i, const Tensor& sum) {
      const Tensor a = x[0][i];
      Tensor some = Where(a > 40, sum + x[1], sum);
      const auto many = [&] {
        return For(0, i % 5, [&](const Tensor&, const Tensor& s) { return s + Sin(a * x[1]); }, some);
      };
      return If(a < 20, many, [&] { return some; });
    };
    return For(0, kCount, add, 0.5);
  };
  EXPECT_TRUE(Problems(WithGradients(total), {Rows(), Constant(0.3)}).RunOnLanes());
}

TEST(IndependentLoops, MayHaveOtherReductions) {
  const auto extremes = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& most, const Tensor& product, const Tensor& all,
                          const Tensor& count) {
      const Tensor root = SquareRoot(x[0][i]);
      return std::tuple(Maximum(most, root), product * (1 + root / 100), all && root < 8,
                        count + Cast(root > 3, kInt32));
    };
    const auto [most, product, all, count] = For(0, kCount, step, std::tuple(-1.0, 1.0, true, 0));
    return Tensors{most, product, all, count};
  };
  EXPECT_TRUE(Problems(extremes, {Rows()}).RunOnLanes());
  const auto most = [&](const Tensors& x) { return extremes(x)[0] + extremes(x)[1]; };
  EXPECT_TRUE(Problems(WithGradients(most), {Rows()}).AgreeWithTheInterpreter());
}

TEST(IndependentLoops, MaySetSomeRowsOfATensorOrAList) {
  const auto rows = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& tensor, const Tensor& list) {
      const Tensor root = SquareRoot(x[0][i]);
      return std::tuple(SetRow(tensor, 2 * i + 1, root * x[2]), SetItem(list, i, root * GetItem(list, i)));
    };
    const auto [tensor, list] = For(3, 90, step, std::tuple(x[1], UnstackList(x[1])));
    return Sin(tensor) * StackList(list);
  };
  EXPECT_TRUE(Problems(WithGradients(rows), {Rows(), Between(-1, 1, {kCount, 3}), Between(1, 2, {3})}).RunOnLanes());
}

TEST(IndependentLoops, MayGatherFromSharedTables) {
  const auto loss = [](const Tensors& x) {
    const auto one = [&](const Tensor& a, const Tensor& group) { return SquareRoot(a + Square(Sum(x[2][group]))); };
    return Sum(Map(one, std::tuple(x[0], x[1])));
  };
  const Tensor groups = Between(0, 39.9, {kCount}, kInt32);
  EXPECT_TRUE(Problems(WithGradients(loss), {Rows(), groups, Between(-1, 1, {40, 2})}).RunOnLanes());
  const Problems single(WithGradients([&](const Tensors& x) {
                          return Sum(Map([&](const Tensor& a, const Tensor& g) { return Exp(Sin(a) * x[2][g]); },
                                         std::tuple(x[0], x[1])));
                        }),
                        {Cast(Rows(), kFloat32), groups, Between(-1, 1, {40, 2}, kFloat32)});
  EXPECT_TRUE(single.RunOnLanes({1e-4, 1e-5}));
}

TEST(IndependentLoops, MayWalkAlongTheirOwnSeries) {
  const auto filter = [](const Tensor& level, const Tensor& y) { return 0.8 * Tanh(level) + 0.3 * y; };
  const Tensors inputs = {Between(-1, 1, {37, 90}), Between(0, 90.9, {37}, kInt32)};
  const auto by_rows = [&](const Tensors& x) {
    const auto one = [&](const Tensor& series, const Tensor& length) {
      return For(0, length, [&](const Tensor& t, const Tensor& level) { return filter(level, series[t]); }, 0.0);
    };
    return Sum(Map(one, std::tuple(x[0], x[1])));
  };
  EXPECT_TRUE(Problems(WithGradients(by_rows), inputs).RunOnLanes());
  const auto by_indices = [&](const Tensors& x) {
    const auto add = [&](const Tensor& i, const Tensor& sum) {
      return sum +
             For(0, x[1][i], [&](const Tensor& t, const Tensor& level) { return filter(level, x[0](i, t)); }, 0.0);
    };
    return For(0, 37, add, 0.0);
  };
  EXPECT_TRUE(Problems(WithGradients(by_indices), inputs).RunOnLanes());
  const auto by_scans = [&](const Tensors& x) {
    const auto step = [&](const Tensor& y, const Tensor& level) { return std::pair(filter(level, y), level * y); };
    return Map([&](const Tensor& series) { return Scan(step, series, 0.0).second; }, x[0]);
  };
  EXPECT_TRUE(Problems(WithGradients(by_scans), inputs).RunOnLanes());
}

TEST(IndependentLoops, MayLieInALoopThatIsNot) {
  const auto last = [](const Tensors& x) {
    const auto step = [](const Tensor&, const Tensor& all) { return Map(SquareRoot, all + Mean(all)); };
    return For(0, 3, step, x[0]);
  };
  const Problems problems(WithGradients(last), {Rows()});
  EXPECT_TRUE(problems.StayOffLanes("from one trip to the next"));
  EXPECT_GT(problems.Loops().at(1).lanes, 1);
  EXPECT_GT(problems.Loops().back().lanes, 1);
}

TEST(IndependentLoops, WithFewTripsLeaveTheLanesToALongerOneInside) {
  const auto totals = [](const Tensors& x) {
    const auto one = [&](const Tensor& scale) {
      return For(0, kCount, [&](const Tensor& i, const Tensor& sum) { return sum + SquareRoot(scale * x[0][i]); }, 0.0);
    };
    return Map(one, x[1]);
  };
  const Problems problems(WithGradients(totals), {Rows(), Between(1, 2, {5})});
  EXPECT_TRUE(problems.StayOffLanes("a loop inside it has more trips"));
  EXPECT_GT(problems.Loops().at(1).lanes, 1);
}

TEST(IndependentLoops, OfLargeProblemsGoOnTheCores) {
  const auto norms = [](const Tensors& x) {
    const auto shrink = [&](const Tensor& v) { return 0.7 * Tanh(MatMul(x[1], v)); };
    return Map([&](const Tensor& row) { return While([](const Tensor& v) { return Sum(v * v) > 0.01; }, shrink, row); },
               x[0]);
  };
  EXPECT_TRUE(Problems(WithGradients(norms), {Between(-1, 1, {29, 24}), Between(-0.2, 0.2, {24, 24})})
                  .StayOffLanes("large enough"));
}

TEST(DependentLoops, ReadTheirTotal) {
  const auto running = [](const Tensors& x) {
    return For(
        0, kCount, [&](const Tensor& i, const Tensor& sum) { return sum + SquareRoot(x[0][i] + Abs(sum) / 99); }, 0.0);
  };
  EXPECT_TRUE(Problems(WithGradients(running), {Rows()}).StayOffLanes("for Abs"));
}

TEST(DependentLoops, ReadTheRowsOfOthers) {
  const auto chain = [](const Tensors& x) {
    return For(
        1, kCount, [&](const Tensor& i, const Tensor& v) { return SetRow(v, i, SquareRoot(v[i - 1] + 1)); }, x[0]);
  };
  EXPECT_TRUE(Problems(WithGradients(chain), {Rows()}).StayOffLanes("its variable"));
}

TEST(DependentLoops, WriteOneRowTwice) {
  const auto halves = [](const Tensors& x) {
    return For(
        0, kCount, [&](const Tensor& i, const Tensor& v) { return SetRow(v, i / 2, SquareRoot(x[0][i])); }, x[0]);
  };
  EXPECT_TRUE(Problems(WithGradients(halves), {Rows()}).StayOffLanes("its variable"));
}

TEST(DependentLoops, MixTwoReductions) {
  const auto horner = [](const Tensors& x) {
    return For(0, kCount, [&](const Tensor& i, const Tensor& sum) { return sum * 0.9 + SquareRoot(x[0][i]); }, 0.0);
  };
  EXPECT_TRUE(Problems(WithGradients(horner), {Rows()}).StayOffLanes("its variable"));
}

TEST(DependentLoops, SwapTheirTotals) {
  const auto swapped = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& a, const Tensor& b) {
      return std::tuple(b + SquareRoot(x[0][i]), a);
    };
    return std::get<0>(For(0, kCount, step, std::tuple(0.0, 1.0)));
  };
  EXPECT_TRUE(Problems([&](const Tensors& x) { return Tensors{swapped(x)}; }, {Rows()})
                  .StayOffLanes("is replaced on each trip"));
}

TEST(Gradients, ShareTheForwardLoopIfEachCotangentFollowsFromItsOwnRow) {
  const auto solve = [](const Tensor& rows) {
    return Map([](const Tensor& row) { return row * SquareRoot(Sum(row)); }, rows);
  };
  const Tensors inputs = {Between(1, 2, {kCount, 3}), Between(-1, 1, {kCount, 2})};
  const auto rowwise = [&](const Tensors& x) {
    const Tensor y = solve(x[0]);
    return Mean(Square(Softmax(y)(kAll, Slice{0, 2}) - x[1])) + Sum(y(kAll, 1) * x[1](kAll, 0));
  };
  const Problems fused(WithGradients(rowwise), inputs);
  EXPECT_TRUE(fused.RunOnLanes());
  EXPECT_EQ(fused.Loops().size(), 1);

  const Problems apart(WithGradients([&](const Tensors& x) { return Sum(Square(solve(x[0]) - Mean(solve(x[0]), 0))); }),
                       inputs);
  EXPECT_TRUE(apart.RunOnLanes());
  EXPECT_GT(apart.Loops().size(), 1);
}

TEST(Gradients, SolveEachProblemOnceAlsoWithComplexNumbersAndMasks) {
  const std::function<Tensor(const Tensor&)> ones[] = {
      [](const Tensor& row) { return Abs(Exp(Complex(SquareRoot(row[0] + 2), row[1]))); },
      [](const Tensor& row) { return Sum(Log(Gather(row, ArgWhere(row > 0)))); }};
  for (const auto& one : ones) {
    const auto loss = [&](const Tensors& x) { return Sum(Square(Map(one, x[0]))); };
    const Problems problems(WithGradients(loss), {Between(-1, 1, {99, 3})});
    EXPECT_TRUE(problems.RunOnLanes());
    EXPECT_EQ(problems.Loops().size(), 1);
  }
}

TEST(Gradients, SolveEachProblemOnceForAPictureAndForAParameterOfTheLoss) {
  const auto loss = [](const Tensors& x) {
    const auto colour = [&](const Tensor& a) { return Stack({SquareRoot(a * x[1][0]), a, Sin(a)}); };
    const Tensor picture = Reshape(Map(colour, x[0]), {8, 12, 3});
    return Sum(Square((picture * x[1] - x[2]) / x[1][1]));
  };
  const Tensors inputs = {Between(1, 9, {96}), Between(1, 2, {3}), Between(-1, 1, {8, 12, 3})};
  const Problems problems(WithGradients(loss), inputs);
  EXPECT_TRUE(problems.RunOnLanes());
  EXPECT_EQ(problems.Loops().size(), 1);
  Trial trial([&](const Tensors& x) { return Tensors{loss(x)}; }, inputs);
  EXPECT_TRUE(Succeeds(trial.CheckReverseMode()));
  EXPECT_TRUE(Succeeds(trial.CheckWithoutPasses()));
}

TEST(Gradients, OfIndependentLoopsAgreeWithFiniteDifferences) {
  const auto program = [](const Tensors& x) {
    const Tensor roots = Map([&](const Tensor& a) { return SquareRoot(a * x[1]); }, x[0]);
    return Tensors{
        For(0, 9, [&](const Tensor& i, const Tensor& sum) { return sum + Sin(roots[i] * x[1]); }, 0.0), roots};
  };
  for (const Declared declared : {Declared::kSizes, Declared::kRanks}) {
    Trial trial(program, {Between(1, 9, {9}), Constant(1.5)}, declared);
    EXPECT_TRUE(Succeeds(trial.CheckDerivatives()));
    EXPECT_TRUE(Succeeds(trial.CheckReloaded()));
    EXPECT_TRUE(Succeeds(trial.CheckWithoutPasses()));
  }
}

TEST(Gradients, OfIndependentLoopsStoreNothingForThem) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {kUnknownDim});
  const Explanation explanation = Explain(Map(SquareRoot, x), {x}).value();
  EXPECT_TRUE(explanation.loops.at(0).is_independent);
  EXPECT_EQ(explanation.loops.at(0).accumulators, 0);
  EXPECT_GT(explanation.loops.at(1).accumulators, 0);
}

}  // namespace
}  // namespace loopgrad::testing
