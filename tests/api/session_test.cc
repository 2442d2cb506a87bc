// Feeds, limits, cancelling and threads.

#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

// "power" is x to the n, and "slope" its gradient. "endless" and "hoard" end only for a negative x.
Graph TestGraph() {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, Shape::UnknownRank());
  const Tensor n = Placeholder("n", kInt32, {});
  const Tensor factor = Output("factor", x);
  const Tensor power = For(0, n, [&](const Tensor&, const Tensor& h) { return h * factor; }, OnesLike(factor));
  Output("power", power);
  Output("slope", Gradient(power, x));

  const Tensor endless = While([](const Tensor& h) { return Sum(h) > 0; }, [](const Tensor& h) { return Sin(h); }, x);
  Output("endless", endless);
  Output("hoard", Gradient(endless, x));

  const auto add_element = [&](const Tensor& i, const Tensor& sum) {
    Assert(sum < 100, "the sum is too large");
    return sum + EnsureShape(Take(x, i), {});
  };
  Output("sum", For(0, n, add_element, 0.0, {.name = "summing"}));
  return graph;
}

class Sessions : public ::testing::TestWithParam<Engine> {
 protected:
  Session Open(SessionOptions options = {}) const {
    options.engine = GetParam();
    return Session(graph_, options);
  }
  static Tensor Run(Session& session, const Feeds& feeds, const std::string& fetch) {
    const absl::StatusOr<Tensors> results = session.Run(feeds, {fetch});
    return results.ok() ? results->front() : Tensor(results.status());
  }
  static ::testing::AssertionResult StillWorks(Session& session) {
    return IsScalar(Run(session, {{"x", 2}, {"n", 3}}, "slope"), 12);
  }

  const Graph graph_ = TestGraph();
};

TEST_P(Sessions, UseTheEngineThatWasAskedFor) {
  const absl::StatusOr<RunPlan> plan = Open().Prepare({{"x", 2}, {"n", 3}}, {"slope"});
  ASSERT_TRUE(Succeeds(plan.status()));
  EXPECT_EQ(plan->engine, GetParam());
  EXPECT_TRUE(plan->fallbacks.empty());
}

TEST_P(Sessions, FollowFeedsThatChangeTheirValuesShapesAndOrder) {
  Session session = Open();
  EXPECT_TRUE(IsScalar(Run(session, {{"x", 2}, {"n", 3}}, "slope"), 12));
  EXPECT_TRUE(IsScalar(Run(session, {{"x", 3}, {"n", 4}}, "slope"), 108));
  EXPECT_TRUE(Is(Run(session, {{"x", Vector({2, 3})}, {"n", 2}}, "slope"), {4, 6}));
  EXPECT_TRUE(Is(Run(session, {{"x", Vector({})}, {"n", 2}}, "slope"), {}));
  EXPECT_TRUE(IsScalar(Run(session, {{"n", 0}, {"x", 2}}, "slope"), 0));
}

TEST_P(Sessions, FeedAnyTensorAndFetchAnyTwice) {
  const absl::StatusOr<Tensors> results = Open().Run({{"factor:0", 2}, {"n", 3}}, {"power", "factor", "power:0"});
  ASSERT_TRUE(Succeeds(results.status()));
  EXPECT_TRUE(Is(Stack(*results), {8, 2, 8}));
}

TEST_P(Sessions, WriteNeitherFeedsNorEarlierResults) {
  Session session = Open();
  const std::vector<double> memory(300, 2.0);
  const Tensor first = Run(session, {{"x", Borrow<double>(memory, {300})}, {"n", 2}}, "power");
  const Tensor second = Run(session, {{"x", first}, {"n", 2}}, "power");
  EXPECT_EQ(memory, Numbers(300, 2));
  EXPECT_TRUE(Is(first, Numbers(300, 4)));
  EXPECT_TRUE(Is(second, Numbers(300, 16)));
}

TEST_P(Sessions, RefuseBadFeedsAndFetchesByName) {
  Session session = Open();
  EXPECT_TRUE(Fails(Run(session, {{"x", 2}}, "power"), "'n' (i32[]) needs a feed"));
  EXPECT_TRUE(Fails(Run(session, {{"x", 2}, {"n", 1.5}}, "power"), "'n'"));
  EXPECT_TRUE(Fails(Run(session, {{"x", 2}, {"n", {1, 2}}}, "power"), "'n' is i32[], but is fed i32[2]"));
  EXPECT_TRUE(Fails(Run(session, {{"x", Integers({2})}, {"n", 1}}, "power"), "but is fed i32[1]"));
  EXPECT_TRUE(Fails(Run(session, {{"x", 2}, {"x:0", 2}}, "factor"), "is fed twice"));
  EXPECT_TRUE(Fails(Run(session, {{"x", graph_.Find("power")}}, "factor"), "must be a computed tensor"));
  EXPECT_TRUE(Fails(Run(session, {{"z", 2}}, "factor"), "'z'"));
  EXPECT_TRUE(Fails(Run(session, {{"x", 2}}, "factor:1"), "factor"));
  EXPECT_TRUE(Fails(session.Run({}, {}, {"nowhere"}).status(), "'nowhere'"));
  EXPECT_TRUE(StillWorks(session));
}

TEST_P(Sessions, NameTheLoopAndTheNodeThatFailed) {
  Session session = Open();
  const Tensor out_of_range = Run(session, {{"x", Vector({1, 2})}, {"n", 3}}, "sum");
  for (const char* part : {"summing", "GatherV2", "out of range"}) EXPECT_TRUE(Fails(out_of_range, part));
  EXPECT_TRUE(Fails(Run(session, {{"x", Vector({100, 2})}, {"n", 2}}, "sum"), "the sum is too large"));
  EXPECT_TRUE(IsScalar(Run(session, {{"x", Vector({1, 2})}, {"n", 2}}, "sum"), 3));
}

TEST_P(Sessions, EndARunAtItsTimeout) {
  Session session = Open({.timeout = absl::Milliseconds(20)});
  EXPECT_EQ(Run(session, {{"x", 1}}, "endless").status().code(), absl::StatusCode::kDeadlineExceeded);
}

TEST_P(Sessions, EndARunAtItsMemoryLimit) {
  Session session = Open({.memory_limit = 8 << 20});
  for (const Tensor& x : {Constant(1.0), Ones({1000})}) {
    EXPECT_EQ(Run(session, {{"x", x}}, "hoard").status().code(), absl::StatusCode::kResourceExhausted);
  }
  EXPECT_TRUE(StillWorks(session));
}

TEST_P(Sessions, AreCancelledFromAnotherThreadAndThenReused) {
  Session session = Open();
  std::atomic<bool> ended = false;
  // Until the run is under way, cancelling does nothing.
  std::thread canceller([&] {
    for (; !ended; std::this_thread::sleep_for(std::chrono::milliseconds(2))) session.Cancel();
  });
  const Tensor result = Run(session, {{"x", 1}}, "endless");
  ended = true;
  canceller.join();
  EXPECT_EQ(result.status().code(), absl::StatusCode::kCancelled);
  EXPECT_TRUE(IsScalar(Run(session, {{"x", -1}}, "endless"), -1));
  EXPECT_TRUE(StillWorks(session));
}

TEST_P(Sessions, ServeSeveralThreadsAtOnce) {
  Session session = Open();
  std::vector<std::jthread> threads(4);
  for (int t = 0; t < std::ssize(threads); ++t) {
    threads[t] = std::jthread([&session, t] {
      // Two threads share each shape, and so each compiled function.
      const int size = t % 2 == 0 ? 1 : 70;
      const double x = 1 + 0.001 * t;
      for (int n = 100; n < 200; ++n) {
        const Tensor slope = Run(session, {{"x", Full({size}, x)}, {"n", n}}, "slope");
        ASSERT_TRUE(Is(slope, Numbers(size, n * std::pow(x, n - 1))));
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Sessions, ::testing::ValuesIn(kEngines), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace loopgrad::testing
