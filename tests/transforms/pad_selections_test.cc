// What a mask selects, against the same ops run at once on tensors of their true sizes.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using Loss = std::function<Tensor(const Tensor& x, const Tensor& table, const Tensor& mask)>;

Tensor Selected(const Tensor& x, const Tensor& mask) { return Gather(x, ArgWhere(mask)); }

// All, some, the last alone, or none of `x` is above the bound.
Tensors InputsWith(double bound) {
  return {Constant<double>({0.3, -1.2, 0.8, -0.1, 0.5, 1.4}, {6}), Sin(Reshape(Range(18.0), {6, 3})), Constant(bound)};
}
constexpr double kBounds[] = {-2, 0, 1, 2};

void ExpectCompiledWithItsGradient(const Loss& loss) {
  const auto value = [&](const Tensors& x) { return loss(x[0], x[1], x[0] > x[2]); };
  for (const double bound : kBounds) EXPECT_TRUE(Succeeds(EveryWay(value, InputsWith(bound)).status())) << bound;
  EXPECT_TRUE(Succeeds(Trial([&](const Tensors& x) { return Tensors{value(x)}; }, InputsWith(0)).CheckDerivatives()));
  const Program all = [&](const Tensors& x) {
    const Tensor y = value(x);
    return Tensors{y + Sum(Gradient(y, x[0])) + Sum(Gradient(y, x[1]))};
  };
  Session session(TraceProgram(all, InputsWith(0)), {.engine = Engine::kNative});
  const RunPlan plan = session.Prepare(NumberedFeeds("x", InputsWith(0)), {"y0"}).value();
  EXPECT_TRUE(plan.fallbacks.empty()) << plan.fallbacks[0].node;
}

TEST(Selections, AreReducedWithoutTheirPadding) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor y = Selected(x, mask);
    return Sum(Log(y + 2) / y) + Sum(Cumsum(y, 0, {.reverse = true})) + Cast(Size(y), kFloat64) + Sum(table);
  });
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    return Tanh(Max(Selected(x, mask) - 5)) + Tanh(Min(Selected(table, mask) + 5)) + Sum(Selected(table, table > x[0]));
  });
}

TEST(Selections, OfOneMaskMeetInProductsAndBroadcasts) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor rows = Selected(table, mask);
    const Tensor misses = MatMul(rows, table[0]) - Selected(x, mask);
    return Sum(Square(MatMul(Transpose(rows), misses))) + Sum(Sin(ExpandDims(misses, 1) * rows(kAll, 1)));
  });
}

TEST(Selections, PassIntoLoopsAndBranches) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor seen = Selected(x, mask);
    const auto step = [&](const Tensor& /*i*/, const Tensor& w) {
      const Tensor guesses = MatMul(table, w);
      return w - 0.1 * Sum(Square(Selected(guesses, mask) - seen)) + 0.1 * Sum(Exp(Selected(guesses, guesses < 0)));
    };
    const Tensor w = For(0, 3, step, table[1]);
    return Sum(w) + If(w[0] < 9, [&] { return Sum(seen); }, [&] { return w[1]; });
  });
}

TEST(Selections, AreScatteredBack) {
  const auto doubled = [](const Tensors& x) {
    const Tensor places = ArgWhere(x[0] > x[2]);
    return ScatterAdd(ScatterSet(x[1], places, 2 * Gather(x[1], places)), places, Log(Gather(x[1], places) + 1));
  };
  for (const double bound : kBounds) {
    const Tensors x = InputsWith(bound);
    const Tensor expected = Where(ExpandDims(x[0] > x[2], 1), 2 * x[1] + Log(x[1] + 1), x[1]);
    EXPECT_TRUE(Succeeds(Compare(EveryWay(doubled, x), expected))) << bound;
  }
}

TEST(Selections, CountTheSegmentsOfASum) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const auto [keys, labels] = Unique(Where(mask, Floor(x + 0.25), 7));
    const Tensor means = SegmentSum(x, labels, Size(keys)) / SegmentSum(OnesLike(x), labels, Size(keys));
    const Tensor rows = SegmentSum(table, Cast(labels, kInt64) - 1, Size(keys));
    return Sum(Cos(means) * keys) + Sum(Exp(rows)) + Sum(Take(means, labels) * x);
  });
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const auto [keys, labels] = Unique(Where(mask, Floor(x + 0.25), 7));
    return Sum(Sin(SegmentMax(x, labels, Size(keys)))) + Sum(Sin(SegmentMin(table, labels, Size(keys))));
  });
  const auto of_two = [](const Tensors& x) {
    return Sum(SegmentSum(x[0], {0, 1, 0, 1, -1, -1}, Size(Selected(x[0], x[0] > x[2]))));
  };
  EXPECT_TRUE(Succeeds(Compare(EveryWay(of_two, InputsWith(0)), Constant(-0.2))));
  for (const double bound : {1.0, 2.0}) EXPECT_FALSE(EveryWay(of_two, InputsWith(bound)).ok()) << bound;
}

TEST(Selections, CountTheSegmentsOfASumInALoop) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& y) {
      const auto [keys, labels] = Unique(Where(mask, Floor(y + 0.25), 7));
      const Tensor means = SegmentSum(y, labels, Size(keys)) / SegmentSum(OnesLike(y), labels, Size(keys));
      return y + 0.1 * Take(Sin(means) * keys, labels) * table[0][1];
    };
    return Sum(For(0, 3, step, x));
  });
}

TEST(Selections, AreSelectedFromAgain) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor seen = Selected(x, mask);
    return Sum(Exp(Selected(seen, seen < 1))) + Sum(table);
  });
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor seen = Selected(x, mask);
    const auto [keys, labels] = Unique(Floor(seen + 0.25));
    return Sum(Cos(SegmentSum(seen, labels, Size(keys))) * keys) + Sum(table);
  });
}

TEST(Selections, AreReversedSortedAndSearched) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor seen = Selected(x, mask);
    const Tensor places = SearchSorted(Sort(seen), table[0]) + SearchSorted(Sort(seen), table[1], Side::kRight);
    return Sum(Sort(seen) * Exp(Flip(seen, 0))) + Sum(Cast(places, kFloat64) * table[2]);
  });
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const auto extremes = [](const Tensors& x) {
    const Tensor seen = Selected(Constant<double>({kInf, 1, NAN, 2, -kInf, kInf}, {6}), x[0] > x[2]);
    const Tensor asked = Constant<double>({kInf, -kInf, NAN, 1}, {4});
    return Concatenate({ArgSort(seen), Unique(seen).indices, SearchSorted(Sort(seen), asked, Side::kRight),
                        SetDifference(asked, seen).indices, SetDifference(seen, asked).indices});
  };
  for (const double bound : kBounds) EXPECT_TRUE(Succeeds(EveryWay(extremes, InputsWith(bound)).status())) << bound;
}

TEST(Selections, AreCountedByTheirLargestLabel) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor labels = Unique(Where(mask, Floor(x + 0.25), 7)).indices;
    return Sum(Cos(SegmentSum(x, labels, Max(labels) + 1))) + Sum(Sin(SegmentMax(table, labels, Max(labels) + 1)));
  });
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const Tensor runs = Unique(Cumsum(Cast(mask, kInt32), 0)).indices;
    return Sum(Cos(internal::Op("SegmentSum", {x, runs}))) + Sum(Sin(internal::Op("SegmentMean", {table, runs})));
  });
}

TEST(Selections, CountTheirRepeats) {
  const auto weighed = [](const Tensors& x) {
    const auto unique = internal::ApplyToTensors(internal::OpNamed("UniqueWithCounts"), {Floor(x[0])}, {});
    return Sum(Pow(2.0, unique[0]) * Cast(unique[2], kFloat64));
  };
  EXPECT_TRUE(Succeeds(Compare(EveryWay(weighed, InputsWith(0)), Constant(3 * 1 + 0.25 + 0.5 + 2))));
}

TEST(Selections, CountTheSegmentsOfAProduct) {
  ExpectCompiledWithItsGradient([](auto& x, auto& table, auto& mask) {
    const auto [keys, labels] = Unique(Where(mask, Floor(x + 0.25), 7));
    return Sum(Sin(SegmentProd(x, labels, Size(keys))) * keys) + Sum(SegmentProd(table, labels, Size(keys)));
  });
  const auto of_two = [](const Tensors& x) {
    return Sum(SegmentProd(x[0], {0, 1, 0, 1, -1, -1}, Size(Selected(x[0], x[0] > x[2]))));
  };
  EXPECT_TRUE(Succeeds(Compare(EveryWay(of_two, InputsWith(0)), Constant(0.24 + 0.12 + 2))));
  EXPECT_TRUE(Fails(EveryWay(of_two, InputsWith(1)).status(), "not below the number of segments"));
}

TEST(Selections, AreTheStateOfALoop) {
  const auto settled = [](const Tensors& x) {
    const auto step = [](const Tensor& /*i*/, const Tensor& y, const Tensor& z) {
      return std::tuple(Sin(y) + Sum(z), Flip(z, 0) * y);
    };
    const Tensor seen = Selected(x[0], x[0] > x[2]);
    const auto [y, z] = For(0, 3, step, std::tuple(seen, seen));
    return y - z;
  };
  for (const double bound : kBounds) EXPECT_TRUE(Succeeds(EveryWay(settled, InputsWith(bound)).status())) << bound;
}

TEST(Selections, HaveTheirTrueSizesWhereTheyLeave) {
  for (const double bound : kBounds) {
    const auto reversed = [](const Tensors& x) { return Flip(Exp(Selected(x[1], x[0] > x[2])), 0); };
    const auto distinct = [](const Tensors& x) { return Unique(Round(Maximum(x[0], x[2]))).values; };
    EXPECT_TRUE(Succeeds(EveryWay(reversed, InputsWith(bound)).status())) << bound;
    EXPECT_TRUE(Succeeds(EveryWay(distinct, InputsWith(bound)).status())) << bound;
  }
}

TEST(Selections, FailAsTheirTrueSizesDemand) {
  const auto third = [](const Tensors& x) { return Take(Selected(x[0], x[0] > x[2]), Constant<int32_t>({2}, {1})); };
  EXPECT_TRUE(Succeeds(Compare(EveryWay(third, InputsWith(0)), Constant<double>({0.5}, {1}))));
  EXPECT_TRUE(Fails(EveryWay(third, InputsWith(1)).status(), "out of range"));
  const auto of_nothing = [](const Tensors& x) { return Selected(Zeros({0}, kInt32), x[0] > x[2]); };
  EXPECT_TRUE(Succeeds(EveryWay(of_nothing, InputsWith(2)).status()));
  const auto added = [](const Tensors& x) { return Sum(Selected(x[0], x[0] > x[2]) + x[0]); };
  EXPECT_TRUE(Succeeds(EveryWay(added, InputsWith(1)).status()));
  EXPECT_FALSE(EveryWay(added, InputsWith(0)).ok());
}

}  // namespace
}  // namespace loopgrad::testing
