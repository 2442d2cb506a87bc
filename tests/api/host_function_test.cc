// The user's own code in a graph: host functions and printing.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <stdexcept>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using In = absl::Span<const double>;
using Out = absl::Span<double>;

// Of each element.
HostFunction Bessel(int order) {
  const auto each = [order](In x, Out y) {
    for (size_t i = 0; i < x.size(); ++i) y[i] = jn(order, x[i]);
    return absl::OkStatus();
  };
  return {"Bessel" + std::to_string(order), each, {Shape::UnknownRank()}, {.is_pure = true, .is_thread_safe = true}};
}

// With the derivatives up to `depth`.
Tensor BesselWithRule(int order, const Tensor& x, int depth) {
  const auto value = [&](const Tensor& y) {
    return order < 0 ? std::pow(-1, order) * Bessel(-order)(y) : Bessel(order)(y);
  };
  if (depth == 0) return value(x);
  const auto rule = [&](const Tensor& y, const Tensor&, const Tensor& d) {
    return d * (BesselWithRule(order - 1, y, depth - 1) - BesselWithRule(order + 1, y, depth - 1)) / 2;
  };
  return CustomGradient(value, rule, x);
}

TEST(HostFunctions, RunEagerlyInLoopsAndOnLanes) {
  const HostFunction j0 = Bessel(0);
  const auto twice = [&](const Tensors& x) {
    return Vmap([&](const Tensor& y) { return For(0, 2, [&](const Tensor&, const Tensor& z) { return j0(z); }, y); })(
        x[0]);
  };
  Numbers expected;
  for (int i = 1; i <= 37; ++i) expected.push_back(jn(0, jn(0, i)));
  EXPECT_TRUE(Is(EveryWay(twice, {Counting({37})}), expected));
  EXPECT_TRUE(IsCompiledInLoops([&](const Tensors& x) { return Tensors{twice(x)}; }, {Counting({37})}));
}

TEST(HostFunctions, HaveDerivativesOnlyFromARule) {
  const HostFunction functions[] = {Bessel(0), Bessel(1), Bessel(2)};
  const Program program = [](const Tensors& x) {
    return Tensors{For(0, 2, [](const Tensor&, const Tensor& y) { return BesselWithRule(0, 2 * y, 2); }, x[0])};
  };
  EXPECT_TRUE(Succeeds(Trial(program, {Vector({0.4, 1.7})}).CheckDerivatives()));
  EXPECT_TRUE(
      Fails(EveryWay([&](const Tensors& x) { return Grad(functions[0])(x[0]); }, {Vector({1})}), "no derivative"));
}

TEST(HostFunctions, PassOnTheirErrorsAndExceptions) {
  const auto check = [](In x, Out y) {
    if (x[0] > 10) throw std::runtime_error("far too large");
    y[0] = x[0] + 1;
    return x[0] > 2 ? absl::OutOfRangeError("too large") : absl::OkStatus();
  };
  const HostFunction step("Step", check, {{}}, {.is_pure = true});
  const auto count = [&](const Tensors& x) {
    return For(0, 5, [&](const Tensor&, const Tensor& y) { return step(y); }, x[0]);
  };
  EXPECT_TRUE(Fails(EveryWay(count, {Constant(0.0)}), "too large"));
  EXPECT_TRUE(Fails(EveryWay(count, {Constant(11.0)}), "far too large"));
  EXPECT_TRUE(Fails(step(Constant(1)), "takes (float64)"));
  EXPECT_TRUE(Fails(HostFunction("Sin", check, {{}})(1.0), "cannot be called 'Sin'"));
}

TEST(HostFunctions, ThatAreNotPureAreCalledOnceEachInProgramOrder) {
  Numbers seen;
  const auto keep = [&](In x) {
    seen.push_back(x[0]);
    return absl::OkStatus();
  };
  const HostFunction note("Note", keep, {});
  for (const Engine engine : kEngines) {
    seen.clear();
    const auto square = [&](const Tensor& x) {
      note(x);
      note(-1.0);
      return x * x;
    };
    const Tensor gradient =
        Jit(Grad([&](const Tensor& x) { return Map(square, x); }), {.engine = engine})(Counting({3}));
    EXPECT_TRUE(Is(gradient, {2, 4, 6}));
    EXPECT_THAT(seen, ::testing::ElementsAre(1, -1, 2, -1, 3, -1));
  }
}

TEST(HostFunctions, AreBoundAgainByNameWhenAFileIsRead) {
  const std::string bytes =
      *ToGraphDef(TraceProgram([](const Tensors& x) { return Tensors{Bessel(7)(x[0])}; }, {Constant(1.0)}));
  EXPECT_TRUE(
      Fails(Session(*FromGraphDef(bytes)).Run({{"x0", 1.0}}, {"y0"}).status(), "make a HostFunction of that name"));
  const HostFunction again = Bessel(7);
  EXPECT_TRUE(IsScalar(Session(*FromGraphDef(bytes)).Run({{"x0", 9.0}}, {"y0"})->front(), jn(7, 9)));
}

TEST(Print, WritesEachLineOnceAndInOrder) {
  const auto doubled = [](const Tensor& x) {
    const auto step = [](const Tensor& i, const Tensor& y) {
      Print("i={} y={}", i, y);
      Print("-");
      return 2 * y;
    };
    return For(0, 2, step, x);
  };
  for (const Engine engine : kEngines) {
    ::testing::internal::CaptureStderr();
    EXPECT_TRUE(Is(Jit(Grad(doubled), {.engine = engine})(Vector({1, 1.5})), {4, 4}));
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "i=0 y=[1, 1.5]\n-\ni=1 y=[2, 3]\n-\n");
  }
  EXPECT_TRUE(Fails(Print("{} {}", 1), "2 placeholders for 1"));
}

TEST(While, FailsAtItsMaximumOnlyIfAskedAndStillGoing) {
  const auto count_to = [](const Tensors& x) {
    return While([&](const Tensor& i) { return i < x[0]; }, [](const Tensor& i) { return i + 1; }, 0,
                 {.maximum_iterations = 3, .fails_at_maximum = true});
  };
  EXPECT_TRUE(IsScalar(EveryWay(count_to, {Constant(3)}), 3));
  EXPECT_TRUE(Fails(EveryWay(count_to, {Constant(4)}), "still holds after maximum_iterations"));
}

}  // namespace
}  // namespace loopgrad::testing
