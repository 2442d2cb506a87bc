// Checks that a graph waits for must run, and others need not.

#include <gtest/gtest.h>

#include <string>

#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

// `x`, once `before` has run.
Tensor After(const Tensor& before, const Tensor& x) {
  const ControlDependencies after({before});
  return Identity(x);
}

Tensor CheckPositive(const Tensor& x) { return CheckNumerics(Log(x), "not positive"); }

class Checks : public ::testing::Test {
 protected:
  const Tensor pair_ = Ones({2});
  Tensor At(double x, const Tensor& y) const { return Fetch(graph_, y, {{"x", x}}); }

  Graph graph_;
  GraphScope scope_{graph_};
  Tensor x_ = Placeholder("x", kFloat64, {});
};

TEST_F(Checks, RunBehindAControlEdge) {
  const Tensor check = CheckPositive(x_);
  for (const Tensor& y : {After(check, x_), After(2 * check, x_), After(check, ZerosLike(check) + x_)}) {
    EXPECT_TRUE(IsScalar(At(2, y), 2));
    EXPECT_TRUE(Fails(At(-2, y), "not positive"));
    EXPECT_TRUE(Fails(At(0, y), "checks_test.cc"));
  }
  EXPECT_TRUE(IsScalar(At(-2, x_ + 1), -1));
}

TEST_F(Checks, RunAsTargets) {
  const Names targets = {Identity(CheckPositive(x_)).name()};
  Session session(graph_);
  EXPECT_TRUE(Succeeds(session.Run({{"x", 2.0}}, {}, targets).status()));
  EXPECT_TRUE(Fails(session.Run({{"x", -2.0}}, {}, targets).status(), "not positive"));
}

TEST_F(Checks, RunInLoopsAndTheirDerivatives) {
  const Tensor y = For(0, 3, [](const Tensor&, const Tensor& v) { return After(CheckPositive(v), v * v - 1); }, x_);
  EXPECT_TRUE(IsScalar(At(2, y), 63));
  EXPECT_TRUE(Fails(At(1.25, y), "not positive"));
  EXPECT_TRUE(IsScalar(At(2, Gradient(y, x_)), 4 * 6 * 16));
  EXPECT_TRUE(IsScalar(At(2, Gradient(y, x_, {.checkpoints = 2})), 4 * 6 * 16));
  EXPECT_TRUE(IsScalar(At(2, Jvp({y}, {x_}, {Constant(1.0)})[0]), 4 * 6 * 16));
}

TEST_F(Checks, RunOnlyInTheBranchThatIsTaken) {
  const Tensor awaited = If(x_ < 5, [&] { return CheckPositive(-x_); }, [&] { return x_; });
  const Tensor y = After(awaited, x_);
  EXPECT_TRUE(IsScalar(At(7, y), 7));
  EXPECT_TRUE(Fails(At(2, y), "not positive"));
}

TEST_F(Checks, IncludeThoseOfShapes) {
  const auto body = [](const Tensor&, const Tensor& v) { return After(EnsureShape(Range(Cast(v, kInt32)), {3}), v); };
  const Tensor y = For(0, 2, body, x_);
  EXPECT_TRUE(IsScalar(At(3, y), 3));
  EXPECT_TRUE(Fails(At(4, y), "does not fit [3]"));
}

TEST_F(Checks, OfShapesFailOnlyInTheBranchThatIsTaken) {
  const Tensor v = Placeholder("v", kFloat64, {kUnknownDim});
  const Tensor y = If(x_ < 5, [&] { return After(EnsureShape(v, {3}), x_); }, [&] { return x_; });
  EXPECT_TRUE(IsScalar(Fetch(graph_, y, {{"x", 7.0}, {"v", pair_}}), 7));
  EXPECT_TRUE(Fails(Fetch(graph_, y, {{"x", 2.0}, {"v", pair_}}), "does not fit [3]"));
}

TEST_F(Checks, NeedNoInterpreter) {
  const Tensor y = For(0, 3, [](const Tensor&, const Tensor& v) { return After(CheckPositive(v), v + 1); }, x_);
  const absl::StatusOr<RunPlan> plan = Session(graph_, {.engine = Engine::kNative}).Prepare({{"x", 1.0}}, {y.name()});
  ASSERT_TRUE(Succeeds(plan.status()));
  EXPECT_TRUE(plan->fallbacks.empty());
}

TEST_F(Checks, OfTangentsThatAreNotFetchedNeedNoFeed) {
  const Tensor y = For(0, 2, [](const Tensor&, const Tensor& v) { return CheckNumerics(v * v, "square"); }, x_);
  ASSERT_TRUE(Jvp({y}, {x_}, {Placeholder("t", kFloat64, {})})[0].ok());
  EXPECT_TRUE(IsScalar(At(2, y), 16));
}

TEST_F(Checks, OfSortedSegmentsRunOnEveryEngine) {
  const Tensor ids = Stack({0, Cast(x_, kInt32), 1});
  const Tensor sums = internal::Op("SegmentSum", {Counting({3}), ids});
  EXPECT_TRUE(Is(At(1, sums), {1, 5}));
  EXPECT_TRUE(Fails(At(2, sums), "must be sorted"));
}

TEST(ChecksUnderJit, RunThoughNothingReadsThem) {
  const auto checked = Jit([](const Tensor& x) {
    CheckPositive(x);
    return x + 1;
  });
  EXPECT_TRUE(IsScalar(checked(Constant(2.0)), 3));
  EXPECT_TRUE(Fails(checked(Constant(-2.0)), "not positive"));
}

}  // namespace
}  // namespace loopgrad::testing
