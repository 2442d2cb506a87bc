// SessionOptions::check_numerics.

#include <gtest/gtest.h>

#include <limits>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class CheckNumericsTest : public ::testing::Test {
 protected:
  absl::Status Check(const Tensor& tensor, double x) const {
    return Session(graph_, {.check_numerics = true}).Run({{"x", x}}, {tensor.name()}).status();
  }

  // The roots of x, x - 1, x - 2 and x - 3, summed.
  Tensor Roots() const {
    return For(0, 4, [&](Tensor i, Tensor sum) { return sum + Sqrt(x_ - Cast(i, kFloat64)); }, 0.0);
  }

  Graph graph_;
  GraphScope scope_{graph_};
  const Tensor x_ = Placeholder("x", kFloat64, {});
};

TEST_F(CheckNumericsTest, NamesTheNodeItsLineAndTheIteration) {
  const Tensor y = Roots();
  EXPECT_TRUE(Succeeds(Check(y, 5)));
  const absl::Status status = Check(y, 1.5);
  EXPECT_TRUE(Fails(status, "While 'while', iteration 2: Sqrt 'Sqrt'"));
  EXPECT_TRUE(Fails(status, "numerics_test.cc"));
  EXPECT_TRUE(Fails(status, "turns finite inputs into NaN"));
  EXPECT_TRUE(Succeeds(Session(graph_).Run({{"x", 1.5}}, {y.name()}).status()));
}

TEST_F(CheckNumericsTest, NamesEveryLoopAndBranchAround) {
  const auto body = [&](Tensor i, Tensor v) { return If(i == 3, [&] { return Roots(); }, [&] { return v; }); };
  EXPECT_TRUE(Fails(Check(For(0, 5, body, x_, {.name = "outer"}), 0.5),
                    "While 'outer', iteration 3: If 'if': While 'while', iteration 1: Sqrt"));
}

TEST_F(CheckNumericsTest, NamesTheForwardNodeOfADerivative) {
  const Tensor y = Roots();
  EXPECT_TRUE(Succeeds(Check(y, 3)));
  for (const int checkpoints : {0, 2}) {
    const absl::Status status = Check(Gradient(y, x_, {checkpoints}), 3);
    EXPECT_TRUE(Fails(status, "iteration 3: "));
    EXPECT_TRUE(Fails(status, "into infinity, in the derivative of 'Sqrt'"));
  }
  const absl::Status status = Check(Jvp({y}, {x_}, {x_})[0], 3);
  EXPECT_TRUE(Fails(status, "iteration 3: "));
  EXPECT_TRUE(Fails(status, "in the derivative of 'Sqrt'"));
}

TEST_F(CheckNumericsTest, NamesTheForwardNodeWhateverTheScopes) {
  Tensor y;
  {
    const NameScope model("model");
    y = Sqrt(x_);
  }
  const NameScope training("training");
  EXPECT_TRUE(Fails(Check(Gradient(y, x_), 0), "in the derivative of 'model/Sqrt'"));
}

TEST_F(CheckNumericsTest, FindsAnInfiniteSlopeUnlessAWhereHidesIt) {
  const Tensor root = Pow(x_, 0.5);
  EXPECT_TRUE(Succeeds(Check(Gradient(Where(x_ > 0, root, 0.0), x_), 0)));
  EXPECT_TRUE(Fails(Check(Gradient(Where(x_ >= 0, root, 0.0), x_), 0), "in the derivative of 'Pow'"));
}

TEST_F(CheckNumericsTest, LooksInsideASymbolicGradient) {
  const auto root = internal::Trace("root", nullptr, {internal::TypeOf(x_)},
                                    [](const std::vector<Tensor>& in) { return std::vector{Sqrt(in[0])}; });
  const Tensor slope = internal::Op("SymbolicGradient", {x_, Constant(1.0)}, {{"f", (*root)->Finish()}});
  EXPECT_TRUE(Succeeds(Check(slope, 4)));
  EXPECT_TRUE(Fails(Check(slope, 0), "into infinity"));
}

TEST_F(CheckNumericsTest, BlamesTheFeedForWhatItGave) {
  EXPECT_TRUE(Fails(Check(x_ - x_, kInfinity), "the feed 'x' holds infinity"));
  EXPECT_TRUE(Succeeds(Check(Maximum(x_, -kInfinity), 1)));
  EXPECT_TRUE(Fails(Check(StackList(PushBack(EmptyList(kFloat64), x_)), kInfinity), "the feed 'x'"));
}

TEST_F(CheckNumericsTest, SeesOverflowInACast) { EXPECT_TRUE(Fails(Check(Cast(x_, kFloat32), 1e300), "infinity")); }

}  // namespace
}  // namespace loopgrad::testing
