// Variables and streams of random numbers in loops of machine code.

#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "loopgrad/ops/table.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

using internal::ApplyOp;
using internal::Op;

// The result "y" of two runs, after the variable "v" has been initialised.
void ExpectCompiledLikeInterpreted(const Graph& graph, const Names& setup = {"v/init"}) {
  Session native(graph, {.engine = Engine::kNative});
  Session interpreter(graph, {.engine = Engine::kInterpreter});
  const RunPlan plan = native.Prepare({}, {"y"}).value();
  for (const RunPlan::Fallback& fallback : plan.fallbacks) EXPECT_FALSE(fallback.in_loop) << fallback.op;
  for (Session* session : {&native, &interpreter}) ASSERT_TRUE(Succeeds(session->Run({}, {}, setup).status()));
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(Succeeds(Compare(native.Run({}, {"y"}).value()[0], interpreter.Run({}, {"y"}).value()[0])));
  }
}

TEST(Variables, AreReadAndWrittenInOrder) {
  for (const int64_t size : {1, 5, 300}) {
    Graph graph;
    const GraphScope scope(graph);
    const Variable v("v", Noise({size}));
    const auto step = [&](const Tensor& i, const Tensor& h) {
      Tensor before = v.Read();
      v.AssignAdd(Sin(h));
      const auto turn = [&] {
        v.Assign(Flip(v.Read()));
        return before;
      };
      const Tensor chosen = If(i % 3 == 0, turn, [&] { return v.Read(); });
      v.AssignSub(0.5 * before);
      return chosen * before + v.Read();
    };
    const Tensor last = For(0, 7, step, Ones({size}));
    Output("y", last + v.Read());
    ExpectCompiledLikeInterpreted(graph);
  }
}

TEST(Variables, TakeScattersInPlace) {
  for (const std::string how : {"Update", "Add", "Sub", "Min", "Max"}) {
    Graph graph;
    const GraphScope scope(graph);
    const Variable v("v", Noise({50, 3}));
    const auto step = [&](const Tensor& i, const Tensor& h) {
      const Tensor rows = Stack({i, 49 - i});
      ApplyOp("ResourceScatter" + how, {v.handle(), rows, Take(v.Read(), Flip(rows)) * h});
      ApplyOp("ResourceScatter" + how, {v.handle(), i + 9, h});
      ApplyOp("ResourceScatterNd" + how, {v.handle(), Stack({i, i % 3}), h});
      return Cos(h + Sum(v.Read()[i]));
    };
    const Tensor last = For(0, 9, step, 0.5);
    Output("y", last + v.Read());
    ExpectCompiledLikeInterpreted(graph);
  }
}

TEST(Variables, TakeManyScatteredTermsInFewPlaces) {
  Graph graph;
  const GraphScope scope(graph);
  const Variable v("v", Noise({4}));
  const auto step = [&](const Tensor& /*i*/, const Tensor& h) {
    ApplyOp("ResourceScatterAdd", {v.handle(), Range(70) % 4, h});
    return Sin(h + v.Read()[0] / 100);
  };
  const Tensor last = For(0, 3, step, Noise({70}));
  Output("y", Sum(last) + v.Read());
  ExpectCompiledLikeInterpreted(graph);
}

TEST(Variables, KeepWhatALoopWroteBeforeItFailed) {
  Graph graph;
  const GraphScope scope(graph);
  const Variable v("v", Zeros({100}));
  const auto step = [&](const Tensor& i, const Tensor& h) {
    v.AssignAdd(Ones({100}));
    Assert(i < 3, "enough");
    v.AssignAdd(10 * Ones({100}));
    return h + 1;
  };
  Output("now", v.Read());
  Output("y", For(0, 9, step, 0.0));
  Session session(graph, {.engine = Engine::kNative});
  EXPECT_TRUE(Fails(session.Run({}, {"y"}).status(), "has no value"));
  ASSERT_TRUE(Succeeds(session.Run({}, {}, {"v/init"}).status()));
  EXPECT_TRUE(Fails(session.Run({}, {"y"}).status(), "enough"));
  EXPECT_EQ(ElementsOf(session.Run({}, {"now"}).value()[0]), std::vector<double>(100, 34));
}

TEST(Variables, LoseNoAdditionOfAnotherThread) {
  const Variable total("total", Constant<double>({0, -HUGE_VAL}, {2}));
  const Tensor term = Constant<double>({1, 0}, {2});
  const auto count = Jit([&](const Tensor& trips) {
    return For(0, trips, [&](const Tensor& /*i*/, const Tensor& h) { return total.AssignAdd(term), Sin(h); }, 1.0);
  });
  const auto work = [&] {
    for (int call = 0; call < 50; ++call) EXPECT_TRUE(count(2000).ok());
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(ElementsOf(total.Read()), (std::vector<double>{200'000, -HUGE_VAL}));
}

TEST(RandomStreams, GoOnFromTripToTripAndFromRunToRun) {
  Graph graph;
  const GraphScope scope(graph);
  const internal::Attrs seeds = {{"seed", int64_t{-7}}, {"seed2", int64_t{1} << 40}};
  const auto step = [&](const Tensor& /*i*/, const Tensor& h) {
    internal::Attrs floats = seeds;
    floats.Set("dtype", kFloat64);
    const Tensor shape = Constant<int32_t>({70}, {1});
    return Sin(h) + Op("RandomUniform", {shape}, floats) * Op("RandomStandardNormal", {shape}, floats) +
           Cast(Op("RandomUniformInt", {shape, -3, 9}, seeds), kFloat64) + Op("TruncatedNormal", {shape}, floats);
  };
  Output("y", For(0, 4, step, Zeros({70})));
  ExpectCompiledLikeInterpreted(graph, {});
}

TEST(RandomStreams, NeverRepeatWithoutSeeds) {
  const auto draw = Jit([](const Tensor& trips) {
    const auto step = [](const Tensor& /*i*/, const Tensor& sum) {
      return sum + Op("RandomUniform", {Constant<int32_t>({1}, {1})}, {{"dtype", kFloat64}})[0];
    };
    return For(0, trips, step, 0.0);
  });
  const double sum = draw(10'000).Item<double>().value();
  EXPECT_NEAR(sum, 5000, 250);  // Eight standard deviations.
  EXPECT_NE(sum, draw(10'000).Item<double>().value());
}

}  // namespace
}  // namespace loopgrad::testing
