// What a tape records, and what it answers.

#include <stdexcept>
#include <thread>

#include "tests/eager/fixtures.h"

namespace loopgrad::testing {
namespace {

INSTANTIATE_TEST_SUITE_P(, EveryMode, ::testing::Values(Mode::kEager, Mode::kGraph, Mode::kJit),
                         ::testing::PrintToStringParamName());

class Tape : public NoGarbage {};

Tensor Count(size_t count) { return Constant(static_cast<double>(count)); }

// The identity, which counts its backward calls and notes what the last one was asked for.
struct Spy {
  Tensor operator()(const Tensors& inputs) {
    const auto backward = [this](const Tensors& cotangents, const std::vector<bool>& asked) {
      ++calls;
      wanted = asked;
      return Tensors(asked.size(), cotangents[0]);
    };
    return RecordOperation("spy", inputs, {inputs[0]}, backward)[0];
  }

  int calls = 0;
  std::vector<bool> wanted;
};

TEST_P(EveryMode, KnowsATensorByItsIdentity) {
  const auto body = [&] {
    const Tensor x = Input(3);
    const Tensor z = Input(3);
    GradientTape tape;
    tape.Watch(x);
    tape.Watch(z);
    return tape.Gradients(x * x, {x, z});
  };
  Expect(body, {{6}, kNone});
}

TEST_F(Tape, RecordsOnlyWhatMatters) {
  const Tensor x = Constant(3.0);
  const Tensor other = Constant(4.0);
  EXPECT_FALSE(IsRecording());
  GradientTape tape;
  tape.Watch(x);
  EXPECT_TRUE(IsRecording());
  EXPECT_TRUE(WouldRecord({other, x}));
  EXPECT_FALSE(WouldRecord({other}));
  const Tensors ignored = {other * other, x > other, Floor(x), Cast(x, kInt32), StopGradient(x)};
  EXPECT_EQ(notes(), 0);
  EXPECT_FALSE(WouldRecord(ignored));
  const Tensor y = x * other;
  EXPECT_EQ(notes(), 1);
  EXPECT_TRUE(WouldRecord({y}));
}

TEST_F(Tape, WatchesFromWhenItIsAsked) {
  const Tensor x = Constant(3.0);
  GradientTape tape;
  const Tensor a = x * x;
  tape.Watch(x);
  tape.Watch(x);
  EXPECT_TRUE(IsScalar(tape.Gradient(a * x, x), 9));
}

TEST_F(Tape, RefusesToLeaveOpsOutOfAGraph) {
  Graph graph;
  const GraphScope scope(graph);
  EXPECT_FALSE(IsEager());
  const Tensor x = Placeholder("x", kFloat64, {});
  GradientTape tape({.persistent = true});
  const Tensor early = x * x;
  tape.Watch(x);
  EXPECT_TRUE(Fails(tape.Gradient(early * x, x), "Mul 'Mul' was not recorded"));
  tape.Stop();
  const Tensor unseen = Sin(x);
  EXPECT_TRUE(tape.Start().ok());
  EXPECT_TRUE(Fails(tape.Gradient(unseen * x, x), "Sin 'Sin' was not recorded"));
  EXPECT_TRUE(graph.status().ok());
  const StopRecording pause;
  EXPECT_TRUE(Fails(Tensor(graph.status()), "use StopGradient"));
}

TEST_F(Tape, RefusesAGraphThatItWasNotMadeIn) {
  GradientTape tape;
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {});
  tape.Watch(x);
  EXPECT_TRUE(Fails(tape.Gradient(x * x, x), "made outside a graph"));
}

TEST_P(EveryMode, GivesIntegersNoGradient) {
  const auto body = [&] {
    const Tensor x = Input(3);
    const Tensor n = Cast(Input(3), kInt32);
    GradientTape tape;
    tape.Watch(x);
    tape.Watch(n);
    return tape.Gradients(Cast(Cast(x, kInt32) * n, kFloat64), {x, n});
  };
  Expect(body, {kNone, kNone});
}

TEST_P(EveryMode, WatchesTrainableVariablesWhenTheyAreRead) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Variable frozen = NewVariable({}, {5}, {.trainable = false});
    const Variable unread = NewVariable({}, {7});
    GradientTape tape;
    const VariableWatcher watcher;
    const Tensor y = v.Read() * frozen.Read() * v.Read();
    Tensors results = tape.Gradients(y, {v, frozen, unread});
    for (const std::vector<Variable>& watched : {tape.WatchedVariables(), watcher.WatchedVariables()}) {
      results.insert(results.end(), {Count(watched.size()), watched.at(0).Read()});
    }
    return results;
  };
  Expect(body, {{20}, kNone, kNone, {1}, {2}, {1}, {2}});
}

TEST_P(EveryMode, WatchesVariablesByHandOnRequest) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Variable frozen = NewVariable({}, {5}, {.trainable = false});
    GradientTape tape({.watch_accessed_variables = false});
    tape.Watch(frozen);
    Tensors results = tape.Gradients(v.Read() * frozen.Read(), {v, frozen});
    results.push_back(Count(tape.WatchedVariables().size()));
    return results;
  };
  Expect(body, {kNone, {2}, {1}});
}

TEST_F(Tape, PausesAloneOrWithAllOthers) {
  const Tensor x = Constant(3.0);
  GradientTape outer({.persistent = true});
  GradientTape inner({.persistent = true});
  outer.Watch(x);
  inner.Watch(x);
  Tensor a;
  Tensor b;
  {
    const StopRecording pause(inner);
    a = x * x;
    const StopRecording all;
    EXPECT_FALSE(IsRecording());
    b = x * x;
  }
  EXPECT_TRUE(IsScalar(inner.Gradient(a * x, x), 9));
  EXPECT_TRUE(IsScalar(outer.Gradient(a * x, x), 27));
  EXPECT_TRUE(IsScalar(outer.Gradient(b * x, x), 9));
}

TEST_P(EveryMode, ForgetsEverythingOnReset) {
  const auto body = [&] {
    const Variable v = NewVariable({}, {2});
    const Tensor x = Input(3);
    GradientTape tape({.persistent = true});
    tape.Watch(x);
    const Tensor y = x * v.Read();
    tape.Reset();
    Tensors results = {Count(tape.WatchedVariables().size()), tape.Gradient(y, x), tape.Gradient(x * x, x)};
    tape.Watch(x);
    results.push_back(tape.Gradient(x * x, x));
    return results;
  };
  Expect(body, {{0}, kNone, kNone, {6}});
}

TEST_P(EveryMode, GoesOnWhereItStopped) {
  const auto body = [&] {
    const Tensor x = Input(3);
    GradientTape tape;
    tape.Watch(x);
    const Tensor a = x * x;
    EXPECT_TRUE(Fails(Tensor(tape.Start()), "recording already"));
    tape.Stop();
    EXPECT_FALSE(IsRecording());
    EXPECT_TRUE(tape.Start().ok());
    return Tensors{tape.Gradient(a * x, x)};
  };
  Expect(body, {{27}});
}

TEST_F(Tape, RecordsOnlyItsOwnThread) {
  const Tensor x = Constant(3.0);
  GradientTape tape;
  tape.Watch(x);
  Tensor a;
  std::thread([&] { a = x * x; }).join();
  EXPECT_TRUE(IsScalar(tape.Gradient(a * x, x), 9));
}

TEST_F(Tape, LeavesNothingBehindAnException) {
  const Tensor x = Constant(3.0);
  const auto fail = [&](const Tensors&, const std::vector<bool>&) -> Tensors { throw std::runtime_error("no"); };
  const auto differentiate = [&] {
    GradientTape tape;
    tape.Watch(x);
    const ForwardAccumulator accumulator(x, x);
    tape.Gradient(RecordOperation("fail", {x * x}, {x}, fail, RecordOn::kTapes)[0], x);
  };
  EXPECT_THROW(differentiate(), std::runtime_error);
  EXPECT_THROW(Jit([](const Tensor&) -> Tensor { throw std::runtime_error("no"); })(x), std::runtime_error);
  EXPECT_TRUE(IsEager());
  EXPECT_FALSE(IsRecording());
  EXPECT_TRUE(IsScalar(Grad(Square)(x), 6));
}

TEST_P(EveryMode, AnswersOnceUnlessPersistent) {
  const auto body = [&] {
    const Tensor x = Input(3);
    GradientTape plain;
    GradientTape persistent({.persistent = true});
    plain.Watch(x);
    persistent.Watch(x);
    const Tensor y = x * x;
    Tensors results = {plain.Gradient(y, x), persistent.Gradient(y, x), persistent.Gradient(y * y, x)};
    EXPECT_TRUE(Fails(plain.Gradient(y, x), "make it persistent"));
    return results;
  };
  Expect(body, {{6}, {6}, {108}});
}

TEST_P(EveryMode, GivesZerosForUnconnectedSourcesOnRequest) {
  const auto body = [&] {
    const Variable v = NewVariable({3}, {1, 2, 3});
    const Tensor x = Cast(Input({2}, {1, 2}), kFloat32);
    GradientTape tape({.persistent = true});
    tape.Watch(x);
    const Tensor y = Input(3);
    const Tensors zeros = tape.Gradients(y, {x, v.handle()}, Unconnected::kZeros);
    EXPECT_EQ(zeros[0].dtype(), kFloat32);
    return Tensors{tape.Gradient(y, x), tape.Gradient(y, v), zeros[0], zeros[1]};
  };
  Expect(body, {kNone, kNone, {0, 0}, {0, 0, 0}});
}

TEST_P(EveryMode, AddsUpSeveralTargets) {
  const auto body = [&] {
    const Tensor x = Input(3);
    GradientTape tape({.persistent = true});
    tape.Watch(x);
    const Tensor y = x * x;
    const Tensor z = y * x;
    return Tensors{tape.Vjp({y, z}, {x}, Tensors(2))[0], tape.Vjp({y, z}, {x}, {Constant(2.0), Constant(10.0)})[0],
                   tape.Vjp({y, y}, {x}, Tensors(2))[0]};
  };
  Expect(body, {{33}, {282}, {12}});
}

TEST_P(EveryMode, TakesAnyRecordedTensorAsASource) {
  const auto body = [&] {
    const Tensor x = Input(3);
    GradientTape tape;
    tape.Watch(x);
    const Tensor y = x * x;
    const Tensor z = y * x;
    return tape.Gradients(z, {y, x, z, x});
  };
  Expect(body, {{3}, {27}, {1}, {27}});
}

TEST_P(EveryMode, CountsUnusedOutputsAsZeros) {
  const auto body = [&] {
    const Tensor x = Input({2}, {1, 2});
    GradientTape tape;
    tape.Watch(x);
    return Tensors{tape.Gradient(3 * Split(x, 2)[0], x)};
  };
  Expect(body, {{3, 0}});
}

TEST_P(EveryMode, AddsSparseAndDenseGradients) {
  const auto body = [&] {
    const Variable v = NewVariable({3}, {1, 2, 3});
    GradientTape tape;
    return Tensors{tape.Gradient(Sum(Take(v.Read(), {0, 0, 2})) + Sum(v.Read()), v)};
  };
  Expect(body, {{3, 1, 2}});
}

TEST_P(EveryMode, RunsEachOpBackwardOnce) {
  const auto body = [&] {
    const Tensor x = Input(3);
    GradientTape tape;
    tape.Watch(x);
    Tensor y = x;
    for (int i = 0; i < 100; ++i) y = y + y;
    return Tensors{tape.Gradient(y, x)};
  };
  Expect(body, {{0x1p100}});
}

TEST_F(Tape, RunsOnlyTheOpsAndGradientsThatAreNeeded) {
  const Tensor x = Constant(3.0);
  const Tensor other = Constant(4.0);
  GradientTape tape;
  tape.Watch(x);
  tape.Watch(other);
  Spy needed;
  Spy not_from_source;
  Spy not_to_target;
  const Tensor shared = needed({x, other, Constant(5.0)});
  const Tensor aside = not_to_target({x});
  EXPECT_TRUE(IsScalar(tape.Gradient(shared * shared + not_from_source({other}), x), 6));
  EXPECT_EQ(needed.calls, 1);
  EXPECT_EQ(needed.wanted, std::vector<bool>({true, false, false}));
  EXPECT_EQ(not_from_source.calls + not_to_target.calls, 0);
}

TEST_P(EveryMode, DifferentiatesControlFlowTwice) {
  const auto body = [&] {
    const Tensor x = Input(2);
    GradientTape outer;
    GradientTape inner;
    outer.Watch(x);
    inner.Watch(x);
    const Tensor power = While([](const Tensor& y) { return y < 100; }, [](const Tensor& y) { return y * y; }, x);
    const Tensor slope = inner.Gradient(If(x > 0, [&] { return Tensor(power); }, [&] { return Tensor(x); }), x);
    return Tensors{slope, outer.Gradient(slope, x)};
  };
  Expect(body, {{1024}, {3584}});
}

TEST_P(EveryMode, DifferentiatesListsAndScans) {
  const auto body = [&] {
    const Tensor xs = Input({3}, {2, 3, 4});
    GradientTape tape({.persistent = true});
    tape.Watch(xs);
    const auto step = [](const Tensor& x, const Tensor& product) { return std::pair(product * x, product * x); };
    const Tensor list = SetItem(PushBack(UnstackList(xs), xs[0] * xs[1]), 1, xs[2]);
    const auto [rest, last] = PopBack(list);
    return Tensors{tape.Gradient(Scan(step, xs, 1.0).second, xs),
                   tape.Gradient(Sum(StackList(rest)) + 10 * last + GetItem(list, 0), xs)};
  };
  Expect(body, {{16, 10, 6}, {32, 20, 2}});
}

TEST_F(Tape, NamesWhatIsWrong) {
  const Tensor x = Vector({1, 2});
  GradientTape tape({.persistent = true});
  tape.Watch(x);
  EXPECT_TRUE(Fails(tape.Gradient(x + Vector({1, 2, 3}), x), "tape_test.cc"));
  EXPECT_TRUE(Fails(x[2], "tape_test.cc"));
  EXPECT_TRUE(Fails(x(kAll, 0), "tape_test.cc"));
  EXPECT_TRUE(Fails(tape.Gradient(x, Tensor()), "undefined"));
  EXPECT_TRUE(Fails(tape.Vjp({x}, {x}, {})[0], "as many cotangents"));
  EXPECT_TRUE(Fails(tape.Vjp({x}, {x}, {Constant(1.0)})[0], "it must be f64[2]"));
  EXPECT_TRUE(Fails(tape.Gradient(Sqrt(CheckNumerics(x - 1, "root")), x), "root"));
  const auto with = [&](const BackwardFunction& backward) {
    return tape.Gradient(RecordOperation("mine", {x}, {x}, backward)[0], x);
  };
  EXPECT_TRUE(Fails(with(nullptr), "no backward function"));
  EXPECT_TRUE(Fails(with([](const auto&, const auto&) { return Tensors(); }), "'mine': it has 1 inputs"));
  EXPECT_TRUE(Fails(with([](const auto&, const auto&) { return Tensors{Constant(1.0)}; }), "it must be f64[2]"));
  EXPECT_TRUE(Fails(with([&](const auto&, const auto&) { return tape.Gradients(x, {x}); }), "its own backward pass"));
  const auto resetting = [&](const Tensors& cotangents, const auto&) {
    tape.Reset();
    return cotangents;
  };
  EXPECT_TRUE(Is(with(resetting), {1, 1}));
}

}  // namespace
}  // namespace loopgrad::testing
