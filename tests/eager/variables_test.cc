// Tapes and accumulators follow a value through a variable.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "tests/eager/fixtures.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

using ThroughVariables = EveryMode;
INSTANTIATE_TEST_SUITE_P(, ThroughVariables, ::testing::Values(Mode::kEager, Mode::kGraph, Mode::kJit),
                         ::testing::PrintToStringParamName());

TEST_P(ThroughVariables, AnAssignmentReplacesTheWay) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Tensor x = Input(5);
    GradientTape tape;
    tape.Watch(x);
    const Tensor before = Square(v.Read());
    v.Assign(x);
    return tape.Gradients(before + Square(v.Read()), {v.handle(), x});
  };
  Expect(body, {{4}, {10}});
}

TEST_P(ThroughVariables, ACustomRuleSeesWhatTheyHeldAtItsCall) {
  const auto body = [&] {
    const Variable w = NewVariable({}, {1});
    const Tensor x = Input(3);
    const ForwardAccumulator along({x}, {Input(1)});
    GradientTape tape;
    tape.Watch(x);
    const auto step = [&](const Tensor&, const Tensor& h) {
      w.AssignAdd(1.0);
      return CustomGradient([](Tensor u) { return u; }, [&](Tensor, Tensor, Tensor dy) { return dy * w.Read(); }, h);
    };
    const Tensor y = For(0, 3, step, x);
    w.Assign(7.0);
    const Tensor tangent = along.Jvp(y);
    return Tensors{tape.Gradient(y, x), tangent};
  };
  Expect(body, {{2 * 3 * 4}, {2 * 3 * 4}});
}

TEST_P(ThroughVariables, AnUpdateAddsToIt) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2}, {.trainable = false});
    const Tensor x = Input(5);
    const ForwardAccumulator along({v.handle(), x}, {Input(1), Input(10)});
    GradientTape tape;
    tape.Watch(v);
    tape.Watch(x);
    v.AssignAdd(x * v.Read());
    v.AssignSub(x);
    const Tensor y = Square(v.Read());
    const Tensor tangent = along.Jvp(y);
    Tensors results = tape.Gradients(y, {v.handle(), x});
    results.push_back(tangent);
    return results;
  };
  Expect(body, {{14 * 6}, {14}, {14 * 6 + 140}});
}

TEST_P(ThroughVariables, AHandleStandsForItsValueWhenFirstWatched) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Tensor x = Input(5);
    GradientTape tape;
    tape.Watch(x);
    v.Assign(3 * x);
    return tape.Gradients(Square(v.Read()), {v.handle(), x});
  };
  Expect(body, {{30}, {90}});
}

TEST_P(ThroughVariables, EachStepOfTrainingHasItsOwnTape) {
  const auto body = [&] {
    const Variable w = NewVariable({}, {8});
    Tensors gradients;
    for (int step = 0; step < 3; ++step) {
      GradientTape tape;
      gradients.push_back(tape.Gradient(Square(w.Read()), w));
      w.AssignSub(0.25 * gradients.back());
    }
    return gradients;
  };
  Expect(body, {{16}, {8}, {4}});
}

TEST_P(ThroughVariables, AnOuterTapeSeesTheStepsOfTraining) {
  const auto body = [&] {
    const Variable w = NewVariable({}, {8});
    const Tensor rate = Input(0.25);
    GradientTape outer;
    outer.Watch(rate);
    for (int step = 0; step < 2; ++step) {
      GradientTape tape;
      w.AssignSub(rate * tape.Gradient(Square(w.Read()), w));
    }
    // It is 8 (1 - 2 rate)^2.
    return outer.Gradients(w.Read(), {w.handle(), rate});
  };
  Expect(body, {{0.25}, {-16}});
}

TEST_P(ThroughVariables, AWriteThatTheTapeMissesCutsTheWay) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Tensor x = Input(5);
    GradientTape tape;
    tape.Watch(x);
    const Tensor before = v.Read();
    tape.Stop();
    v.AssignAdd(x);
    EXPECT_TRUE(tape.Start().ok());
    return tape.Gradients(before * v.Read(), {v.handle(), x});
  };
  Expect(body, {{7}, kNone});
}

TEST_P(ThroughVariables, ThroughAJitFunctionThatWrites) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Tensor x = Input(3);
    const auto scale = Jit([&](const Tensor& factor) {
      return For(
          0, 2, [&](const Tensor&, const Tensor& sum) { return v.Assign(v.Read() * factor), sum + factor; }, 0.0);
    });
    const ForwardAccumulator along(x, Input(1));
    GradientTape outer;
    outer.Watch(x);
    GradientTape tape;
    tape.Watch(x);
    scale(x);
    scale(x);
    // It is v x^4.
    const Tensor y = v.Read();
    const Tensor tangent = along.Jvp(y);
    const Tensors first = tape.Gradients(y, {v.handle(), x});
    return Tensors{first[0], first[1], tangent, outer.Gradient(first[1], x)};
  };
  Expect(body, {{81}, {216}, {216}, {216}});
}

using EagerVariables = NoGarbage;

TEST_F(EagerVariables, StopRecordingCutsTheWayForTheTapesThatItPauses) {
  const Variable v("v", 2.0);
  const Tensor x = Constant(5.0);
  GradientTape outer;
  GradientTape inner;
  outer.Watch(x);
  inner.Watch(x);
  {
    const StopRecording pause(inner);
    v.Assign(x * x);
  }
  const Tensor y = v.Read() * x;
  EXPECT_TRUE(Succeeds(Compare(inner.Gradient(y, x), Constant(25.0))));
  EXPECT_TRUE(Succeeds(Compare(outer.Gradient(y, x), Constant(75.0))));
}

TEST_F(EagerVariables, OneVariableMayBeGivenToAJitFunctionTwice) {
  const Variable a("v", 2.0);
  const Variable b("v", 7.0);
  const auto slope = Jit([&](const Tensor& handle, const Tensor& x) {
    a.Assign(x * x);
    return Gradient(internal::VariableAccess::Of(handle).Read() * x, x);
  });
  EXPECT_TRUE(Succeeds(Compare(slope(b.handle(), 3.0), Constant(7.0))));
  EXPECT_TRUE(Succeeds(Compare(slope(a.handle(), 3.0), Constant(27.0))));
}

TEST_F(EagerVariables, AHandleThatIsPassedStandsForTheVariableThatIsCaptured) {
  const Variable v("v", 3.0);
  const auto slope = Jit([&](const Tensor& handle) {
    GradientTape tape;
    return tape.Gradient(Square(v.Read()), handle, Unconnected::kZeros);
  });
  EXPECT_TRUE(Succeeds(Compare(slope(v.handle()), Constant(6.0))));
}

TEST_F(EagerVariables, AnInitialValueKeepsItsDerivative) {
  const Tensor x = Constant(3.0);
  GradientTape tape;
  tape.Watch(x);
  const Variable u("u", x * x);
  const Tensors gradients = tape.Gradients(u.Read() * x, {x, u.handle()});
  EXPECT_TRUE(Succeeds(Compare(gradients[0], Constant(27.0))));
  EXPECT_TRUE(Succeeds(Compare(gradients[1], Constant(3.0))));
}

TEST_F(EagerVariables, TrainingKeepsNothingOfEarlierSteps) {
  const Variable w("w", 8.0);
  const auto step = [&] {
    GradientTape tape({.persistent = true});
    w.AssignSub(0.01 * tape.Gradient(Square(w.Read()), w));
  };
  step();
  const int64_t after_one = tensors();
  for (int i = 0; i < 100; ++i) step();
  EXPECT_EQ(tensors(), after_one);
  EXPECT_EQ(notes(), 0);
}

}  // namespace
}  // namespace loopgrad::testing
