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

}  // namespace
