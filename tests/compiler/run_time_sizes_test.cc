// One piece of code for many sizes.

#include <gtest/gtest.h>

#include "tests/compiler/compiling.h"
#include "tests/support/any_sizes.h"
#include "tests/support/comparisons.h"
#include "tests/support/cpus.h"

namespace loopgrad::testing {
namespace {

using MakeInputs = std::function<Tensors(int64_t n)>;

// A session that has seen two sizes must have general code for all `sizes`, which agrees with the interpreter.
void ExpectGeneral(const Program& program, const MakeInputs& inputs_for,
                   const std::vector<int64_t>& sizes = {21, 31, 32, 33, 63, 64, 129, 300, 20}) {
  size_t count = 0;
  const auto counted = [&](const Tensors& x) {
    Tensors results = program(x);
    count = results.size();
    return results;
  };
  const Graph graph = TraceProgram(counted, inputs_for(19), Declared::kRanks);
  const Names fetches = Numbered("y", count);
  Session interpreter(graph, {.engine = Engine::kInterpreter});
  for (const std::string& name : RunnableCpus()) {
    const ForCpu cpu(name);
    Session native(graph, {.engine = Engine::kNative});
    ASSERT_FALSE(native.Prepare(NumberedFeeds("x", inputs_for(19)), fetches).value().is_general);
    for (const int64_t n : sizes) {
      SCOPED_TRACE(internal::Text("size ", n, " on '", name, "'"));
      const Feeds feeds = NumberedFeeds("x", inputs_for(n));
      const RunPlan plan = native.Prepare(feeds, fetches).value();
      ASSERT_TRUE(plan.is_general);
      EXPECT_TRUE(plan.fallbacks.empty()) << plan.fallbacks[0].op;
      const Tensors expected = interpreter.Run(feeds, fetches).value();
      const Tensors actual = native.Run(feeds, fetches).value();
      for (size_t i = 0; i < count; ++i) {
        const double tolerance = expected[i].dtype() == kFloat32 ? 1e-3 : 1e-9;
        ASSERT_TRUE(Succeeds(Compare(actual[i], expected[i], Tolerance{tolerance, tolerance}))) << "result " << i;
      }
    }
  }
}

TEST(RunTimeSizes, ServeARecurrenceOverASeries) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& row, const Tensor& h) {
      const Tensor next = EnsureShape(Tanh(MatMul(x[1], h) + row), {12});
      return std::pair(next, Sum(next));
    };
    const auto [last, outputs] = Scan(step, x[0], Zeros({12}));
    return Tensors{last, Mean(Square(outputs - x[2]))};
  };
  ExpectGeneral(WithGradients(program),
                [](int64_t n) { return Tensors{Noise({n, 12}), 0.3 * Noise({12, 12}), Noise({n})}; },
                {1, 2, 7, 64, 333, 1500, 5});
}

TEST(RunTimeSizes, ServeAStencil) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor& /*i*/, const Tensor& u) {
      const Tensor inner = u(Slice(1, -1)) + 0.1 * Sin(u(Slice(2, kOpen)) - u(Slice(kOpen, -2)));
      return Concatenate({u(Slice(0, 1)), inner, u(Slice(-1, kOpen))});
    };
    return Tensors{For(0, 5, step, x[0])};
  };
  ExpectGeneral(WithGradients(program), [](int64_t n) { return Tensors{Noise({n})}; });
  ExpectGeneral(WithGradients(program), [](int64_t n) { return Tensors{Noise({n, n + 2})}; }, {17, 32, 45});
}

TEST(RunTimeSizes, ServeMirroredMargins) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor& /*i*/, const Tensor& u) {
      return Sin(PadReflect(u, {{1, 2}})(Slice(3, kOpen)) + Roll(u, 2));
    };
    return Tensors{For(0, 3, step, x[0])};
  };
  ExpectGeneral(WithGradients(program), [](int64_t n) { return Tensors{Noise({n})}; });
}

TEST(RunTimeSizes, LeaveTheLengthOfManyShortRowsANumber) {
  const Graph graph =
      TraceProgram([](const Tensors& x) { return Tensors{Sum(x[0])}; }, {Ones({2, 2})}, Declared::kRanks);
  Session session(graph, {.engine = Engine::kNative});
  for (const auto& [rows, length, is_general] :
       {std::tuple(100, 2, false), {100, 3, false}, {100, 50, true}, {70, 3, true}, {5, 4, true}}) {
    const Feeds feeds = {{"x0", Ones({rows, length})}};
    EXPECT_EQ(session.Run(feeds, {"y0"}).value()[0].Item<double>().value(), rows * length);
    EXPECT_EQ(session.Prepare(feeds, {"y0"}).value().is_general, is_general) << rows << " by " << length;
  }
}

TEST(RunTimeSizes, GiveWayToCodeForASizeThatStays) {
  const Graph graph = TraceProgram([](const Tensors& x) { return Tensors{Sum(x[0])}; }, {Ones({2})}, Declared::kRanks);
  Session session(graph, {.engine = Engine::kNative});
  const auto is_general_after = [&](int runs, int period) {
    for (int run = 0; run < runs; ++run) {
      const int size = 50 + run % period;
      EXPECT_EQ(session.Run({{"x0", Ones({size})}}, {"y0"}).value()[0].Item<double>().value(), size);
    }
    return session.Prepare({{"x0", Ones({50})}}, {"y0"}).value().is_general;
  };
  ASSERT_TRUE(session.Run({{"x0", Ones({20})}}, {"y0"}).ok());
  EXPECT_TRUE(is_general_after(22'000, 2));
  EXPECT_FALSE(is_general_after(11'000, 1));
}

TEST(RunTimeSizes, ServeProductsAlongEveryAxis) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& h) {
      const Tensor scores = Softmax(MatMul(h, Transpose(x[0])));
      return Tanh(MatMul(MatMul(scores, x[0]), x[1]));
    };
    return Tensors{For(0, 2, step, x[0]), MatMul(x[0], x[1][0])};
  };
  ExpectGeneral(WithGradients(program), [](int64_t n) { return Tensors{Noise({n, 9}), Noise({9, 9})}; });
}

TEST(RunTimeSizes, ServeIndependentProblemsAndTheirData) {
  const Program program = [](const Tensors& x) {
    const auto solve = [&](const Tensor& a) {
      const auto step = [&](const Tensor& i, const Tensor& h) { return Sin(h * a + x[1][i]); };
      return For(0, Size(x[1]), step, a) + Sum(x[1] * a);
    };
    return Tensors{Map(solve, x[0])};
  };
  ExpectGeneral(WithGradients(program), [](int64_t n) { return Tensors{Noise({n}), Noise({n * 2 % 37 + 17})}; });
}

TEST(RunTimeSizes, KeepLongFloat32SumsAccurate) {
  const Program program = [](const Tensors& x) {
    return Tensors{Sum(x[0]), Sum(x[0], 0), MatMul(Transpose(x[0]), x[0])};
  };
  ExpectGeneral(program, [](int64_t n) { return Tensors{Full({n, 3}, 0.1F)}; }, {2'000'003});
}

TEST(RunTimeSizes, AreLeftForSizesThatTheCodeCannotTake) {
  const Program program = [](const Tensors& x) {
    return Tensors{Sum(x[0](Slice(3, kOpen))), x[0](Slice(kOpen, kOpen, 2))};
  };
  const Graph graph = TraceProgram(program, {Noise({5})}, Declared::kRanks);
  Session session(graph, {.engine = Engine::kNative});
  for (const Names& fetches : {Names{"y0"}, Names{"y0", "y1"}}) {
    for (const int64_t n : {9, 30, 3, 0, 1, 4, 31}) {
      const Feeds feeds = {{"x0", Ones({n})}};
      EXPECT_EQ(session.Run(feeds, fetches).value()[0].Item<double>().value(), std::max<int64_t>(n - 3, 0));
      EXPECT_EQ(session.Prepare(feeds, fetches).value().is_general, fetches.size() == 1 && n > 3 && n != 9);
    }
  }
}

TEST(RunTimeSizes, StillRefuseShapesThatDoNotFit) {
  const Graph graph = TraceProgram([](const Tensors& x) { return Tensors{x[0] + x[1] + x[0][40]}; },
                                   {Noise({5}), Noise({5})}, Declared::kRanks);
  Session session(graph, {.engine = Engine::kNative});
  const auto run = [&](int64_t n, int64_t m) { return session.Run({{"x0", Ones({n})}, {"x1", Ones({m})}}, {"y0"}); };
  for (const int64_t n : {50, 60, 70}) EXPECT_TRUE(Succeeds(Compare(run(n, n).value()[0], Full({n}, 3.0))));
  EXPECT_TRUE(Fails(run(30, 30).status(), "out of range"));
  EXPECT_TRUE(Fails(run(80, 81).status(), "do not broadcast"));
  EXPECT_TRUE(Succeeds(Compare(run(80, 1).value()[0], Full({80}, 3.0))));
}

TEST(RunTimeSizes, ServeAJitFunctionAndItsDerivatives) {
  const auto decay = [](const Tensor& xs, const Tensor& rate) {
    return For(0, Size(xs), [&](const Tensor& i, const Tensor& h) { return Sin(rate * h + xs[i]); }, 0.0);
  };
  const auto compiled = Jit(decay);
  for (const int64_t n : {5, 9, 30, 1, 0, 9, 77}) {
    const Tensor xs = Noise({n});
    const Tensor rate = Constant(0.7);
    EXPECT_TRUE(Succeeds(Compare(compiled(xs, rate), decay(xs, rate)))) << n;
    EXPECT_TRUE(Succeeds(Compare(Grad(compiled)(xs, rate), Grad(decay)(xs, rate)))) << n;
  }
  EXPECT_EQ(compiled.Compile(Noise({9}), 0.7).status(), absl::OkStatus());
}

TEST(RunTimeSizes, DoNotHideWhatAJitFunctionKnewWhenItWasTraced) {
  int64_t length = 0;
  const auto by_capture = Jit([&](const Tensor& x) { return Sum(x) / static_cast<double>(length); });
  const auto by_shape = Jit([](const Tensor& x) { return Sum(x) / static_cast<double>(x.shape().dims()[0]); });
  for (length = 3; length < 8; ++length) {
    EXPECT_EQ(by_capture(Ones({length})).Item<double>().value(), 1);
    EXPECT_EQ(by_shape(Ones({length})).Item<double>().value(), 1);
  }
}

}  // namespace
}  // namespace loopgrad::testing
