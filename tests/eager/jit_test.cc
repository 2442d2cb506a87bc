// Traced functions.

#include <thread>

#include "tests/eager/fixtures.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

class Traced : public NoGarbage {};

Tensor Root(const Tensor& a) {
  return While([&](const Tensor& x) { return Abs(x * x - a) > 1e-14; },
               [&](const Tensor& x) { return 0.5 * (x + a / x); }, a);
}

TEST_F(Traced, GivesTheSameGradientsWhenItComputesThemWithItsResult) {
  const auto root = Jit(Root);
  const auto scaled = [&](const Tensor& a) { return 3 * root(a); };
  for (const double a : {4.0, 9.0, 16.0}) {
    const auto [value, slope] = ValueAndGrad(scaled)(a);
    EXPECT_NEAR(value.Item<double>().value(), 3 * std::sqrt(a), 1e-12);
    EXPECT_NEAR(slope.Item<double>().value(), 1.5 / std::sqrt(a), 1e-12);
    EXPECT_NEAR(Grad(root)(a).Item<double>().value(), 0.5 / std::sqrt(a), 1e-12);
    EXPECT_NEAR(Grad(Grad(root))(a).Item<double>().value(), -0.25 / a / std::sqrt(a), 1e-12);
  }
}

TEST_F(Traced, NeverScalesAGradientThatItFoundForAnotherCotangent) {
  const auto clipped = [](const Tensor& x) {
    const auto rule = [](const Tensor& /*x*/, const Tensor& /*y*/, const Tensor& dy) { return Clip(dy, -1.0, 1.0); };
    return Square(CustomGradient([](const Tensor& u) { return u * 1.0; }, rule, x));
  };
  const auto compiled = Jit(clipped);
  for (const double weight : {1.0, 1.0, 0.01, 0.01, 0.01, 0.01, 1.0}) {
    const Tensor slope = Grad([&](const Tensor& x) { return weight * compiled(x); })(3.0);
    EXPECT_DOUBLE_EQ(slope.Item<double>().value(), std::min(6 * weight, 1.0));
  }
}

TEST_P(EveryMode, TracesAConvolutionWithItsVariables) {
  const auto body = [&] {
    const Variable kernel = NewVariable({2, 2, 1, 1}, {1, 1, 1, 1});
    const Variable bias = NewVariable({1}, {0});
    const auto layer = Jit([&](const Tensor& x) { return Conv2D(x, kernel.Read()) + bias.Read(); });
    GradientTape tape;
    const Tensor y = layer(Ones({1, 2, 2, 1}));
    EXPECT_EQ(y.shape(), Shape({1, 1, 1, 1}));
    EXPECT_EQ(tape.WatchedVariables().size(), 2);
    const Tensors gradients = tape.Gradients(y, {kernel, bias});
    return Tensors{y, gradients[0], gradients[1]};
  };
  Expect(body, {{4}, {1, 1, 1, 1}, {1}});
}

TEST_P(EveryMode, TracesADenseLayerWithItsVariables) {
  const auto body = [&] {
    const Variable kernel = NewVariable({2, 1}, {1, 1});
    const Variable bias = NewVariable({1}, {1});
    const auto layer = Jit([&](const Tensor& x) { return MatMul(x, kernel.Read()) + bias.Read(); });
    GradientTape tape;
    const Tensor y = layer(Ones({1, 2}));
    EXPECT_EQ(y.shape(), Shape({1, 1}));
    EXPECT_EQ(tape.WatchedVariables().size(), 2);
    const Tensors gradients = tape.Gradients(y, {kernel, bias});
    return Tensors{y, gradients[0], gradients[1]};
  };
  Expect(body, {{3}, {1, 1}, {1}});
}

TEST_P(EveryMode, ComposesWithGrad) {
  const auto body = [&] {
    const auto [root, slope] = Jit(ValueAndGrad(Root))(Input(9));
    return Tensors{root, slope, Grad(Jit(Root))(Input(9)), Grad(Jit(Grad(Root)))(Input(9))};
  };
  Expect(body, {{3}, {1.0 / 6}, {1.0 / 6}, {-1.0 / 108}});
}

TEST_P(EveryMode, PassesGradientsToWhatAFunctionCaptures) {
  const auto body = [&] {
    const Tensor w = Input(3);
    const Tensor unused = Input(5);
    const auto power = Jit([&](const Tensor& x, const Tensor&) {
      return For(0, 2, [&](const Tensor&, const Tensor& y) { return y * w; }, x);
    });
    GradientTape tape;
    tape.Watch(w);
    tape.Watch(unused);
    return tape.Gradients(power(w, unused), {w, unused});
  };
  Expect(body, {{27}, kNone});
}

TEST_P(EveryMode, DifferentiatesWhatAFunctionReadAndWritesOnce) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const auto step = Jit([&] {
      const Tensor before = v.Read();
      v.AssignAdd(1);
      return before * before * v.Read();
    });
    GradientTape outer;
    GradientTape inner;
    const Tensor y = step();
    v.AssignAdd(10);
    const Tensor slope = inner.Gradient(y, v);
    return Tensors{y, slope, outer.Gradient(slope, v), v.Read()};
  };
  Expect(body, {{12}, {16}, {14}, {13}});
}

TEST_F(Traced, TracesOncePerSignature) {
  int traces = 0;
  const auto f = Jit([&](const Tensor& x) {
    ++traces;
    EXPECT_FALSE(IsEager());
    return x + x;
  });
  const auto copy = f;  // NOLINT(performance-unnecessary-copy-initialization)
  EXPECT_TRUE(IsScalar(f(1.0), 2));
  EXPECT_TRUE(IsScalar(copy(2.0), 4));
  EXPECT_TRUE(IsScalar(Grad(f)(2.0), 2));
  EXPECT_EQ(traces, 1);
  EXPECT_TRUE(IsScalar(f(3), 6));
  EXPECT_TRUE(IsScalar(f(4), 8));
  EXPECT_TRUE(Is(f(Vector({1, 2})), {2, 4}));
  EXPECT_EQ(traces, 3);
}

TEST_F(Traced, IsOneEntryOnATape) {
  const Tensor a = Constant(9.0);
  GradientTape tape;
  tape.Watch(a);
  const Tensor root = Jit(Root)(a);
  EXPECT_EQ(notes(), 1);
  EXPECT_TRUE(IsScalar(tape.Gradient(root, a), 1.0 / 6));
}

TEST_F(Traced, TakesAndReturnsNests) {
  const auto f = Jit([](const Tensors& as, const std::tuple<Tensor, Tensors>& rest) {
    return std::pair(std::get<1>(rest), std::tuple(as.back() * std::get<0>(rest), std::ssize(as)));
  });
  const Tensor two = Constant(2.0);
  const auto [first, numbers] = f(Tensors{two}, std::tuple(5.0, Tensors{two, two}));
  EXPECT_EQ(first.size(), 2);
  EXPECT_TRUE(IsScalar(std::get<0>(numbers), 10));
  EXPECT_TRUE(IsScalar(std::get<1>(f(Tensors{two, two}, std::tuple(5.0, Tensors{two})).second), 2));
}

TEST_F(Traced, DifferentiatesResultsWhoseShapesVary) {
  const auto head = Jit([](const Tensor& x, const Tensor& n) { return Square(x[Slice(0, n)]); });
  EXPECT_TRUE(Is(Grad(head)(Vector({1, 2, 3}), 2), {2, 4, 0}));
  EXPECT_TRUE(Is(Grad(head)(Vector({1, 2, 3}), 1), {2, 0, 0}));
}

TEST_F(Traced, DifferentiatesByItsCapturesInside) {
  const Variable v("v", 3.0);
  const Tensor w = Constant(5.0);
  const auto f = Jit([&] {
    const Tensor y = v.Read() * v.Read() * Constant(w);
    return std::tuple(Gradient(y, v.handle()), Jvp({y}, {w}, {w})[0], Hessian(y, v.handle()));
  });
  const auto [by_v, along_w, curvature] = f();
  EXPECT_TRUE(IsScalar(by_v, 30));
  EXPECT_TRUE(IsScalar(along_w, 45));
  EXPECT_TRUE(IsScalar(curvature, 10));
  v.Assign(1);
  EXPECT_TRUE(IsScalar(std::get<0>(f()), 10));
}

TEST_F(Traced, IsACallInAGraph) {
  Graph graph;
  Tensor root;
  {
    const GraphScope scope(graph);
    root = Jit(Root)(Placeholder("a", kFloat64, {}));
  }
  EXPECT_EQ(root.name(), "jit");
  EXPECT_TRUE(IsScalar(Fetch(graph, root, {{"a", 9}}), 3));
}

TEST_F(Traced, ExportsAsAGraphDef) {
  const Variable scale("scale", 2.0);
  const Tensor shift = Constant(1.0);
  const auto f = Jit(ValueAndGrad([&](const Tensor& a) { return scale.Read() * Root(a) + shift; }));
  scale.Assign(8);
  const absl::StatusOr<Graph> graph = f.ToGraph(0.0);
  ASSERT_TRUE(graph.ok()) << graph.status();
  const absl::StatusOr<Graph> loaded = Reloaded(*graph);
  ASSERT_TRUE(loaded.ok()) << loaded.status();
  const auto results = RunOnEveryEngine(*loaded, {{"input_0", 4}}, {"output_0", "output_1"}, {"scale/init"});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_TRUE(IsScalar((*results)[0], 17));
  EXPECT_TRUE(IsScalar((*results)[1], 2));
}

TEST_F(Traced, CarriesErrorsInEveryResult) {
  const auto f = Jit([](const Tensor& x, const Tensor& i) { return std::tuple(x[i], Tensors{x, x + Vector({1, 2})}); });
  const auto [misfit, misfits] = f(Vector({1, 2, 3}), 0);
  EXPECT_TRUE(Fails(misfit, "jit_test.cc"));
  EXPECT_TRUE(Fails(misfits.at(1), "AddV2"));
  EXPECT_TRUE(Fails(std::get<1>(f(Vector({1, 2}), 7)).at(1), "7"));
  EXPECT_TRUE(Fails(std::get<0>(f(Tensor(), 0)), "undefined"));
  EXPECT_TRUE(IsScalar(std::get<0>(f(Vector({1, 2}), 1)), 2));
  EXPECT_TRUE(Fails(Jit([] { return Variable("v", 1.0).Read(); })(), "outside any body"));
  EXPECT_TRUE(Fails(Grad(Root)(4), "float tensors"));
  const auto limited = Jit(Root, {.timeout = absl::Milliseconds(1)});
  ASSERT_TRUE(limited.Compile(-2.0).ok());
  EXPECT_TRUE(Fails(limited(-2.0), "timeout"));
}

TEST_F(Traced, IsCalledAndDifferentiatedOnManyThreadsAtOnce) {
  const Variable scale("scale", 2.0);
  const auto f = Jit([&](const Tensor& a) { return scale.Read() * Root(a); });
  std::vector<std::jthread> threads;
  for (int n = 2; n <= 5; ++n) {
    threads.emplace_back([&, n] {
      for (int i = 0; i < 50; ++i) EXPECT_TRUE(IsScalar(Grad(f)(1.0 * n * n), 1.0 / n));
    });
  }
}

}  // namespace
}  // namespace loopgrad::testing
