// What bounds the memory and the time of runs, and what an error says of where a run was.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <functional>
#include <numbers>
#include <thread>

#include "absl/synchronization/notification.h"
#include "loopgrad/graph/abandonment.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/runtime/interruptible.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

constexpr int64_t kMiB = 1 << 20;

struct Footprint {
  int64_t mapped = 0;
  int64_t resident = 0;
};

Footprint MeasureFootprint() {
  Footprint pages;
  std::ifstream("/proc/self/statm") >> pages.mapped >> pages.resident;
  return {pages.mapped * getpagesize(), pages.resident * getpagesize()};
}

int64_t PageFaults() {
  rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

// A sanitizer holds on to freed memory, and maps more than any limit allows.
class Footprints : public ::testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP();
#endif
  }
};

class KeptTapes : public Footprints {
 protected:
  static constexpr int64_t kWidth = 4096;

  // Its tape takes 32 KiB for each element of `xs`.
  static Tensor Recurrence(const Tensor& w, const Tensor& xs) {
    return Sum(For(0, Size(xs), [&](const Tensor& i, const Tensor& h) { return Tanh(h * w + xs[i]); }, w));
  }

  static Session Open(const SessionOptions& options = {}) {
    Graph graph;
    const GraphScope scope(graph);
    const Tensor w = Placeholder("w", kFloat64, {kWidth});
    Output("slope", Gradient(Recurrence(w, Placeholder("xs", kFloat64, {kUnknownDim})), w));
    return Session(graph, options);
  }

  static Feeds OfLength(int length) { return {{"w", Ones({kWidth})}, {"xs", Ones({length})}}; }

  // What stays resident after twelve lengths whose tapes take 32 MiB each.
  static int64_t GrowthOver(const std::function<absl::Status(int)>& run) {
    EXPECT_TRUE(Succeeds(run(10)));
    const int64_t before = MeasureFootprint().resident;
    for (int length = 1000; length < 1012; ++length) EXPECT_TRUE(Succeeds(run(length)));
    return MeasureFootprint().resident - before;
  }
};

TEST_F(KeptTapes, DoNotPileUpInASession) {
  Session session = Open();
  EXPECT_LT(GrowthOver([&](int length) { return session.Run(OfLength(length), {"slope"}).status(); }), 160 * kMiB);
}

TEST_F(KeptTapes, FitInTheMemoryLimit) {
  Session session = Open({.memory_limit = 60 * kMiB});
  EXPECT_LT(GrowthOver([&](int length) { return session.Run(OfLength(length), {"slope"}).status(); }), 60 * kMiB);
}

TEST_F(KeptTapes, DoNotPileUpInTheDerivativesOfAJitFunction) {
  const auto slope = Grad(Jit(Recurrence));
  EXPECT_LT(GrowthOver([&](int length) { return slope(Ones({kWidth}), Ones({length})).status(); }), 160 * kMiB);
}

TEST_F(KeptTapes, DoNotPileUpInCompiledFunctions) {
  Session session = Open();
  std::vector<CompiledFunction> functions;
  const std::vector<double> w(kWidth, 1.0);
  std::vector<double> slope(kWidth);
  const auto run = [&](int length) {
    functions.push_back(session.Compile(OfLength(length), {"slope"}).value());
    return functions.back().Run({w, std::vector<double>(length, 1.0)}, {slope});
  };
  EXPECT_LT(GrowthOver(run), 160 * kMiB);
}

TEST_F(KeptTapes, ServeTwoLargeShapesThatTakeTurns) {
  Session session = Open();
  const auto faults_of_a_turn = [&] {
    const int64_t before = PageFaults();
    for (const int length : {2500, 2600}) EXPECT_TRUE(Succeeds(session.Run(OfLength(length), {"slope"}).status()));
    return PageFaults() - before;
  };
  const int64_t first = faults_of_a_turn();
  EXPECT_LT(faults_of_a_turn(), first / 4);
}

TEST_F(KeptTapes, CountAgainstTheLimitWhenTheyGrow) {
  const auto power = [](const Tensor& w, const Tensor& trips) {
    return Sum(For(0, trips, [&](const Tensor&, const Tensor& h) { return Tanh(h * w); }, w));
  };
  const auto slope = Jit(Grad(power), {.memory_limit = 10 * kMiB});
  EXPECT_TRUE(Succeeds(slope(Ones({kWidth}), 200).status()));
  EXPECT_TRUE(Fails(slope(Ones({kWidth}), 400), "memory limit"));
}

class OutOfMemory : public Footprints {
 protected:
  // The status of `work` in a process that may map only `bytes` more.
  static absl::Status Within(int64_t bytes, const std::function<absl::Status()>& work) {
    rlimit before;
    getrlimit(RLIMIT_AS, &before);
    const rlimit tight = {static_cast<rlim_t>(MeasureFootprint().mapped + bytes), before.rlim_max};
    setrlimit(RLIMIT_AS, &tight);
    absl::Status status = work();
    setrlimit(RLIMIT_AS, &before);
    return status;
  }

  void TearDown() override { std::filesystem::remove(path_); }

  // Too large for any memory that the allocator has in reserve.
  static Tensor Large() { return Zeros({10 * kMiB}); }

  const std::string path_ = ::testing::TempDir() + "large";
};

TEST_F(OutOfMemory, IsAnErrorOfReadingAndWritingGraphs) {
  Graph graph;
  {
    const Tensor large = RandomUniform({1, 2}, {10 * kMiB});
    const GraphScope scope(graph);
    Output("y", large);
  }
  EXPECT_TRUE(Fails(Within(kMiB, [&] { return WriteGraphDef(graph, path_); }), "out of memory"));
  EXPECT_FALSE(std::filesystem::exists(path_));
  EXPECT_TRUE(Fails(Within(kMiB, [&] { return ToGraphDef(graph).status(); }), "out of memory"));
  ASSERT_TRUE(Succeeds(WriteGraphDef(graph, path_)));
  EXPECT_TRUE(Fails(Within(kMiB, [&] { return ReadGraphDef(path_).status(); }), "out of memory"));
}

TEST_F(OutOfMemory, IsAnErrorWhereverItStopsALongGraph) {
  {
    Graph graph;
    const GraphScope scope(graph);
    Tensor x = Placeholder("x", kFloat64, {});
    for (int i = 0; i < 5000; ++i) x = Sin(x);
    Output("y", x);
    ASSERT_TRUE(Succeeds(WriteGraphDef(graph, path_)));
  }
  const auto load_and_run = [&] {
    const absl::StatusOr<Graph> graph = ReadGraphDef(path_);
    return graph.ok() ? Session(*graph).Run({{"x", 1}}, {"y"}).status() : graph.status();
  };
  absl::Status status;
  for (int64_t bytes = 0; !(status = Within(bytes, load_and_run)).ok(); bytes += kMiB / 4) {
    ASSERT_TRUE(absl::IsResourceExhausted(status)) << status;
  }
}

TEST_F(OutOfMemory, StopsTheReadingOfAnArrayButNotItsWriting) {
  const Tensor large = Large();
  EXPECT_TRUE(Succeeds(Within(kMiB, [&] { return WriteNpy(large, path_); })));
  EXPECT_TRUE(Fails(Within(kMiB, [&] { return ReadNpy(path_).status(); }), "out of memory"));
  EXPECT_EQ(ReadNpy(path_).value().shape(), large.shape());
}

TEST_F(OutOfMemory, EndsARunAndLeavesTheSessionUsable) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {});
  Output("slope", Gradient(While([](const Tensor& h) { return h > 0; }, [](const Tensor& h) { return Sin(h); }, x), x));
  for (const Engine engine : kEngines) {
    Session session(graph, {.engine = engine});
    ASSERT_TRUE(Succeeds(session.Prepare({{"x", 1}}, {"slope"}).status()));
    EXPECT_TRUE(absl::IsResourceExhausted(Within(kMiB, [&] { return session.Run({{"x", 1}}, {"slope"}).status(); })));
    EXPECT_TRUE(IsScalar(session.Run({{"x", -1}}, {"slope"}).value()[0], 1));
  }
}

class Interruptions : public ::testing::TestWithParam<Engine> {
 protected:
  // Tends to the golden ratio.
  static Tensor Chain(Tensor x, int length) {
    for (int i = 0; i < length; ++i) x = Softsign(x) + 1;
    return x;
  }

  Graph graph_;
};

TEST_P(Interruptions, StopKernelsOutsideAnyLoop) {
  const Feeds feeds = {{"m", Full({500, 500}, 0.002)}};
  const GraphScope scope(graph_);
  const Tensor m = Placeholder("m", kFloat64, {500, 500});
  Tensor products = m;
  Tensor fallbacks = m;
  for (int i = 0; i < 40; ++i) {
    products = MatMul(products, m);
    fallbacks = TopK(fallbacks, 500).values;
  }
  Session session(graph_, {.engine = GetParam(), .threads = 1, .timeout = absl::Milliseconds(2)});
  for (const Tensor& fetch : {products, fallbacks}) {
    ASSERT_TRUE(Succeeds(session.Prepare(feeds, {fetch.name()}).status()));
    EXPECT_TRUE(absl::IsDeadlineExceeded(session.Run(feeds, {fetch.name()}).status()));
  }
}

TEST_P(Interruptions, ByATimeoutCountTheCompilingOfARunAlone) {
  const SessionOptions options = {.engine = GetParam(), .timeout = absl::Microseconds(100)};
  const auto chain = [](const Tensor& x) { return Chain(x, 1000); };
  EXPECT_TRUE(Fails(Jit(chain, options)(1.0), "the timeout"));
  EXPECT_TRUE(Succeeds(Jit(chain, options).Compile(1.0).status()));

  const GraphScope scope(graph_);
  Output("y", chain(Placeholder("x", kFloat64, {})));
  EXPECT_TRUE(Fails(Session(graph_, options).Run({{"x", 1}}, {"y"}).status(), "the timeout"));
  EXPECT_TRUE(Succeeds(Session(graph_, options).Prepare({{"x", 1}}, {"y"}).status()));
  EXPECT_TRUE(Succeeds(Session(graph_, options).Compile({{"x", 1}}, {"y"}).status()));
}

TEST_P(Interruptions, ByCancellingEndEveryRunThatWaitsForCode) {
  {
    const GraphScope scope(graph_);
    Output("y", Chain(Placeholder("x", kFloat64, {}), 1000));
    Output("endless",
           While([](const Tensor& h) { return h > 0; }, [](const Tensor& h) { return h * 1; }, graph_.Find("y")));
  }
  Session session(graph_, {.engine = GetParam()});
  std::atomic<int> running = 2;
  const auto run = [&] {
    EXPECT_TRUE(absl::IsCancelled(session.Run({{"x", 1}}, {"endless"}).status()));
    --running;
  };
  const std::jthread first(run);
  const std::jthread second(run);
  for (; running > 0; std::this_thread::yield()) session.Cancel();
  EXPECT_TRUE(IsScalar(session.Run({{"x", 1}}, {"y"}).value()[0], std::numbers::phi));
}

TEST(Compiling, IsAbandonedByARunThatIsOutOfTime) {
  internal::SharedState shared;
  internal::RunContext run(shared, {.timeout = absl::Milliseconds(1)});
  const auto has_stopped = std::make_shared<absl::Notification>();
  const auto endless_work = [has_stopped] {
    while (internal::CheckNotAbandoned().ok()) std::this_thread::yield();
    has_stopped->Notify();
  };
  EXPECT_TRUE(absl::IsDeadlineExceeded(internal::DoInterruptibly(endless_work, run)));
  has_stopped->WaitForNotification();
}

TEST_P(Interruptions, ByAnErrorNameEveryLoopWithItsIteration) {
  const auto sum = [](const Tensor& x, const Tensor& bound) {
    const auto add_row = [&](const Tensor& i, const Tensor& total) {
      const auto add = [&](const Tensor& j, const Tensor& partial) {
        Assert(partial < bound, "too large");
        return partial + x[i * j];
      };
      return If(i > 0, [&] { return For(0, 5, add, total, {.name = "inner"}); }, [&] { return total; });
    };
    return For(0, 4, add_row, 0.0, {.name = "outer"});
  };
  const auto compiled = Jit(sum, {.engine = GetParam()});
  EXPECT_TRUE(Fails(compiled(Ones({6}), 100.0), "While 'outer', iteration 2: If 'if': While 'inner', iteration 3: "));
  EXPECT_TRUE(Fails(compiled(Ones({6}), 4.0), "'outer', iteration 1: If 'if': While 'inner', iteration 4: Assert"));
  EXPECT_TRUE(IsScalar(compiled(Ones({13}), 100.0), 15));
}

INSTANTIATE_TEST_SUITE_P(, Interruptions, ::testing::ValuesIn(kEngines), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace loopgrad::testing
