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

TEST(Release02, MapsAFunctionOverProblems) {
  const auto power = [](const Tensor& x, const Tensor& n) { return lg::Pow(x, n); };
  const Tensor slopes =
      lg::Jit(lg::Vmap(lg::Grad(power), {lg::kShared, 0}))(2.0, lg::Constant<double>({1.0, 2.0, 3.0}, {3}));
  EXPECT_NEAR(*lg::Sum(slopes).Item<double>(), 1 + 4 + 12, 1e-12);
  const Tensor columns = lg::Vmap([](const Tensor& x) { return lg::Cumsum(x); }, 1, 1)(lg::Ones({2, 3}));
  EXPECT_EQ(*lg::Sum(columns[1]).Item<double>(), 6);
}

TEST(Release02, DifferentiatesFunctionsInEitherMode) {
  const auto cube = [](const Tensor& x) { return x * x * x; };
  const Tensor x = lg::Constant<double>({1.0, 2.0}, {2});
  const auto [value, change] = lg::Jvp(cube)(x, lg::Ones({2}));
  EXPECT_EQ(*lg::Sum(value).Item<double>(), 9);
  EXPECT_EQ(*lg::Sum(change).Item<double>(), 15);
  for (const auto mode : {lg::JacobianMode::kAuto, lg::JacobianMode::kForward, lg::JacobianMode::kReverse}) {
    EXPECT_EQ(*lg::Trace(lg::Jacobian(cube, {.jacobian = mode})(x)).Item<double>(), 15);
    EXPECT_EQ(*lg::Trace(lg::Hessian(cube, {.jacobian = mode})(x)).Item<double>(), 18);
  }
}

TEST(Release02, KeepsSubnormalsIfAsked) {
  const auto tiny = [](const Tensor& x) { return x * 1e-300; };
  EXPECT_EQ(*lg::Jit(tiny)(1e-10).Item<double>(), 0);
  EXPECT_GT(*lg::Jit(tiny, {.keep_subnormals = true})(1e-10).Item<double>(), 0);
}

TEST(Release02, SaysHowEachLoopRuns) {
  const lg::Feeds feeds = {{"xs", lg::Ones({5000})}};
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const Tensor xs = lg::Placeholder("xs", lg::kFloat64, {5000});
  const auto add = [&](const Tensor& i, const Tensor& sum) { return sum + lg::Exp(xs[i]); };
  const Tensor sum = lg::Output("sum", lg::For(0, 5000, add, 0.0, {.name = "terms"}));
  EXPECT_TRUE(lg::Explain(sum, {xs}).value().loops.at(0).is_independent);
  const absl::StatusOr<lg::RunPlan> plan = lg::Session(graph, {.threads = 1}).Prepare(feeds, {"sum"});
  ASSERT_TRUE(plan.ok()) << plan.status();
  ASSERT_EQ(plan->loops.size(), 1);
  const lg::RunPlan::Loop& loop = plan->loops.front();
  EXPECT_EQ(loop.node, "terms");
  EXPECT_GT(loop.lanes, 1);
  EXPECT_FALSE(loop.shares_cores);
  EXPECT_EQ(loop.reason, "");
  EXPECT_FALSE(plan->is_general);
}

}  // namespace
