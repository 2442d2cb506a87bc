// Checkpointed gradients: their values, their work and their memory.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include "loopgrad/graph/errors.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Tensor Vector(const std::vector<double>& values) { return Constant(values, {std::ssize(values)}); }

// A program of a vector, a scalar and a trip count.
using Loops = std::function<Tensor(const Tensor& x, const Tensor& w, const Tensor& n, const WhileOptions& options)>;

// Against finite differences, to second order, and then against the tape.
void ExpectRightWithCheckpoints(const Loops& loops, Declared declared = Declared::kSizes) {
  const auto program = [&](int checkpoints) {
    return [=](const Tensors& in) { return Tensors{loops(in[0], in[1], in[2], {.checkpoints = checkpoints})}; };
  };
  for (int trips : {0, 1, 7}) {
    SCOPED_TRACE(trips);
    const Tensors inputs = {Vector({0.3, -0.8, 0.5}), Constant(0.9), Constant(trips)};
    Trial checkpointed(program(2), inputs, declared);
    ASSERT_TRUE(Succeeds(checkpointed.CheckReverseMode()));
    if (trips == 7) {
      EXPECT_TRUE(Succeeds(checkpointed.CheckSecondOrder(/*reload=*/true)));
    }
    Trial taped(program(0), inputs, declared);
    ASSERT_TRUE(Succeeds(taped.CheckReverseMode()));
    EXPECT_TRUE(Succeeds(taped.CheckWithOptions({.checkpoints = trips == 7 ? 1 : 3})));
  }
}

Tensor Recurrence(const Tensor& x, const Tensor& w, const Tensor& n, const WhileOptions& options) {
  return For(0, n, [&](Tensor i, Tensor v) { return Sin(v * w) + Cast(i, kFloat64) * x / 10; }, x, options);
}

TEST(Checkpoints, OneLoop) {
  ExpectRightWithCheckpoints(Recurrence);
  ExpectRightWithCheckpoints(Recurrence, Declared::kRanks);
}

TEST(Checkpoints, LoopInCallInBranchInLoop) {
  ExpectRightWithCheckpoints([](Tensor x, Tensor w, Tensor n, const WhileOptions& options) {
    const auto body = [&](Tensor i, Tensor v) {
      const auto inner = [&](Tensor u) { return Recurrence(u, w, i, options); };
      return If(i % 3 != 1, [&] { return Call("inner", inner, v); }, [&] { return v * Cos(x); });
    };
    return For(0, n, body, x, options);
  });
}

TEST(Checkpoints, OnlyTheInnerOrOnlyTheOuterLoop) {
  for (const bool inner : {false, true}) {
    ExpectRightWithCheckpoints([=](Tensor x, Tensor w, Tensor n, const WhileOptions& options) {
      const auto body = [&](Tensor i, Tensor v) { return Recurrence(v, w, i, inner ? options : WhileOptions()); };
      return For(0, n, body, x, inner ? WhileOptions() : options);
    });
  }
}

TEST(Checkpoints, StateThatChangesItsShape) {
  ExpectRightWithCheckpoints([](Tensor x, Tensor w, Tensor n, WhileOptions options) {
    options.shapes = {Shape({kUnknownDim})};
    return For(0, n, [&](Tensor, Tensor v) { return Concatenate({Sin(v * w), Stack({Mean(v)})}); }, x, options);
  });
}

TEST(Checkpoints, ListThatIsReadAndWritten) {
  ExpectRightWithCheckpoints([](Tensor x, Tensor w, Tensor n, const WhileOptions& options) {
    const auto body = [&](Tensor i, Tensor list) {
      return PushBack(list, Sin(GetItem(list, i) * w) * GetItem(list, i / 2));
    };
    return StackList(For(0, n, body, PushBack(EmptyList(kFloat64, {3}), x), options));
  });
}

// As TensorFlow's TensorArray of dynamic size is written. Its gradient needs the length before each write.
Tensor WriteGrowing(const Tensor& list, const Tensor& index, const Tensor& item) {
  return internal::Op("TensorListSetItem", {list, index, item}, {{"resize_if_index_out_of_bounds", true}});
}

Tensor GrowingOutput(const Tensor& x, const Tensor& w, const Tensor& n, const WhileOptions& options) {
  const auto body = [&](Tensor i, Tensor v, Tensor list) {
    const Tensor written = If(i % 3 == 1, [&] { return list; }, [&] { return WriteGrowing(list, i, v * v); });
    return std::tuple(Sin(v * w), written);
  };
  return StackList(std::get<1>(For(0, n, body, std::tuple(x, EmptyList(kFloat64, {3})), options)));
}

TEST(Checkpoints, ListThatIsOnlyWritten) { ExpectRightWithCheckpoints(GrowingOutput); }

// Why the first loop needs each value that it replays.
std::vector<std::string> ReplayedState(const Tensor& y, const Tensor& x) {
  const Explanation explanation = Explain(y, {x}, {.checkpoints = 3}).value();
  std::vector<std::string> reasons;
  for (const Explanation::Value& value : explanation.loops[0].values) {
    if (value.why.find("checkpoints") != std::string::npos) reasons.push_back(value.why);
  }
  return reasons;
}

TEST(Checkpoints, HoldNoOutputsInvariantsCountersOrSums) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor xs = Placeholder("xs", kFloat64, {kUnknownDim, 3});
  const auto step = [](Tensor x, Tensor h, Tensor sum) { return std::pair(std::tuple(Sin(h * x), sum + h), h * h); };
  const auto [last, ys] = Scan(step, xs, std::tuple(Ones({3}), Zeros({3})));
  EXPECT_THAT(ReplayedState(Sum(ys) + std::get<1>(last), xs), ElementsAre(HasSubstr("loop state")));

  const Tensor w = Placeholder("w", kFloat64, {});
  EXPECT_THAT(ReplayedState(GrowingOutput(Ones({3}), w, Size(xs), {}), w),
              ElementsAre(HasSubstr("loop state"), HasSubstr("just its length")));
}

std::atomic<int> steps_run = 0;

// x / 2, which counts its runs though it claims to be pure. Its derivative does not run it.
Tensor CountedHalf(const Tensor& x) {
  using namespace internal;  // NOLINT(google-build-using-namespace)
  static const OpDef op = {.name = "CountedHalf",
                           .signature = "x: T -> y: T; T in any",
                           .shape = [](ShapeContext& c) { return c.Output(c.input(0)); },
                           .kernel =
                               [](KernelContext& c) {
                                 ++steps_run;
                                 c.output().flat<double>()[0] = c.input(0).DoubleAt(0) / 2;
                                 return absl::OkStatus();
                               },
                           .vjp = [](VjpContext& c) { c.Add(0, c.cotangent() / 2); }};
  return Apply(op, {x})[0];
}

// By trying every place for the next checkpoint.
int FewestReplays(int trips, int checkpoints) {
  static std::map<std::pair<int, int>, int> known;
  if (trips <= 1 || checkpoints == 1) return trips * (trips - 1) / 2;
  int& fewest = known.try_emplace({trips, checkpoints}, 0).first->second;
  if (fewest > 0) return fewest;
  fewest = trips * trips;
  for (int m = 1; m < trips; ++m) {
    fewest = std::min(fewest, m + FewestReplays(trips - m, checkpoints - 1) + FewestReplays(m, checkpoints));
  }
  return fewest;
}

TEST(Checkpoints, ReplayAsFewTripsAsAnyScheduleCan) {
  for (int checkpoints : {1, 2, 3, 5, 100}) {
    Graph graph;
    const GraphScope scope(graph);
    const Tensor x = Placeholder("x", kFloat64, {});
    const Tensor n = Placeholder("n", kInt32, {});
    const Tensor y = For(0, n, [](Tensor, Tensor v) { return CountedHalf(Sin(v)); }, x);
    Output("slope", Gradient(y, x, {.checkpoints = checkpoints}));
    Session session(graph, {.engine = Engine::kInterpreter});
    for (int trips = 0; trips <= 60; ++trips) {
      steps_run = 0;
      ASSERT_TRUE(Succeeds(session.Run({{"x", 1.0}, {"n", trips}}, {y.name(), "slope"}).status()));
      EXPECT_EQ(steps_run - trips, FewestReplays(trips, checkpoints)) << trips << " trips, " << checkpoints;
    }
  }
}

TEST(Checkpoints, BoundTheMemoryOfFirstAndSecondDerivatives) {
  const auto run = [](Engine engine, int checkpoints, int order, int64_t memory_limit) {
    Graph graph;
    const GraphScope scope(graph);
    const Tensor w = Placeholder("w", kFloat64, {});
    // 300 states of 16 KiB.
    Tensor y = For(0, 300, [&](Tensor, Tensor v) { return v - w * v * v; }, LinSpace(0.0, 1.0, 2048),
                   {.checkpoints = checkpoints});
    for (int k = 0; k < order; ++k) y = Gradient(y, w);
    const auto results =
        Session(graph, {.engine = engine, .memory_limit = memory_limit}).Run({{"w", 0.01}}, {y.name()});
    return results.ok() ? results->front() : Tensor(results.status());
  };
  constexpr int64_t kLimit = 3 << 20;
  for (const Engine engine : kEngines) {
    for (const int order : {1, 2}) {
      EXPECT_TRUE(Fails(run(engine, 0, order, kLimit).status(), "memory"));
      EXPECT_TRUE(Succeeds(Compare(run(engine, 8, order, kLimit), run(engine, 0, order, 0))));
    }
  }
}

TEST(Checkpoints, ReplayAVariableAsTheLoopSawIt) {
  Graph graph;
  const GraphScope scope(graph);
  const Variable w("w", 2.0);
  const auto inner = [&](Tensor, Tensor v) { return v * w.Read(); };
  const Tensor y = For(0, 3, [&](Tensor, Tensor v) { return For(0, 2, inner, v); }, 1.0);
  const ControlDependencies after({w.Assign(100.0)});
  const Tensor slope = Gradient(y, w.handle(), {.checkpoints = 2});
  EXPECT_THAT(Explain(y, {w.handle()}, {.checkpoints = 2})->warnings, IsEmpty());
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, slope, {}, {"w/init"}), Constant(6 * std::pow(2.0, 5)))));
  const Tensor curvature = Gradient(slope, w.handle(), {.checkpoints = 2});
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, curvature, {}, {"w/init"}), Constant(30 * std::pow(2.0, 4)))));
}

TEST(Checkpoints, DoNotPrintAgain) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {});
  const auto body = [](Tensor i, Tensor v) {
    internal::ApplyOp("PrintV2", {internal::Op("StringFormat", {i})});
    return Sin(v);
  };
  const Tensor slope = Gradient(For(0, 4, body, x), x, {.checkpoints = 2});
  ::testing::internal::CaptureStderr();
  EXPECT_TRUE(Succeeds(Session(graph).Run({{"x", 1.0}}, {slope.name()}).status()));
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "0\n1\n2\n3\n");
}

TEST(Checkpoints, LoopThatWritesAVariableKeepsItsTapeAndSaysSo) {
  Graph graph;
  const GraphScope scope(graph);
  const Variable factor("factor", 1.0);
  const Tensor x = Placeholder("x", kFloat64, {});
  const auto body = [&](Tensor, Tensor v) {
    factor.AssignAdd(1.0);
    return v * factor.Read();
  };
  const Tensor y = For(0, 4, body, x, {.checkpoints = 2});
  const Explanation explanation = Explain(y, {x}).value();
  EXPECT_EQ(explanation.loops[0].checkpoints, 0);
  EXPECT_THAT(explanation.warnings, ElementsAre(HasSubstr("it writes a variable")));

  ::testing::internal::CaptureStderr();
  const Tensor slope = Gradient(y, x);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("warning: the loop 'while' keeps its tape"));
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, slope, {{"x", 1.0}}, {"factor/init"}), Constant(2.0 * 3 * 4 * 5))));
}

TEST(Checkpoints, LoopThatDrawsStatefulNumbersKeepsItsTape) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {});
  const auto body = [](Tensor, Tensor v) {
    return v * Sum(internal::Op("RandomUniform", {Constant({2})}, {{"dtype", kFloat64}}));
  };
  const Tensor y = For(0, 5, body, x, {.checkpoints = 2});
  EXPECT_THAT(Explain(y, {x})->warnings, ElementsAre(HasSubstr("random numbers")));
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, Gradient(y, x) / y, {{"x", 4.0}}), Constant(0.25))));
}

}  // namespace
}  // namespace loopgrad::testing
