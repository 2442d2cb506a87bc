// Tapes and accumulators inside one another, and derivatives that replace those of the steps.

#include <cmath>

#include "tests/eager/fixtures.h"

namespace loopgrad::testing {
namespace {

class Composition : public NoGarbage {};

using Function = std::function<Tensor(const Tensor&)>;

Tensor Cube(const Tensor& x) { return x * x * x; }

Function Reverse(const Function& f) { return Grad(f); }

Function Forward(const Function& f) {
  return [f](const Tensor& given) {
    const Tensor x = Identity(given);
    const ForwardAccumulator accumulator(x, OnesLike(x));
    return accumulator.Jvp(f(x), Unconnected::kZeros);
  };
}

// The first derivative in both modes, and then the second in all four orders.
Tensors Derivatives(const Function& f, const Tensor& x) {
  return {Reverse(f)(x),          Forward(f)(x),          Reverse(Reverse(f))(x),
          Reverse(Forward(f))(x), Forward(Reverse(f))(x), Forward(Forward(f))(x)};
}

std::vector<Numbers> AllOf(double first, double second) {
  return {{first}, {first}, {second}, {second}, {second}, {second}};
}

TEST_P(EveryMode, CutsAPathAtStopGradient) {
  Expect([&] { return Derivatives([](const Tensor& x) { return StopGradient(x) * x * x; }, Input(3)); }, AllOf(18, 6));
}

TEST_F(Composition, StopGradientCutsAVariablesHandleToo) {
  const Variable v("v", 2.0);
  GradientTape tape({.persistent = true});
  EXPECT_TRUE(WouldRecord({Identity(v.handle())}));
  EXPECT_FALSE(WouldRecord({Identity(StopGradient(v.handle()))}));
}

TEST_P(EveryMode, TakesACustomGradientThatUsesATape) {
  const auto f = [](const Tensor& x) {
    const auto rule = [](const Tensor& at, const Tensor&, const Tensor& dy) {
      GradientTape tape;
      tape.Watch(at);
      return dy * tape.Gradient(Cube(at), at);
    };
    return CustomGradient([](const Tensor& at) { return at * at; }, rule, x);
  };
  Expect([&] { return Derivatives(f, Input(3)); }, AllOf(27, 18));
}

TEST_P(EveryMode, TakesACustomGradientThatHasItsOwn) {
  const auto slope = [](const Tensor& x) {
    return CustomGradient(Cube, [](const Tensor&, const Tensor&, const Tensor& dy) { return 7 * dy; }, x);
  };
  const auto f = [&](const Tensor& x) {
    return CustomGradient(Cube, [&](const Tensor& at, const Tensor&, const Tensor& dy) { return dy * slope(at); }, x);
  };
  Expect([&] { return Derivatives(f, Input(2)); }, AllOf(8, 7));
}

TEST_F(Composition, RefusesADerivativeByWhatACustomGradientCaptures) {
  const auto f = [](const Tensor& w) {
    const auto rule = [](const Tensor&, const Tensor&, const Tensor& dy) { return dy; };
    return CustomGradient([&](const Tensor& x) { return x * w; }, rule, 2.0);
  };
  EXPECT_TRUE(Fails(Grad(f)(3.0), "make that an argument"));
}

// It starts at the root, so its steps say nothing of the derivative.
TEST_P(EveryMode, DifferentiatesAFixedPointImplicitly) {
  const auto root = [](const Tensor& a) {
    return FixedPoint([&](const Tensor& x) { return x - (x * x - a) / 8; }, 2.0, {.tolerance = 1e-15});
  };
  Expect([&] { return Derivatives(root, Input(4)); }, AllOf(0.25, -1.0 / 32));
}

TEST_P(EveryMode, NestsTapesToAnyDepth) {
  const auto body = [&] {
    const Tensor x = Input(3);
    const Tensor z = Input(5);
    GradientTape outer;
    GradientTape inner({.persistent = true});
    outer.Watch(z);
    inner.Watch(x);
    const Tensor first = inner.Gradient(Cube(x) * z, x);
    const Tensors by_outer = outer.Gradients(first, {x, z});
    return Tensors{first,       inner.Gradient(first, x), inner.Gradient(first, z), by_outer[0],
                   by_outer[1], Grad(Grad(Grad(Cube)))(x)};
  };
  Expect(body, {{135}, {90}, kNone, kNone, {27}, {6}});
}

TEST_P(EveryMode, MixesTheTwoModesInAnyOrder) {
  Expect([&] { return Derivatives(Cube, Input(3)); }, AllOf(27, 18));
}

// The rule of Exp reads its result, which nothing but the tape holds by then.
TEST_P(EveryMode, DifferentiatesTheResultsThatARuleReads) {
  const auto f = [](const Tensor& x) { return Exp(2 * x) + 1; };
  Expect([&] { return Derivatives(f, Input(1)); }, AllOf(2 * std::exp(2), 4 * std::exp(2)));
}

TEST_P(EveryMode, DoesNotTakeAWatchedExponentForAConstant) {
  const auto f = [](const Tensor& x) { return Pow(x, x); };
  const double log = std::log(2) + 1;
  Expect([&] { return Derivatives(f, Input(2)); }, AllOf(4 * log, 4 * log * log + 2));
}

TEST_P(EveryMode, KeepsTheTangentsOfNestedAccumulatorsApart) {
  const auto body = [&] {
    const Tensor x = Input(0.7);
    const Tensor one = Input(1);
    const ForwardAccumulator outer(x, one);
    const ForwardAccumulator inner(x, one);
    const Tensor m = Identity(x);
    const Tensor y = m * m * m;
    return Tensors{inner.Jvp(y), outer.Jvp(inner.Jvp(y))};
  };
  Expect(body, {{1.47}, {4.2}});
}

TEST_F(Composition, HidesTheOuterAccumulatorsWorkFromTheInner) {
  const Tensor x = Constant(3.0);
  const ForwardAccumulator outer(x, Constant(1.0));
  const ForwardAccumulator inner(x, Constant(1.0));
  EXPECT_FALSE(inner.Jvp(outer.Jvp(Cube(x))).defined());
}

TEST_F(Composition, LetsATapeInsideAnAccumulatorSeeItsWork) {
  const Tensor x = Constant(3.0);
  const ForwardAccumulator accumulator(x, Constant(1.0));
  GradientTape tape;
  tape.Watch(x);
  EXPECT_TRUE(IsScalar(tape.Gradient(accumulator.Jvp(Cube(x)), x), 18));
}

TEST_P(EveryMode, GivesTheTangentsOfPrimalsAndOfNothingElse) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Tensor x = Input(3);
    const Tensor other = Input(4);
    const ForwardAccumulator accumulator({x, v.handle()}, {Input(10), Input(100)});
    EXPECT_TRUE(Fails(ForwardAccumulator({x, x}, {other, other}).Jvp(x), "named twice"));
    EXPECT_TRUE(Fails(ForwardAccumulator(x, Zeros({2})).Jvp(x), "it must be f64[]"));
    return Tensors{accumulator.Jvp(x), accumulator.Jvp(other), accumulator.Jvp(other, Unconnected::kZeros),
                   accumulator.Jvp(x * v.Read())};
  };
  Expect(body, {{10}, kNone, {0}, {320}});
}

// The square, computed by the host, with the slope `factor * x`.
Tensor HostSquare(const Tensor& x, double factor) {
  const auto backward = [=](const Tensors& dys, const std::vector<bool>&) { return Tensors{dys[0] * factor * x}; };
  return RecordOperation("square", {x}, {Constant(std::pow(*x.Item<double>(), 2))}, backward)[0];
}

TEST_F(Composition, DifferentiatesAUsersOperationInEveryOrder) {
  const Tensors derivatives = Derivatives([](const Tensor& x) { return HostSquare(x, 5); }, Constant(3.0));
  for (size_t i = 0; i < derivatives.size(); ++i) EXPECT_TRUE(IsScalar(derivatives[i], i < 2 ? 15 : 5)) << i;
}

TEST_F(Composition, RecordsAUsersOperationForOneModeOnly) {
  const auto on = [](RecordOn who) {
    return [who](const Tensor& x) {
      return RecordOperation(
          "mine", {x}, {x * x}, [](const Tensors& dys, const auto&) { return Tensors{7 * dys[0]}; }, who)[0];
    };
  };
  const Tensor x = Constant(3.0);
  EXPECT_TRUE(IsScalar(Reverse(on(RecordOn::kTapes))(x), 7));
  EXPECT_TRUE(IsScalar(Forward(on(RecordOn::kTapes))(x), 6));
  EXPECT_TRUE(IsScalar(Reverse(on(RecordOn::kAccumulators))(x), 6));
  EXPECT_TRUE(IsScalar(Forward(on(RecordOn::kAccumulators))(x), 7));
  EXPECT_TRUE(Fails(Jit(on(RecordOn::kAll))(x), "use CustomGradient"));
}

TEST_F(Composition, HasNoForwardModeForABackwardFunctionOnTheHost) {
  const auto f = [](const Tensor& x) {
    const auto backward = [](const Tensors& dys, const auto&) {
      return Tensors{Constant(2 * *dys[0].template Item<double>())};
    };
    return RecordOperation("twice", {x}, {2 * x}, backward)[0];
  };
  EXPECT_TRUE(IsScalar(Reverse(f)(Constant(3.0)), 2));
  EXPECT_TRUE(Fails(Forward([&](const Tensor& x) { return Sin(f(x)); })(Constant(3.0)), "no forward mode"));
}

TEST_P(EveryMode, DifferentiatesAJitFunctionWithALoopInEveryOrder) {
  const auto power = Jit([](const Tensor& x) {
    return While([](const Tensor& y) { return y < 100; }, [](const Tensor& y) { return y * y; }, x);
  });
  Expect([&] { return Derivatives(power, Input(2)); }, AllOf(1024, 3584));
  Expect([&] { return Tensors{Grad(Grad(Grad(power)))(Input(2))}; }, {{10752}});
}

TEST_P(EveryMode, TakesGradByTheFirstArgumentOnly) {
  const auto body = [&] {
    const Tensor x = Input(3);
    const auto product = [](const Tensors& xs, const Tensor& z) { return xs[0] * xs[1] * z; };
    const auto [value, gradients] = ValueAndGrad(product)(Tensors{x, 2 * x, x}, x);
    return Tensors{value, gradients[0], gradients[1], gradients[2]};
  };
  Expect(body, {{54}, {18}, {9}, {0}});
}

}  // namespace
}  // namespace loopgrad::testing
