// Vmap, and the derivatives that take a function.

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "loopgrad/loopgrad.h"
#include "tests/lanes/problems.h"
#include "tests/ops/eager_checks.h"

namespace loopgrad::testing {
namespace {

::testing::AssertionResult AreClose(const Tensor& actual, const Tensor& expected) {
  return Succeeds(Compare(actual, expected, Tolerance{1e-7, 1e-9}));
}

Tensor Inner(const Tensor& a, const Tensor& b) { return Sum(a * b); }

TEST(Vmap, MapsOverAnyAxisAndSharesArguments) {
  const Tensor m = Between(-1, 1, {4, 6});
  const Tensor v = Between(-1, 1, {4});
  EXPECT_TRUE(AreClose(EveryWay([](const Tensors& x) { return Vmap(Inner)(x[0], x[0]); }, {m}), Sum(m * m, 1)));
  EXPECT_TRUE(AreClose(EveryWay([](const Tensors& x) { return Vmap(Inner, {-1, kShared})(x[0], x[1]); }, {m, v}),
                       MatMul(v, m)));
  const auto twice = [](const Tensor& row) { return 2 * row; };
  EXPECT_TRUE(AreClose(EveryWay([&](const Tensors& x) { return Vmap(twice, 0, 1)(x[0]); }, {m}), 2 * Transpose(m)));
}

TEST(Vmap, NestsAndTakesNests) {
  const Tensor a = Between(-1, 1, {5, 3});
  const Tensor b = Between(-1, 2, {7, 3});
  const auto pairs = [](const Tensors& x) { return Vmap(Vmap(Inner, {kShared, 0}), {0, kShared})(x[0], x[1]); };
  EXPECT_TRUE(AreClose(EveryWay(pairs, {a, b}), MatMul(a, b, {.transpose_b = true})));
  const auto both = [](const std::tuple<Tensor, Tensor>& pair, const Tensor& scale) {
    return std::tuple(std::get<0>(pair) * scale, Tensors{Sum(std::get<1>(pair))});
  };
  const auto [scaled, sums] = Vmap(both, {0, kShared})(std::tuple(a, 2 * a), 3.0);
  EXPECT_TRUE(AreClose(scaled, 3 * a));
  EXPECT_TRUE(AreClose(sums.at(0), Sum(2 * a, 1)));
}

TEST(Vmap, ComposesInAnyOrder) {
  const Tensor a = Between(1, 9, {21});
  const Tensor slopes = 0.5 / Sqrt(a);
  const auto close = [&](const Tensor& actual) { return Succeeds(Compare(actual, slopes, Tolerance{1e-6, 0})); };
  EXPECT_TRUE(close(Vmap(Grad(SquareRoot))(a)));
  EXPECT_TRUE(close(Grad(Vmap(SquareRoot))(a)));
  EXPECT_TRUE(close(Jit(Vmap(Grad(SquareRoot)))(a)));
  EXPECT_TRUE(close(Vmap(Jit(Grad(SquareRoot)))(a)));
  EXPECT_TRUE(close(Grad(Jit(Vmap(SquareRoot)))(a)));
  EXPECT_TRUE(close(std::get<1>(Jvp(Vmap(SquareRoot))(a, 0 * a + 1))));
  EXPECT_TRUE(close(std::get<1>(Jit(Vmap(Jvp(SquareRoot), {0, kShared}))(a, 1.0))));
}

TEST(Vmap, HasNoRowsForNoProblems) {
  EXPECT_EQ(Vmap([](const Tensor& row) { return Sin(row); })(Zeros({0, 3})).shape(), Shape({0, 3}));
}

TEST(Vmap, SaysWhatDoesNotFit) {
  const Tensor m = Between(-1, 1, {4, 6});
  EXPECT_TRUE(Fails(Vmap(Inner, {0, 1})(m, m), "equally many rows"));
  EXPECT_TRUE(Fails(Vmap(Inner, 2)(m, m), "f64[4,6] has no axis 2"));
  EXPECT_TRUE(Fails(Vmap(Inner, {0, 0, 0})(m, m), "has 3 axes, but is given 2 arguments"));
  EXPECT_TRUE(Fails(Vmap(Inner, {kShared, kShared})(m, m), "vmap_test.cc"));
}

// For one row, or for many along the first axis.
Tensor Cell(const Tensor& h, const Tensor& x, const Tensor& w) {
  const Tensor gates = MatMul(Concatenate({h, x}, -1), w);
  const auto part = [&](int first) {
    return gates.shape().rank() == 1 ? gates(Slice(first, first + 8)) : gates(kAll, Slice(first, first + 8));
  };
  return Sigmoid(part(0)) * h + Tanh(part(8)) * Softmax(h);
}

void ExpectOneProductForAll(const std::function<Tensor(const Tensors&)>& mapped, int64_t count, size_t loops) {
  const auto by_hand = [](const Tensors& x) {
    return Sin(For(0, 5, [&](const Tensor& t, const Tensor& h) { return Cell(h, x[1](kAll, t), x[2]); }, x[0]));
  };
  const Tensors inputs = {Between(-1, 1, {count, 8}), Between(-1, 1, {count, 5, 3}), Between(-1, 1, {11, 16})};
  const Tensors expected = Problems(WithGradients(by_hand), inputs).Run({.engine = Engine::kInterpreter}).value();
  const Problems problems(WithGradients([&](const Tensors& x) { return Sin(mapped(x)); }), inputs);
  for (const Engine engine : kEngines) {
    const absl::StatusOr<Tensors> actual = problems.Run({.engine = engine});
    ASSERT_TRUE(Succeeds(actual.status()));
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(AreClose((*actual)[i], expected[i])) << i;
  }
  EXPECT_EQ(problems.Loops().size(), loops);
}

Tensor Sequence(const Tensor& first, const Tensor& xs, const Tensor& w) {
  return For(0, 5, [&](const Tensor& t, const Tensor& h) { return Cell(h, xs[t], w); }, first);
}

TEST(SharedProducts, OfACellInALoopBecomeOne) {
  const auto mapped = [](const Tensors& x) {
    return For(
        0, 5, [&](const Tensor& t, const Tensor& h) { return Vmap(Cell, {0, 0, kShared})(h, x[1](kAll, t), x[2]); },
        x[0]);
  };
  ExpectOneProductForAll(mapped, 13, 2);
}

TEST(SharedProducts, OfALoopOverCellsBecomeOne) {
  ExpectOneProductForAll([](const Tensors& x) { return Vmap(Sequence, {0, 0, kShared})(x[0], x[1], x[2]); }, 13, 2);
  const auto mapped = [](const Tensors& x) {
    return Map([&](Tensor h, Tensor xs) { return Sequence(h, xs, x[2]); }, std::tuple(x[0], x[1]));
  };
  ExpectOneProductForAll(mapped, 13, 2);
}

TEST(SharedProducts, OfManyProblemsGoBlockByBlock) {
  ExpectOneProductForAll([](const Tensors& x) { return Vmap(Sequence, {0, 0, kShared})(x[0], x[1], x[2]); }, 1031, 5);
}

TEST(SharedProducts, OfAFedCountGoBlockByBlockAndRunNothingForNone) {
  const auto total = [](const Tensors& x) {
    const auto add = [&](const Tensor& i, const Tensor& sum) {
      const auto step = [&](const Tensor&, const Tensor& h) { return Tanh(MatMul(h, x[0])); };
      return sum + Sum(For(0, 9, step, Take(x[0], x[2]) * Sin(Cast(i, kFloat64))));
    };
    return For(0, x[1], add, 0.0);
  };
  const Tensor w = Between(-1, 1, {12, 12}) / 3;
  EXPECT_TRUE(IsScalar(Problems(WithGradients(total), {w, Constant(0), Constant(-1)}).Run().value()[0], 0));
  const Problems many(WithGradients(total), {w, Constant(20'000), Constant(3)});
  EXPECT_TRUE(Succeeds(many.Run({.memory_limit = 4 << 20}).status()));
  const Tensors few = {w, Constant(131), Constant(3)};
  EXPECT_TRUE(AreClose(Problems(WithGradients(total), few).Run().value()[1],
                       Grad([&](const Tensor& own) { return total({own, few[1], few[2]}); })(w)));
}

TEST(SharedProducts, TakeAnyCountThatIsASize) {
  const auto layer = [](const Tensor& row, const Tensor& w) { return Tanh(MatMul(row, w)); };
  const Tensor w = Between(-1, 1, {12, 7});
  Graph graph;
  {
    const GraphScope scope(graph);
    const Tensor weights = Constant(w);
    const Tensor rows = Placeholder("rows", kFloat64, {kUnknownDim, 12});
    Output("slope", Gradient(Sin(Map([&](const Tensor& row) { return layer(row, weights); }, rows)), weights));
  }
  for (const int64_t count : {0, 3, 1031}) {
    const Tensor rows = Between(-1, 1, {count, 12});
    const Tensor expected = Grad([&](const Tensor& own) { return Sin(layer(rows, own)); })(w);
    EXPECT_TRUE(AreClose(RunOnEveryEngine(graph, {{"rows", rows}}, {"slope"}).value()[0], expected)) << count;
  }
}

TEST(SharedProducts, NameTheFirstRowThatFails) {
  const auto looked_up = [](const Tensors& x) {
    return Tensors{Vmap([&](const Tensor& k) { return MatMul(Take(x[0], k), x[0]); })(x[1])};
  };
  const Tensor keys = Where(Range(40) == 17, 50, Where(Range(40) == 33, 60, 1));
  const absl::Status status = Problems(looked_up, {Between(-1, 1, {12, 12}), keys}).Run().status();
  EXPECT_TRUE(Fails(status, "iteration 17"));
  EXPECT_TRUE(Fails(status, "index 50"));
}

TEST(SharedProducts, GiveEachExampleItsGradient) {
  const auto loss = [](const Tensor& w, const Tensor& h, const Tensor& xs) { return Sum(Square(Sequence(h, xs, w))); };
  const Tensor w = Between(-1, 1, {11, 16});
  const Tensor h = Between(-1, 1, {6, 8});
  const Tensor xs = Between(-1, 1, {6, 5, 3});
  const Tensor each = Jit(Vmap(Grad(loss), {kShared, 0, 0}))(w, h, xs);
  for (int i = 0; i < 6; ++i) EXPECT_TRUE(AreClose(each[i], Grad(loss)(w, h[i], xs[i])));
}

// Each op is applied to a problem's own [2, 3] beside a shared product, and so must be batched.
TEST(SharedProducts, TakeTheOtherOpsAlong) {
  const Tensor table = Between(-1, 1, {9, 3});
  const std::vector<std::function<Tensor(const Tensor&)>> ops = {
      [](const Tensor& m) { return Transpose(m) + Max(m, 1); },
      [](const Tensor& m) { return Cumsum(Flip(m, -1), 0) * Cast(ArgMax(m, 0), kFloat64); },
      [](const Tensor& m) { return Stack({m, Relu(m), Ones({2, 3})}, 1)(1, Slice(1, 3)); },
      [](const Tensor& m) { return Pad(m, {{1, 0}, {0, 2}}) + Mean(m) + LogSumExp(m); },
      [](const Tensor& m) { return Tile(m, {2, 1})[ArgMax(m[0], 0)] + Take(m, {1, 1, 0})[2]; },
      [&](const Tensor& m) { return Take(table, ArgMax(m, 1)) * SetRow(m, 1, m[0] * 2); },
      [&](const Tensor& m) {
        return MatMul(table, m, {.transpose_b = true}) + Sum(MatMul(m, m, {.transpose_a = true}));
      },
      [](const Tensor& m) { return Solve(MatMul(m, m, {.transpose_b = true}) + Eye(2), StopGradient(m) + m); },
      [](const Tensor& m) {
        return If(m(0, 0) > 0, [&] { return Sin(m); }, [&] { return m * SquareRoot(2 + m(1, 1)); });
      },
      [](const Tensor& m) {
        return Scan([](Tensor row, Tensor s) { return std::pair(s * row, s + row); }, m, Ones({3})).second;
      },
      [](const Tensor& m) {
        return CustomGradient([](Tensor u) { return Floor(u); }, [](Tensor, Tensor, Tensor d) { return d; }, m);
      },
  };
  const Tensors inputs = {Between(-1, 1, {5, 12}), Between(-1, 1, {12, 6})};
  for (size_t k = 0; k < ops.size(); ++k) {
    const auto one = [&](const Tensor& row, const Tensor& w) {
      return Sin(ops[k](Reshape(Tanh(MatMul(row, w)), {2, 3})));
    };
    const auto mapped = [&](const Tensors& x) { return Vmap(one, {0, kShared})(x[0], x[1]); };
    const auto unrolled = [&](const Tensors& x) {
      Tensors rows;
      for (int i = 0; i < 5; ++i) rows.push_back(one(x[0][i], x[1]));
      return Stack(rows);
    };
    const Tensors expected = Problems(WithGradients(unrolled), inputs).Run({.engine = Engine::kInterpreter}).value();
    const Problems problems(WithGradients(mapped), inputs);
    const absl::StatusOr<Tensors> actual = problems.Run({.engine = Engine::kInterpreter});
    ASSERT_TRUE(Succeeds(actual.status())) << k;
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(AreClose((*actual)[i], expected[i])) << k;
    EXPECT_NE(ToString(problems.graph()).find("f64[5,6] = MatMul"), std::string::npos) << k;
  }
}

// Its Jacobian has the rows (1 / (2 sqrt(x0)), 0), (x1, x0) and (0, cos x1).
Tensor Tall(const Tensor& x) { return Stack({SquareRoot(x[0]), x[0] * x[1], Sin(x[1])}); }

TEST(Jacobians, AreTheSameInEitherModeAndEagerly) {
  const Tensor x = Constant<double>({4.0, 0.5}, {2});
  const Tensor expected = Constant({0.25, 0.0, 0.5, 4.0, 0.0, std::cos(0.5)}, {3, 2});
  for (const JacobianMode mode : {JacobianMode::kAuto, JacobianMode::kForward, JacobianMode::kReverse}) {
    EXPECT_TRUE(AreClose(EveryWay([&](const Tensors& in) { return Jacobian(Tall, {.jacobian = mode})(in[0]); }, {x}),
                         expected));
  }
}

TEST(Jacobians, PutTheirDirectionsOnLanes) {
  const auto trajectory = [](const Tensor& p) {
    const auto step = [&](const Tensor& t, const Tensor& v) {
      return std::pair(SquareRoot(v + Square(Sum(Sin(p * t)))), v);
    };
    return Scan(step, Cast(Range(20), kFloat64), 2.0).second;
  };
  for (const JacobianMode mode : {JacobianMode::kForward, JacobianMode::kReverse}) {
    const Problems problems([&](const Tensors& x) { return Tensors{Jacobian(trajectory, {.jacobian = mode})(x[0])}; },
                            {Between(0, 1, {7})});
    EXPECT_TRUE(problems.AgreeWithTheInterpreter({1e-7, 1e-9}));
    EXPECT_EQ(problems.Loops().back().node, "jacobian");
    EXPECT_GT(problems.Loops().back().lanes, 1) << problems.Loops().back().reason;
  }
}

TEST(Jacobians, GoBackwardWhereForwardModeRefuses) {
  const auto clipped = [](const Tensor& x) {
    return CustomGradient([](Tensor u) { return 3 * u; }, [](Tensor, Tensor, Tensor d) { return Clip(3 * d, -2, 2); },
                          Stack({x, x}));
  };
  EXPECT_TRUE(AreClose(EveryWay([&](const Tensors& x) { return Jacobian(clipped)(x[0]); }, {Constant(1.0)}),
                       Constant<double>({2.0, 2.0}, {2})));
  EXPECT_TRUE(Fails(Jit(Jacobian(clipped, {.jacobian = JacobianMode::kForward}))(1.0), "not linear"));
}

TEST(Hessians, OfAFunctionWorkEagerlyAndInGraphs) {
  const auto f = [](const Tensor& x, const Tensor& scale) { return scale * x[0] * x[0] * Sin(x[1]); };
  const double mixed = 12 * std::cos(0.5);
  const Tensor expected = Constant({6 * std::sin(0.5), mixed, mixed, -12 * std::sin(0.5)}, {2, 2});
  EXPECT_TRUE(
      AreClose(EveryWay([&](const Tensors& x) { return Hessian(f)(x[0], 3.0); }, {Constant<double>({2.0, 0.5}, {2})}),
               expected));
}

TEST(Jvps, OfAFunctionGiveItsValueToo) {
  const auto f = [](const std::tuple<Tensor, Tensor>& x) { return std::get<0>(x) * Exp(std::get<1>(x)); };
  const auto both = [&](const Tensors& x) {
    const auto [value, change] = Jvp(f)(std::tuple(x[0], x[1]), std::tuple(1.0, 2.0));
    return Stack({value, change});
  };
  EXPECT_TRUE(AreClose(EveryWay(both, {Constant(3.0), Constant(0.0)}), Constant<double>({3.0, 7.0}, {2})));
}

}  // namespace
}  // namespace loopgrad::testing
