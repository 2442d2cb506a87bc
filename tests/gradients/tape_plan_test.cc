// Each decision of the tape plan. In a For, the index is the argument called "state", and the user's variables are
// "state_1" and so on.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "tests/gradients/differentiated.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/structure.h"

namespace loopgrad::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

// A start, a matrix and a number of trips.
Tensors Inputs(int trips = 3) {
  return {Vector({0.3, -0.8, 0.5}), Of({3, 3}, {0.9, 0.2, -0.4, 0.1, -0.7, 0.6, 0.5, 0.3, 0.8}), Constant(trips)};
}

// The gradient of a loop that applies `step` to the index, the state and the matrix.
Differentiated OfSteps(const std::function<Tensor(const Tensor& i, const Tensor& h, const Tensor& w)>& step,
                       const GradientOptions& options = {}, Declared declared = Declared::kSizes) {
  const auto loop = [&](const Tensors& x) {
    return For(0, x[2], [&](const Tensor& i, const Tensor& h) { return step(i, h, x[1]); }, x[0]);
  };
  return {loop, Inputs(), options, declared};
}

TEST(TapePlan, ALinearLoopStoresNothing) {
  const Differentiated d = OfSteps([](auto&, auto& h, auto& w) { return 0.5 * h - Sum(w, 0); });
  EXPECT_THAT(d.stored(), IsEmpty());
  EXPECT_EQ(d.explanation().loops[0].bytes_per_iteration, 0);
}

TEST(TapePlan, DifferentiatesOnceWhatIsWrittenTwice) {
  const Differentiated d = OfSteps([](auto&, auto& h, auto& w) {
    const auto product = [&] { return MatMul(w, Sin(h)); };
    return Tanh(product()) * product();
  });
  EXPECT_EQ(CountOps(d.backward_body(), "Cos"), 1);
}

TEST(TapePlan, KeepsApartWhatDiffersInAStoppedGradient) {
  const auto step = [](const Tensor&, const Tensor& h) { return h * StopGradient(h) + h * h; };
  const auto last = [&](const Tensor& x) { return For(0, 1, step, x); };
  EXPECT_TRUE(Is(Jit(Grad(last))(Constant(5.0)), {}, {15}));
}

TEST(TapePlan, StoresAFewSumsRatherThanScatterManyTermsAgain) {
  const auto loop = [](const Tensors& x) {
    const auto step = [&](const Tensor&, const Tensor& h) {
      const Tensor labels = Range(100) % 50;
      return Sin(h) * Take(Sin(SegmentSum(h, labels, 50)), labels);
    };
    return For(0, 3, step, x[0]);
  };
  EXPECT_THAT(Differentiated(loop, {Sin(Range(100.0))}).stored(), Contains(HasSubstr("Sum")));
}

TEST(TapePlan, HoistsWhatDependsOnInvariantsAlone) {
  const Differentiated d = OfSteps([](auto&, auto& h, auto& w) { return h * Mean(Exp(MatMul(w, w)), 0); });
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_EQ(d.How("Exp"), "invariant");
  EXPECT_EQ(CountOps(d.backward_body(), "Exp"), 0);
  EXPECT_THAT(OpsOf(d.root()), Contains("Exp"));
}

TEST(TapePlan, DoesNotHoistWhatMayFailOutOfALoopThatMayNotRun) {
  const Differentiated d(
      [](const Tensors& x) {
        return For(0, x[2], [&](const Tensor&, const Tensor& h) { return h * Take(x[1], x[2] + 7); }, x[0]);
      },
      Inputs(/*trips=*/0));
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_THAT(OpsOf(d.root()), Not(Contains("GatherV2")));
}

TEST(TapePlan, StoresNoShapeThatIsStaticOrThatOfAValueOutside) {
  const auto step = [](auto&, auto& h, auto& w) { return EnsureShape(h + Mean(h) + w(0, 0), h.shape()); };
  EXPECT_THAT(OfSteps(step).stored(), IsEmpty());
  const Differentiated unknown = OfSteps(step, {}, Declared::kRanks);
  EXPECT_THAT(unknown.stored(), IsEmpty());
  EXPECT_THAT(unknown.explanation().ToString(), HasSubstr("static_shape"));
}

TEST(TapePlan, StoresTheShapeRatherThanAStateThatGrows) {
  const Differentiated d(
      [](const Tensors& x) {
        return For(0, x[2], [](const Tensor&, const Tensor& h) { return Concatenate({h, 2 * h}); }, x[0],
                   {.shapes = {{kUnknownDim}}});
      },
      Inputs());
  EXPECT_THAT(d.stored(), Not(IsEmpty()));
  for (const std::string& name : d.stored()) {
    EXPECT_EQ(d.forward_body().type(*d.forward_body().FindTensor(name)).dtype(), kInt32) << name;
  }
}

TEST(TapePlan, CountsInductionVariablesDown) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto body = [&](const Tensor& i, const Tensor& h) {
          return std::tuple(i - x[2], h * Cos(Cast(i, kFloat64)));
        };
        return std::get<1>(While([](const Tensor& i, const Tensor&) { return i > 0; }, body, std::tuple(11, x[0])));
      },
      Inputs());
  EXPECT_EQ(d.How("state"), "recomputed");
  EXPECT_THAT(d.stored(), IsEmpty());
}

TEST(TapePlan, StoresAnIntegerThatMovesByNoFixedStep) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto body = [](const Tensor& i, const Tensor& h) { return std::tuple(i + i, h * Cast(i, kFloat64)); };
        return std::get<1>(While([](const Tensor& i, const Tensor&) { return i < 9; }, body, std::tuple(1, x[0])));
      },
      Inputs());
  EXPECT_THAT(d.stored(), ElementsAre("state"));
  EXPECT_EQ(d.explanation().loops[0].bytes_per_iteration, 4);
}

TEST(TapePlan, SlicesInvariantsAgain) {
  const Differentiated d = OfSteps([](auto& i, auto& h, auto& w) { return h * Take(w, i); });
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_EQ(d.How("GatherV2"), "recomputed");
}

TEST(TapePlan, RecomputesCheapWorkFromOneStoredValue) {
  const Differentiated d = OfSteps([](auto&, auto& h, auto&) { return (h + 1) * (h - 0.5) * (0.3 * h); });
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_EQ(d.explanation().loops[0].bytes_per_iteration, 3 * 8);
}

TEST(TapePlan, OneListServesAValueAndTheNextState) {
  const Differentiated d = OfSteps([](auto&, auto& h, auto& w) { return Tanh(MatMul(w, h)); });
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_EQ(d.How("Tanh"), "reused");
  EXPECT_EQ(CountOps(d.backward_body(), "Tanh"), 0);
}

// The gradient of a loop that reads all of a table of 40 rows, and then changes it by `update`.
Differentiated OfUpdates(const std::function<Tensor(const Tensor& i, const Tensor& table, const Tensor& row)>& update) {
  const auto loop = [&](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& table) {
      return update(i, table, Mean(Sin(table * x[1]), 0));
    };
    return Cos(For(0, x[2], step, x[0]));
  };
  return {loop, {Sin(Reshape(Range(160.0), {40, 4})), Vector({0.3, -0.8, 0.5, 2}), Constant(3)}};
}

TEST(TapePlan, PutsBackTheRowsOfATableRatherThanStoreIt) {
  const Differentiated set = OfUpdates([](auto& i, auto& table, auto& row) { return SetRow(table, i % 2, row); });
  EXPECT_EQ(set.How("state_1"), "recomputed");
  EXPECT_EQ(set.explanation().loops[0].bytes_per_iteration, 4 * sizeof(double));

  const Differentiated added_twice = OfUpdates([](auto& i, auto& table, auto& row) {
    return ScatterAdd(table, Reshape(Stack({i, i}), {2, 1}), Stack({row, 2 * row}));
  });
  EXPECT_EQ(added_twice.explanation().loops[0].bytes_per_iteration, 8 * sizeof(double));
}

TEST(TapePlan, StoresThePlaceOfARowThatTheTableItselfPicks) {
  const Differentiated d =
      OfUpdates([](auto&, auto& table, auto& row) { return SetRow(table, Cast(20 + 9 * table(3, 1), kInt32), row); });
  EXPECT_EQ(d.How("state_1"), "recomputed");
  EXPECT_THAT(d.stored(), SizeIs(2));
}

TEST(TapePlan, StoresATableWhoseRowsAreNamedByAnotherThatChanges) {
  const auto walk = [](const Tensors& x) {
    const auto step = [](const Tensor& i, const Tensor& table, const Tensor& places) {
      return std::tuple(ScatterAdd(table, places, Sin(table) / 9), SetRow(places, i, Stack({i + 5})));
    };
    return std::get<0>(For(0, 3, step, std::tuple(x[0], Reshape(Range(128), {128, 1}))));
  };
  EXPECT_EQ(Differentiated(walk, {Cos(Range(128.0))}).How("state_1"), "accumulated");
}

TEST(TapePlan, StoresAProductUnlessAskedForTheSmallestTape) {
  const auto step = [](auto&, auto& h, auto& w) { return Sin(MatMul(w, h)); };
  const Differentiated fastest = OfSteps(step);
  const Differentiated smallest = OfSteps(step, {.tape = TapePolicy::kSmallest});
  EXPECT_THAT(fastest.stored(), SizeIs(2));
  EXPECT_THAT(smallest.stored(), SizeIs(1));
  EXPECT_EQ(CountOps(smallest.backward_body(), "MatMul"), CountOps(fastest.backward_body(), "MatMul") + 1);
}

TEST(TapePlan, StoresADecisionThatOtherRoundingCouldChange) {
  const Differentiated d =
      OfSteps([](auto&, auto& h, auto&) { return If(Sum(h) > 0.1, [&] { return -Sin(h); }, [&] { return Cos(h); }); },
              {.tape = TapePolicy::kSmallest});
  EXPECT_THAT(d.stored(), Contains("Greater"));
}

TEST(TapePlan, BranchesShareWhatTheLoopStores) {
  const Differentiated d = OfSteps([](auto& i, auto& h, auto& w) {
    return Sin(h) + If(i % 2 == 0, [&] { return h * h; }, [&] { return h * Sum(w, 0); });
  });
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
}

TEST(TapePlan, ABranchStoresItsOwnValuesOnlyWhenItRuns) {
  const Differentiated d = OfSteps([](auto& i, auto& h, auto& w) {
    return If(i % 2 == 0, [&] { return Sin(MatMul(w, h)); }, [&] { return 2 * h; });
  });
  const std::vector<internal::Function> branches = FirstNode(d.forward_body(), "If").functions();
  EXPECT_GT(CountOps(*branches[0], "TensorListPushBack"), 0);
  EXPECT_EQ(CountOps(*branches[1], "TensorListPushBack"), 0);
}

TEST(TapePlan, ANestHasFlatListsAndComputesItsInnerTripCount) {
  const Differentiated d = OfSteps(
      [](auto& i, auto& h, auto&) { return For(0, i, [](const Tensor&, const Tensor& g) { return Sin(g); }, h); });
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_EQ(CountOps(d.forward_body(), "EmptyTensorList"), 0);
  ASSERT_THAT(d.explanation().loops, SizeIs(2));
  EXPECT_EQ(d.explanation().loops[1].name, "while/while");
  EXPECT_EQ(d.explanation().loops[1].accumulators, 1);
}

TEST(TapePlan, ANestStoresAnInnerTripCountThatDependsOnTheData) {
  const Differentiated d = OfSteps([](auto&, auto& h, auto&) {
    return 2 * While([](const Tensor& g) { return Max(Abs(g)) > 0.5; }, [](const Tensor& g) { return Sin(g); }, h);
  });
  EXPECT_THAT(d.stored(), UnorderedElementsAre("state", "while"));
  EXPECT_EQ(d.explanation().loops[0].bytes_per_iteration, sizeof(int64_t));
}

TEST(TapePlan, CannotCountTheBytesOfUnknownShapes) {
  const Differentiated d = OfSteps([](auto&, auto& h, auto&) { return Sin(h); }, {}, Declared::kRanks);
  EXPECT_EQ(d.explanation().loops[0].bytes_per_iteration, std::nullopt);
  EXPECT_THAT(d.explanation().ToJson(), HasSubstr(R"("accumulators": 1, "bytes_per_iteration": null)"));
}

}  // namespace
}  // namespace loopgrad::testing
