// A program that uses what release 0.2 adds to the API, as a user would. Every later release must build it and pass it
// unchanged, so it includes nothing but the public headers.

#include <gtest/gtest.h>

#include <fstream>

#include "loopgrad/loopgrad.h"

namespace {

namespace lg = loopgrad;
using lg::Tensor;

TEST(Release02, IgnoresACustomGradientThatTheFileLacks) {
  const std::string path = testing::TempDir() + "/overridden.pbtxt";
  std::ofstream(path) << R"(
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_DOUBLE } } }
    node { name: "y" op: "Square" input: "x" attr { key: "T" value { type: DT_DOUBLE } }
           attr { key: "_gradient_op_type" value { s: "Clipped" } } })";
  const absl::StatusOr<lg::Graph> graph = lg::ReadGraphDef(path);
  ASSERT_TRUE(graph.ok()) << graph.status();
  const Tensor x = graph->Find("x");
  const Tensor y = graph->Find("y");
  EXPECT_FALSE(lg::Gradient(y, x).ok());

  const lg::GradientOptions options = {.ignore_custom_gradients = true};
  lg::Output("sum", lg::Gradient(y, x, options) + lg::Jvp({y}, {x}, {x}, options)[0]);
  const auto results = lg::Session(*graph).Run({{"x", 3.0}}, {"sum"});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_EQ(*results->front().Item<double>(), 6 + 18);
}

TEST(Release02, LoopsTakeAndReturnNests) {
  using Pair = std::pair<Tensor, Tensor>;
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& count, const Pair& sums) {
    return std::pair(std::tuple(count + 1, Pair(sums.first + a, sums.second + b)), std::tuple(a * b, a + b));
  };
  const Tensor xs = lg::Ones({3});
  const auto [state, ys] = lg::Scan(step, std::tuple(xs, xs * 2), std::tuple(0, std::pair(0.0, 0.0)));
  EXPECT_EQ(*std::get<1>(state).second.Item<double>(), 6);
  EXPECT_EQ(*lg::Sum(lg::Map([](const Tensor& a, const Tensor& b) { return a + b; }, ys)).Item<double>(), 15);
}

}  // namespace
