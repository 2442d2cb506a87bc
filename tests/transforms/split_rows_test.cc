// Loops that were batched by hand, in native code against the interpreter, which never splits their rows.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

constexpr int kRows = 347;
constexpr int kTrips = 5;

// Of the points, a weight for each, and a vector that they share.
using Loss = std::function<Tensor(const Tensor& points, const Tensor& weights, const Tensor& shared)>;
using Step = std::function<Tensor(const Tensor& t, const Tensor& p, const Tensor& weights, const Tensor& shared)>;

Tensors Inputs(int rows = kRows) {
  return {Sin(Reshape(Range(3.0 * rows), {rows, 3})), Cos(Reshape(Range(1.0 * rows), {rows, 1})),
          Constant<double>({0.3, -0.7, 1.1}, {3})};
}

Program WithGradients(const Loss& loss) {
  return [loss](const Tensors& x) {
    const Tensor y = loss(x[0], x[1], x[2]);
    Tensors results = Gradients(y, x);
    results.push_back(y);
    return results;
  };
}

// Enough work on each row to be worth lanes of its own.
Tensor Churn(const Tensor& p, const Tensor& weights) { return Sin(p * weights + Cos(p)) + 0.5 * Tanh(p); }

Loss Repeated(const Step& step, const WhileOptions& options = {}) {
  return [=](const Tensor& points, const Tensor& weights, const Tensor& shared) {
    const auto body = [&](const Tensor& t, const Tensor& p) { return Churn(step(t, p, weights, shared), weights); };
    return Mean(Square(For(0, kTrips, body, points, options)));
  };
}

// Expects the engines to agree, and tells whether native code gave each row a lane.
bool IsSplit(const Program& program, const Tensors& inputs, size_t results) {
  const Graph graph = TraceProgram(program, inputs);
  const Feeds feeds = NumberedFeeds("x", inputs);
  EXPECT_TRUE(Succeeds(RunOnEveryEngine(graph, feeds, Numbered("y", results)).status()));
  const RunPlan plan = Session(graph, {.engine = Engine::kNative}).Prepare(feeds, Numbered("y", results)).value();
  const auto split = std::ranges::find_if(plan.loops, [](const auto& loop) { return loop.node.ends_with("/rows"); });
  if (split == plan.loops.end()) return false;
  EXPECT_GT(split->lanes, 1) << split->reason;
  return true;
}

bool IsSplit(const Loss& loss, const Tensors& inputs = Inputs()) {
  return IsSplit(WithGradients(loss), inputs, inputs.size() + 1);
}

const std::vector<Step>& StepsThatKeepRowsApart() {
  static const auto* const kSteps = new std::vector<Step>{
      [](auto&, auto& p, auto&, auto& shared) { return Cross(p, p * shared) / Norm(p + 2, 1, {.keep_dims = true}); },
      [](auto&, auto& p, auto&, auto&) { return Roll(p, 1, 1) - Flip(p, 1) + Cumsum(p, 1); },
      [](auto&, auto& p, auto& weights, auto&) { return Concatenate({weights, p(kAll, Slice(1, 3))}, 1); },
      [](auto&, auto& p, auto&, auto& shared) { return MatMul(p, Stack({shared, -shared, shared * shared})); },
      [](auto&, auto& p, auto&, auto&) { return Transpose(Square(Transpose(p)) * 0.5); },
      [](auto& t, auto& p, auto&, auto& shared) { return p * shared[t % 3] + Max(p, 1, {.keep_dims = true}); },
      [](auto&, auto& p, auto& weights, auto& shared) { return Maximum(Minimum(p, weights), shared - 1); },
      [](auto& t, auto& p, auto&, auto& shared) {
        return If(t % 2 == 0, [&] { return p * shared; }, [&] { return Exp(p); });
      },
      [](auto& t, auto& p, auto&, auto& shared) {
        return For(0, t, [&](const Tensor& /*i*/, const Tensor& q) { return Sin(q + shared); }, p);
      }};
  return *kSteps;
}

const std::vector<Step>& StepsThatMixRows() {
  static const auto* const kSteps = new std::vector<Step>{
      [](auto&, auto& p, auto&, auto&) { return Roll(p, 1); },
      [](auto&, auto& p, auto&, auto&) { return Flip(p); },
      [](auto&, auto& p, auto&, auto&) { return p(Slice(kOpen, kOpen, -1)); },
      [](auto&, auto& p, auto&, auto&) { return Cumsum(p, 0) / kRows; },
      [](auto&, auto& p, auto&, auto&) { return p - Mean(p, 0); },
      [](auto&, auto& p, auto&, auto&) { return p / Max(Abs(p)); },
      [](auto& t, auto& p, auto&, auto&) { return p + p[t]; },
      [](auto&, auto& p, auto&, auto&) { return Transpose(Reshape(p, {3, kRows})); },
      [](auto&, auto& p, auto&, auto&) { return Take(p, Range(kRows) * 2 % kRows); },
      [](auto&, auto& p, auto&, auto&) { return MatMul(p, MatMul(Transpose(p), p)) / kRows; },
      [](auto&, auto& p, auto&, auto&) { return If(Sum(p) > 0, [&] { return -p; }, [&] { return p * p; }); }};
  return *kSteps;
}

TEST(SplitRows, GivesLanesToRowsThatStayApart) {
  int number = 0;
  for (const Step& step : StepsThatKeepRowsApart()) EXPECT_TRUE(IsSplit(Repeated(step))) << number++;
}

TEST(SplitRows, LeavesRowsThatMeet) {
  int number = 0;
  for (const Step& step : StepsThatMixRows()) EXPECT_FALSE(IsSplit(Repeated(step))) << number++;
}

TEST(SplitRows, LeavesALossThatMixesThemBeforeTheWayBack) {
  const Loss plain = Repeated(StepsThatKeepRowsApart()[0]);
  EXPECT_FALSE(IsSplit([&](auto& p, auto& weights, auto& shared) { return Log(plain(p, weights, shared)); }));
}

TEST(SplitRows, CountsWhatIsAddedToATotalOnlyOnce) {
  EXPECT_TRUE(IsSplit([](auto& points, auto& weights, auto& shared) {
    const auto body = [&](const Tensor& t, const Tensor& p, const Tensor& total) {
      const Tensor next = If(t == 1, [&] { return shared[0]; }, [&] { return 2 - total + 0.5 * Sum(p * p); });
      return std::pair(Churn(p * shared, weights), next + Cast(t, kFloat64));
    };
    return For(0, kTrips, body, std::pair(points, shared[2])).second;
  }));
}

TEST(SplitRows, TakesTheDataOfEachTripByRows) {
  EXPECT_TRUE(IsSplit(Repeated([](auto& t, auto& p, auto&, auto&) {
    return p + ExpandDims(Sin(Reshape(Range(1.0 * kTrips * kRows), {kTrips, kRows}))[t], 1);
  })));
}

TEST(SplitRows, KeepsTheBoundOfALoop) {
  EXPECT_TRUE(IsSplit(Repeated(StepsThatKeepRowsApart()[0], {.maximum_iterations = 3})));
}

TEST(SplitRows, LeavesATableOfWhichTheLoopReadsLittle) {
  EXPECT_FALSE(IsSplit(Repeated([](auto& t, auto& p, auto&, auto&) {
    return p + ExpandDims(Sin(Reshape(Range(365.0 * kRows), {365, kRows}))[t], 1);
  })));
}

TEST(SplitRows, LeavesALoopThatEveryRowWouldRepeat) {
  EXPECT_FALSE(IsSplit(Repeated([](auto& t, auto& p, auto&, auto&) {
    const auto scramble = [](const Tensor& /*i*/, const Tensor& n) { return (n * 75 + 74) % 65537; };
    return p + Cast(For(0, 300, scramble, t), kFloat64);
  })));
}

TEST(SplitRows, LeavesAFloat32TotalThatIsBalancedOnEachTrip) {
  Tensors inputs = Inputs();
  for (Tensor& input : inputs) input = Cast(input, kFloat32);
  const Loss loss = [](auto& points, auto& weights, auto& shared) {
    const auto body = [&](const Tensor& /*t*/, const Tensor& p, const Tensor& total) {
      return std::pair(Churn(p, weights), total + (Sum(p * p) - shared[0]));
    };
    return For(0, kTrips, body, std::pair(points, shared[1])).second;
  };
  EXPECT_FALSE(IsSplit(loss, inputs));
}

TEST(SplitRows, ReachesAGradientInsideOtherLoops) {
  const Loss loss = Repeated(StepsThatKeepRowsApart()[0]);
  const Program descend = [&](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& w) { return w - Gradient(loss(x[0], x[1], w), w); };
    return Tensors{For(0, 2, [&](const Tensor& /*epoch*/, const Tensor& w) { return For(0, 3, step, w); }, x[2])};
  };
  EXPECT_TRUE(IsSplit(descend, Inputs(), /*results=*/1));
}

// The first step's plain products give a NaN, which the second would take into its loop.
TEST(SplitRows, StartsAgainIfAStepOfAnOptimiserNeedsCare) {
  const Loss loss =
      Repeated([](auto&, auto& p, auto&, auto& shared) { return Where(shared > 0, Sqrt(shared) * p, p); });
  const Program descend = [&](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& w) { return w - Gradient(loss(x[0], x[1], w), w); };
    return Tensors{Cast(IsFinite(For(0, 2, step, x[2])), kFloat64)};
  };
  EXPECT_EQ(ElementsOf(Jit(descend)(Inputs())[0]), std::vector<double>({1, 1, 1}));
}

// Terms of both signs would make NaN of it, if each were scaled by itself.
TEST(SplitRows, KeepsAnInfiniteTotal) {
  const Loss loss = [](auto& points, auto& weights, auto& shared) {
    const auto body = [&](const Tensor& /*t*/, const Tensor& p, const Tensor& total) {
      return std::pair(Churn(p, weights), total + StopGradient(Sum(p + 0.5) / (shared[0] - 0.3)));
    };
    const auto [last, total] = For(0, kTrips, body, std::pair(points, Constant(0.0)));
    return Sum(last * shared) + total;
  };
  EXPECT_TRUE(IsSplit(loss));
  EXPECT_TRUE(std::isinf(ElementsOf(Jit(WithGradients(loss))(Inputs())[3])[0]));
}

TEST(SplitRows, ServesAnyNumberOfRows) {
  const Program program = WithGradients(Repeated(StepsThatKeepRowsApart()[0]));
  const auto native = Jit(program, {.engine = Engine::kNative});
  const auto interpreted = Jit(program, {.engine = Engine::kInterpreter});
  for (const int rows : {1500, 1601, 2000, 3, 1, 1025}) {
    const Tensors actual = native(Inputs(rows));
    const Tensors expected = interpreted(Inputs(rows));
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(Succeeds(Compare(actual[i], expected[i]))) << rows;
  }
}

TEST(SplitRows, IsRightForRandomMixturesOfSteps) {
  std::mt19937 random(7);  // NOLINT(cert-msc51-cpp,cert-msc32-c)
  const auto pick = [&](const std::vector<Step>& steps) { return steps[random() % steps.size()]; };
  for (int round = 0; round < 8; ++round) {
    const Step first = pick(StepsThatKeepRowsApart());
    const bool mixes = round % 4 == 0;
    const Step second = pick(mixes ? StepsThatMixRows() : StepsThatKeepRowsApart());
    const Step both = [&](auto& t, auto& p, auto& w, auto& s) { return second(t, Tanh(first(t, p, w, s)), w, s); };
    EXPECT_EQ(IsSplit(Repeated(both)), !mixes) << round;
  }
}

}  // namespace
}  // namespace loopgrad::testing
