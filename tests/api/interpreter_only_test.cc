// The library as a program sees it that links no LLVM.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/loopgrad.h"

namespace loopgrad {
namespace {

Graph SlopeOfRoot() {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor a = Placeholder("a", kFloat64, {});
  const Tensor root = While([&](const Tensor& x) { return Abs(x * x - a) > 1e-12; },
                            [&](const Tensor& x) { return 0.5 * (x + a / x); }, a);
  Output("slope", Gradient(root, a));
  return graph;
}

TEST(InterpreterOnly, RunsLoopsByDefault) {
  const auto results = Session(SlopeOfRoot()).Run({{"a", 2.0}}, {"slope"});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_NEAR(*results->front().Item<double>(), 0.5 / std::sqrt(2.0), 1e-12);
}

TEST(InterpreterOnly, RefusesTheNativeEngine) {
  const auto results = Session(SlopeOfRoot(), {.engine = Engine::kNative}).Run({{"a", 2.0}}, {"slope"});
  EXPECT_THAT(results.status().ToString(), ::testing::HasSubstr("does not link the native engine"));
}

}  // namespace
}  // namespace loopgrad
