// Which engine a run gets by default, and what it does with subnormal numbers.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <limits>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

Graph GraphOfOneInput(const std::function<Tensor(const Tensor&)>& function) {
  Graph graph;
  const GraphScope scope(graph);
  Output("y", function(Placeholder("x", kFloat64, {kUnknownDim})));
  return graph;
}

Tensor SumOfSines(const Tensor& x) { return Sum(Sin(x)); }

TEST(DefaultEngine, CompilesARunWithMuchWorkAtOnce) {
  Session session(GraphOfOneInput(SumOfSines));
  EXPECT_EQ(session.Prepare({{"x", Ones({9})}}, {"y"}).value().engine, Engine::kInterpreter);
  EXPECT_EQ(session.Prepare({{"x", Ones({3'000'000})}}, {"y"}).value().engine, Engine::kNative);
}

TEST(DefaultEngine, CompilesARunThatIsRepeatedUnlessItHasATimeout) {
  const Feeds feeds = {{"x", Ones({50'000})}};
  for (const absl::Duration timeout : {absl::InfiniteDuration(), absl::Hours(1)}) {
    Session session(GraphOfOneInput(SumOfSines), {.timeout = timeout});
    EXPECT_EQ(session.Prepare(feeds, {"y"}).value().engine, Engine::kInterpreter);
    for (int run = 0; run < 40; ++run) {
      EXPECT_NEAR(session.Run(feeds, {"y"}).value()[0].Item<double>().value(), 50'000 * std::sin(1), 1e-6);
    }
    EXPECT_EQ(session.Prepare(feeds, {"y"}).value().engine,
              timeout == absl::Hours(1) ? Engine::kInterpreter : Engine::kNative);
  }
}

constexpr double kLeastNormal = std::numeric_limits<double>::min();

double Halved(double x) {
  const volatile double operand = x;
  return operand / 2;
}

TEST(Subnormals, AreZerosInARunUnlessTheyAreKept) {
  const std::function<Tensor(const Tensor&)> ways[] = {
      [](const Tensor& x) { return Max(Exp(x - 1) * kLeastNormal / 2); },
      [](const Tensor& x) { return Max(Map([](const Tensor& one) { return Exp(one - 1) * kLeastNormal / 2; }, x)); },
      [](const Tensor& x) { return Max(x) * (Constant(kLeastNormal) / 2 * 4) / 4; }};
  const Feeds feeds = {{"x", Ones({100'000})}};
  for (const auto& way : ways) {
    for (const Engine engine : kEngines) {
      for (const bool keeps : {false, true}) {
        Session session(GraphOfOneInput(way), {.engine = engine, .keep_subnormals = keeps});
        EXPECT_EQ(session.Run(feeds, {"y"}).value()[0].Item<double>().value(), keeps ? kLeastNormal / 2 : 0);
        EXPECT_GT(Halved(kLeastNormal), 0);
      }
    }
  }
}

TEST(Subnormals, AreKeptInTheUsersOwnCode) {
  const auto traced = [](const Tensor& x) {
    EXPECT_GT(Halved(kLeastNormal), 0);
    return x / 2;
  };
  EXPECT_EQ(Jit(traced)(kLeastNormal).Item<double>().value(), 0);
  EXPECT_EQ(traced(Constant(kLeastNormal)).Item<double>().value(), kLeastNormal / 2);
}

}  // namespace
}  // namespace loopgrad::testing
