// What gets a derivative and what does not, in both modes, and how a request fails.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/graph/graph_state.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/gradients/differentiated.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/structure.h"

namespace loopgrad::testing {
namespace {

using ::testing::ElementsAre;

class Derivatives : public ::testing::Test {
 protected:
  Tensor At(double x, const Tensor& tensor) const { return Fetch(graph_, tensor, {{"x", x}}); }
  int Count(std::string_view op) const { return CountOps(internal::RootOf(graph_), op); }
  // x to the fourth, by squaring twice.
  static Tensor Fourth(const Tensor& x) {
    return For(0, 2, [](const Tensor&, const Tensor& h) { return h * h; }, x);
  }
  // An op whose kernel is the identity, and that has no derivative.
  static Tensor Opaque(const Tensor& x) {
    static const internal::OpDef kOp = [] {
      const internal::OpDef& identity = *internal::StandardOps().Find("Identity");
      return internal::OpDef{
          .name = "Opaque", .signature = "x: T -> y: T", .shape = identity.shape, .kernel = identity.kernel};
    }();
    return internal::Apply(kOp, {x}, {}, "mystery")[0];
  }

  Graph graph_;
  GraphScope scope_{graph_};
  Tensor x_ = Placeholder("x", kFloat64, {});
};

TEST_F(Derivatives, OfAnyOrderInEitherMode) {
  Tensor reverse = Fourth(x_);
  Tensor mixed = Fourth(x_);
  for (int order = 1; const double expected : {4 * 27, 12 * 9, 24 * 3, 24, 0}) {
    reverse = Gradient(reverse, x_);
    mixed = order++ % 2 == 1 ? Jvp({mixed}, {x_}, {Constant(1.0)})[0] : Gradient(mixed, x_);
    EXPECT_TRUE(IsScalar(At(3, reverse), expected));
    EXPECT_TRUE(IsScalar(At(3, mixed), expected));
  }
}

TEST_F(Derivatives, ForwardModeStoresNothing) {
  EXPECT_TRUE(IsScalar(At(3, Jvp({Fourth(x_)}, {x_}, {Constant(0.5)})[0]), 2 * 27));
  EXPECT_EQ(Count("While"), 1);
  EXPECT_EQ(Count("EmptyTensorList"), 0);
}

TEST_F(Derivatives, ByAnIntermediateAndByWhatItCameFrom) {
  const Tensor middle = 2 * x_;
  EXPECT_TRUE(Is(At(1, Stack(Gradients(Fourth(middle) + x_, {middle, x_}))), {32, 65}));
}

TEST_F(Derivatives, AreZeroWithoutAPath) {
  const Tensor other = Stack({x_, x_});
  EXPECT_TRUE(Is(At(3, Gradient(Fourth(x_), other)), {0, 0}));
  EXPECT_TRUE(IsScalar(At(3, Gradient(Fourth(StopGradient(x_)), x_)), 0));
  EXPECT_TRUE(IsScalar(At(3, Jvp({Fourth(StopGradient(x_))}, {x_}, {x_})[0]), 0));
  EXPECT_EQ(Count("EmptyTensorList"), 0);
}

TEST_F(Derivatives, StopAtAStopGradientInABody) {
  const Tensor y = For(0, 2, [](const Tensor&, const Tensor& h) { return h * StopGradient(h); }, x_);
  EXPECT_TRUE(IsScalar(At(3, Gradient(y, x_)), 27));
}

TEST(Activity, OnlyVariablesBetweenTheInputsAndTheResultGetCotangents) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto body = [](const Tensor&, const Tensor& h, const Tensor& unused, const Tensor& unvaried) {
          // A zero cotangent for `unused` would meet the infinite slope of the root, and give NaN.
          return std::tuple(Sin(h) + unvaried, unused + Sqrt(h - h), Exp(unvaried));
        };
        return std::get<0>(For(0, 3, body, std::tuple(x[0], x[0], -1.0)));
      },
      {Constant(0.7)});
  int float_variables = 0;
  for (const internal::Type& type : d.backward_loop().outputs) float_variables += type.is_float() ? 1 : 0;
  EXPECT_EQ(float_variables, 1);
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
}

TEST_F(Derivatives, ReachAVariableThatBecomesActiveOnlyAfterSomeTrips) {
  const auto shift = [](const Tensor&, const Tensor& a, const Tensor& b, const Tensor& c) {
    return std::tuple(2 * b, 3 * c, a);
  };
  const Tensor y = std::get<0>(For(0, 2, shift, std::tuple(0.0, 0.0, x_)));
  EXPECT_TRUE(IsScalar(At(1, Gradient(y, x_)), 6));
  EXPECT_TRUE(IsScalar(At(1, Jvp({y}, {x_}, {x_})[0]), 6));
}

TEST_F(Derivatives, CountMoreTripsThanAnInt32Holds) {
  constexpr double kTrips = 0x1p31 + 5;
  const Tensor y =
      While([](const Tensor& sum) { return sum < kTrips; }, [&](const Tensor& sum) { return sum + x_; }, 0.0);
  const std::string slope = Gradient(y, x_).name();
  const absl::StatusOr<Tensors> results = Session(graph_, {.engine = Engine::kNative}).Run({{"x", 1.0}}, {slope});
  ASSERT_TRUE(Succeeds(results.status()));
  EXPECT_EQ(results->front().Item<double>().value(), kTrips);
}

TEST_F(Derivatives, AnOpWithoutOneIsNamedAndTheGraphStaysAsItWas) {
  // The second loop has been rewritten by the time that the first one fails.
  const Tensor y = Fourth(For(0, 2, [](const Tensor&, const Tensor& h) { return Sin(Opaque(h)); }, Fourth(x_)));
  const std::string before = ToString(graph_);
  for (const Tensor& derivative : {Gradient(y, x_), Jvp({y}, {x_}, {x_})[0]}) {
    EXPECT_TRUE(Fails(derivative, "Opaque 'mystery'"));
    EXPECT_TRUE(Fails(derivative, "has no derivative"));
  }
  EXPECT_EQ(ToString(graph_), before);
  EXPECT_TRUE(IsScalar(At(1, y), std::pow(std::sin(std::sin(1)), 4)));
}

TEST_F(Derivatives, AnOpWithoutOneIsHarmlessOffThePath) {
  EXPECT_TRUE(IsScalar(At(3, Gradient(x_ * StopGradient(Opaque(x_)) + Opaque(Constant(1.0)), x_)), 3));
}

TEST_F(Derivatives, APreventGradientGivesItsMessage) {
  const Tensor y = internal::Op("PreventGradient", {x_}, {{"message", std::string("not here")}});
  EXPECT_TRUE(Fails(Gradient(y, x_), "not here"));
  EXPECT_TRUE(Fails(Jvp({y}, {x_}, {x_})[0], "not here"));
}

TEST_F(Derivatives, ExplainingChangesNothing) {
  const Tensor y = Fourth(x_);
  const std::string before = ToString(graph_);
  EXPECT_EQ(Explain(y, {x_})->loops.size(), 1);
  EXPECT_EQ(ToString(graph_), before);
}

TEST_F(Derivatives, BadRequestsAreRefused) {
  const Tensor y = Fourth(x_);
  const Tensor count = Placeholder("count", kInt32, {});
  EXPECT_TRUE(Fails(Gradient(y, count), "i32"));
  EXPECT_TRUE(Fails(Gradient(count, x_), "i32"));
  EXPECT_TRUE(Fails(Vjp({y}, {x_}, {Ones({2})})[0], "cannot be a cotangent"));
  EXPECT_TRUE(Fails(Vjp({y}, {x_}, {})[0], "as many cotangents"));
  EXPECT_TRUE(Fails(Jvp({y}, {x_}, {Cast(x_, kFloat32)})[0], "it must be f64[]"));
  EXPECT_TRUE(Fails(Jvp({y}, {x_}, {})[0], "as many tangents"));
  EXPECT_FALSE(Gradient(y, Tensor()).ok());
  EXPECT_TRUE(Succeeds(graph_.status()));
}

TEST_F(Derivatives, InsideABodyByItsState) {
  // Gradient descent on h^2 / 2 with a step of x, from 1: (1 - x)^3.
  const auto descend = [&](const Tensor&, const Tensor& h) { return h - x_ * Gradient(0.5 * h * h, h); };
  const Tensor y = For(0, 3, descend, 1.0);
  EXPECT_TRUE(IsScalar(At(0.25, y), 27.0 / 64));
  EXPECT_TRUE(IsScalar(At(0.25, Gradient(y, x_)), -27.0 / 16));
}

TEST_F(Derivatives, InsideABodyThroughALoopOutsideIt) {
  const Tensor outside = Fourth(x_);
  const auto add_slopes = [&](const Tensor&, const Tensor& sum) {
    return sum + Gradient(outside * x_, x_) + Jvp({outside * x_}, {x_}, {x_})[0];
  };
  const Tensor y = For(0, 3, add_slopes, 0.0);
  EXPECT_TRUE(IsScalar(At(2, y), 3 * (5 * 16 + 5 * 32)));
  EXPECT_TRUE(IsScalar(At(2, Gradient(y, x_)), 3 * (20 * 8 + 25 * 16)));
}

TEST_F(Derivatives, InsideABranchOfALoopInsideIt) {
  const Tensor y = If(x_ > 0, [&] { return Gradient(Fourth(x_), x_); }, [&] { return x_; });
  const Tensor slope = Gradient(y, x_);
  EXPECT_TRUE(IsScalar(At(2, slope), 12 * 4));
  EXPECT_TRUE(IsScalar(At(-2, slope), 1));
}

}  // namespace
}  // namespace loopgrad::testing
