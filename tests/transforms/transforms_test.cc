// Extract, Simplify and Prune.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/runtime/interpreter.h"
#include "loopgrad/transforms/extract.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/simplify.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/structure.h"

namespace loopgrad::testing {
namespace {

using internal::Function;
using internal::PortOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Passes : public ::testing::Test {
 protected:
  // The run that computes `y` from the `fed` tensors, which are given the values of `x_` and `n_`.
  absl::StatusOr<Function> Extracted(const Tensor& y, const Tensors& fed, const Tensors& targets = {}) const {
    std::vector<internal::FedTensor> feeds;
    for (const Tensor& tensor : fed) {
      feeds.push_back({PortOf(tensor), internal::TypeOf(values_[feeds.size()]).WithoutValues()});
    }
    std::vector<internal::NodeId> nodes;
    for (const Tensor& target : targets) nodes.push_back(PortOf(target).node);
    return Extract(internal::RootOf(graph_), feeds, {PortOf(y)}, nodes);
  }

  // Each also checks that the passes keep the graph well formed, and its value or its failure.
  Function Simplified(const Tensor& y) const {
    const Function before = Extracted(y, {x_, n_}).value();
    return Checked(before, Prune(*Simplify(*before).value()).value());
  }
  Function Pruned(const Tensor& y) const {
    const Function before = Extracted(y, {x_, n_}).value();
    return Checked(before, Prune(*before).value());
  }

  static Names OpsOfBody(const Function& function) {
    return OpsOf(*internal::WhileOp(FirstNode(*function, "While")).body());
  }

  const Tensors values_ = {Vector({0.5, -2}), Constant(2)};
  Graph graph_;
  GraphScope scope_{graph_};
  Tensor x_ = Placeholder("x", kFloat64, {kUnknownDim});
  Tensor n_ = Placeholder("n", kInt32, {});

 private:
  Tensor Interpreted(const Function& function) const {
    internal::SharedState state;
    internal::RunContext context(state, {});
    const auto results =
        MakeInterpreter(function)->Run({*internal::ValueOf(values_[0]), *internal::ValueOf(values_[1])}, context);
    return results.ok() ? internal::EagerTensor(results->front()) : Tensor(results.status());
  }

  Function Checked(const Function& before, Function after) const {
    EXPECT_TRUE(Succeeds(Verify(*after)));
    const Tensor expected = Interpreted(before);
    EXPECT_TRUE(expected.ok() ? Succeeds(Compare(Interpreted(after), expected)) : Fails(Interpreted(after), ""));
    return after;
  }
};

using Extracting = Passes;

TEST_F(Extracting, KeepsWhatTheFetchNeedsAndTypesItForTheFeeds) {
  Cos(x_);
  const Function run = Extracted(Sin(x_), {x_}).value();
  EXPECT_THAT(OpsOf(*run), ElementsAre("Sin"));
  EXPECT_EQ(run->type(run->results()[0]).ToString(), "f64[2]");
}

TEST_F(Extracting, StopsAtAFedIntermediate) {
  const Tensor middle = Exp(x_);
  EXPECT_THAT(OpsOf(*Extracted(Sin(middle), {middle}).value()), ElementsAre("Sin"));
}

TEST_F(Extracting, RunsEffectsOnlyIfTheyAreTargetsOrAwaited) {
  const Tensor assertion = Assert(Sum(x_) > 0, "positive");
  EXPECT_EQ(CountOps(*Extracted(Sin(x_), {x_}).value(), "Assert"), 0);
  EXPECT_EQ(CountOps(*Extracted(Sin(x_), {x_}, {assertion}).value(), "Assert"), 1);
  const ControlDependencies after({assertion});
  EXPECT_THAT(OpsOf(*Extracted(Sin(x_), {x_}).value()), ::testing::IsSupersetOf({"Assert", "Sin"}));
}

TEST_F(Extracting, AsksOnlyForTheFeedsThatTheFetchDependsOn) {
  const auto body = [](const Tensor&, const Tensor& a, const Tensor& b) { return std::tuple(Sin(a), b + 1); };
  const auto [a, b] = For(0, 2, body, std::tuple(x_, n_));
  EXPECT_TRUE(Succeeds(Extracted(a, {x_}).status()));
  EXPECT_TRUE(Fails(Extracted(b, {x_}).status(), "the placeholder 'n' (i32[]) needs a feed"));
}

TEST_F(Extracting, RefusesFedShapesThatDoNotFit) {
  EXPECT_TRUE(Fails(Extracted(x_ + Ones({3}), {x_}).status(), "f64[2]"));
}

using Simplifying = Passes;

TEST_F(Simplifying, InlinesCallsAndDropsIdentities) {
  const Tensor y = Call("outer", [](const Tensor& a) { return Call("inner", Sin, Identity(StopGradient(a))); }, x_);
  EXPECT_THAT(OpsOf(*Simplified(y)), ElementsAre("Sin"));
}

TEST_F(Simplifying, ExpandsComposites) {
  EXPECT_THAT(OpsOf(*Simplified(SquaredDifference(x_, 1))), ::testing::Not(Contains("SquaredDifference")));
}

TEST_F(Simplifying, FoldsConstantsAndFedShapes) {
  const Tensor y = Reshape(x_, Dimensions(x_)) * Exp(Cast(Size(x_), kFloat64));
  EXPECT_THAT(OpsOf(*Simplified(y)), ElementsAre("Mul"));
}

TEST_F(Simplifying, DoesNotGrowLargeConstants) {
  EXPECT_THAT(OpsOf(*Simplified(Sum(x_) * Cast(Range(1000), kFloat64))), Contains("Range"));
}

TEST_F(Simplifying, SharesEqualNodesButNotThoseThatOnlyLookAlike) {
  EXPECT_EQ(CountOps(*Simplified(Sin(x_ + 1) * Sin(x_ + 1)), "Sin"), 1);
  EXPECT_EQ(CountOps(*Simplified(Atan2(x_ * 0.0, -1) - Atan2(x_ * -0.0, -1)), "Atan2"), 2);
  EXPECT_EQ(CountOps(*Simplified(Cumsum(x_) - Cumsum(x_, 0, {.reverse = true})), "Cumsum"), 2);
}

TEST_F(Simplifying, DoesNotShareReadsAcrossAWrite) {
  const Variable v("v", x_);
  const Tensor first = v.Read();
  v.AssignAdd(x_);
  const ControlDependencies after({v.initializer()});
  EXPECT_EQ(CountOps(*Simplified(v.Read() - first), "ReadVariableOp"), 2);
}

TEST_F(Simplifying, TakesABranchThatIsDecided) {
  const auto sine = [&] { return Sin(x_); };
  const auto cosine = [&] { return Cos(x_); };
  EXPECT_THAT(OpsOf(*Simplified(If(Size(x_) == 2, sine, cosine))), ElementsAre("Sin"));
  EXPECT_THAT(OpsOf(*Simplified(Case(Size(x_) + 5, sine, cosine))), ElementsAre("Cos"));
  EXPECT_THAT(OpsOf(*Simplified(Case(n_, sine, cosine))), ElementsAre("Case"));
}

TEST_F(Simplifying, HoistsInvariantWorkOutOfAWholeNest) {
  const auto inner = [&](const Tensor&, const Tensor& h) { return h * Exp(x_); };
  const Function run = Simplified(For(0, n_, [&](const Tensor&, const Tensor& h) { return For(0, n_, inner, h); }, x_));
  EXPECT_THAT(OpsOf(*run), ElementsAre("Exp", "While"));
  EXPECT_EQ(CountOps(*run, "Exp"), 1);
}

TEST_F(Simplifying, LeavesWhatMayFailInALoopThatMayNotRun) {
  const Function run = Simplified(For(2, n_, [&](const Tensor&, const Tensor& h) { return h * Take(x_, n_); }, x_));
  EXPECT_THAT(OpsOf(*run), ElementsAre("While"));
}

TEST_F(Simplifying, LeavesAFoldThatFailsToTheRunThatReachesIt) {
  const auto out_of_range = [&] { return x_ * Take(Vector({1, 2}), Size(x_)); };
  EXPECT_EQ(CountOps(*Simplified(If(n_ > 5, out_of_range, [&] { return x_; })), "GatherV2"), 1);
}

TEST_F(Simplifying, BypassesALoopThatReturnsAVariableUntouched) {
  const auto body = [](const Tensor&, const Tensor& a, const Tensor& b) { return std::tuple(a * b, b); };
  EXPECT_THAT(OpsOf(*Simplified(std::get<1>(For(0, n_, body, std::tuple(x_, x_))))), IsEmpty());
}

using Pruning = Passes;

TEST_F(Pruning, DropsLoopVariablesThatOnlyFeedThemselves) {
  const auto body = [](const Tensor&, const Tensor& a, const Tensor& b, const Tensor& c) {
    return std::tuple(a * b, Sin(b), Exp(c) + a);
  };
  const Function run = Pruned(std::get<0>(For(0, n_, body, std::tuple(x_, x_, x_))));
  EXPECT_THAT(OpsOfBody(run), ::testing::UnorderedElementsAre("Mul", "Sin", "AddV2"));
  // The index, its bound, `a` and `b`.
  EXPECT_EQ(FirstNode(*run, "While").inputs.size(), 4);
}

TEST_F(Pruning, DropsTheTapeOfAGradientThatIsNotFetched) {
  const Tensor y = For(0, n_, [](const Tensor&, const Tensor& h) { return Sin(h); }, x_);
  EXPECT_EQ(CountOps(*Pruned(Gradient(y, x_)), "TensorListPushBack"), 1);
  EXPECT_EQ(CountOps(*Pruned(y), "TensorListPushBack"), 0);
}

TEST_F(Pruning, DropsTheResultsAndArgumentsOfBranches) {
  const Tensor other = Exp(x_);
  const auto [y, unused] =
      If(n_ > 0, [&] { return std::tuple(Sin(x_), other); }, [&] { return std::tuple(x_, Cos(other)); });
  const Function run = Pruned(y);
  EXPECT_EQ(CountOps(*run, "Exp") + CountOps(*run, "Cos"), 0);
  EXPECT_EQ(FirstNode(*run, "If").outputs.size(), 1);
}

TEST_F(Pruning, KeepsAnEffectInABodyAndWhatItReads) {
  const auto body = [](const Tensor&, const Tensor& a, const Tensor& b) {
    Assert(Sum(b) < -2, "too large");
    return std::tuple(Sin(a), Exp(b));
  };
  EXPECT_THAT(OpsOfBody(Pruned(std::get<0>(For(0, n_, body, std::tuple(x_, x_))))),
              ::testing::IsSupersetOf({"Assert", "Exp"}));
}

TEST_F(Passes, AListIsMeasuredBeforeItIsChanged) {
  const auto body = [&](const Tensor&, const Tensor& list, const Tensor&) {
    const Tensor longer = PushBack(list, x_);
    return std::tuple(longer, ListLength(list));
  };
  const Tensor length = std::get<1>(For(0, n_, body, std::tuple(EmptyList(kFloat64), 0)));
  const Names ops = OpsOfBody(Simplified(length));
  EXPECT_LT(std::ranges::find(ops, "TensorListLength"), std::ranges::find(ops, "TensorListPushBack"));
}

TEST_F(Passes, WalkAVeryDeepGraph) {
  Tensor y = x_;
  for (int i = 0; i < 100'000; ++i) y = Sin(y);
  EXPECT_EQ(CountOps(*Simplified(y), "Sin"), 100'000);
}

}  // namespace
}  // namespace loopgrad::testing
