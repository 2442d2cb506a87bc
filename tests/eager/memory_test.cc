// What tapes, accumulators and traced functions hold, and when they let it go.

#include "loopgrad/graph/memory.h"

#include <thread>

#include "loopgrad/graph/tensor_state.h"
#include "tests/eager/fixtures.h"

namespace loopgrad::testing {
namespace {

class Memory : public NoGarbage {};

// Whether anything but `array` holds its elements.
bool IsHeldElsewhere(const internal::Array& array) { return !array.is_unique(); }

// Whether a tape keeps the input and the result of `f`, which is given a second, unwatched operand too.
std::pair<bool, bool> Keeps(const std::function<Tensor(const Tensor&, const Tensor&)>& f) {
  GradientTape tape;
  Tensor x = Counting({2, 2});
  tape.Watch(x);
  Tensor y = f(x, Counting({2, 2}));
  const Tensor later = -y;
  const internal::Array input = *internal::ConstantOf(x);
  const internal::Array result = *internal::ConstantOf(y);
  x = y = Tensor();
  return {IsHeldElsewhere(input), IsHeldElsewhere(result)};
}

TEST_F(Memory, ATapeKeepsOnlyTheValuesThatARuleReads) {
  using Kept = std::pair<bool, bool>;
  EXPECT_EQ(Keeps([](auto x, auto c) { return x + c; }), Kept(false, false));
  EXPECT_EQ(Keeps([](auto x, auto c) { return x * c; }), Kept(false, false));
  EXPECT_EQ(Keeps([](auto x, auto) { return x * x; }), Kept(true, false));
  EXPECT_EQ(Keeps([](auto x, auto) { return Exp(x); }), Kept(false, true));
  EXPECT_EQ(Keeps([](auto x, auto c) { return MatMul(x, c); }), Kept(false, false));
  EXPECT_EQ(Keeps([](auto x, auto) { return MatMul(x, x); }), Kept(true, false));
  EXPECT_EQ(Keeps([](auto x, auto) { return Sum(x, 0); }), Kept(false, false));
  EXPECT_EQ(Keeps([](auto x, auto) { return Take(x, {1, 1, 0}); }), Kept(false, false));
  EXPECT_EQ(Keeps([](auto x, auto c) { return Concatenate({x, c}); }), Kept(false, false));
}

TEST_F(Memory, VersionsOfALongListShareItsElements) {
  constexpr int kLength = 20'000;
  const Tensor x = Constant(2.0);
  GradientTape tape;
  tape.Watch(x);
  Tensors versions = {EmptyList(kFloat64, {})};
  for (int i = 0; i < kLength; ++i) versions.push_back(PushBack(versions.back(), x * i));
  EXPECT_TRUE(IsScalar(Sum(StackList(versions[4])), 12));
  EXPECT_TRUE(IsScalar(tape.Gradient(Sum(StackList(versions.back())), x), kLength * (kLength - 1.0) / 2));
}

TEST_F(Memory, DeadResultsLeaveTheTape) {
  const Tensor x = Vector({1, 2});
  GradientTape tape;
  tape.Watch(x);
  Tensor shared = Exp(x);
  Tensors halves = Split(Tanh(shared), 2);
  Tensor other = Sin(shared);
  shared = Tensor();
  EXPECT_EQ(notes(), 4);
  halves.pop_back();
  EXPECT_EQ(notes(), 4);
  halves.pop_back();
  EXPECT_EQ(notes(), 2);
  other = Tensor();
  EXPECT_EQ(notes(), 0);
  EXPECT_TRUE(Is(tape.Gradient(x * x, x), {2, 4}));
}

TEST_F(Memory, DeadResultsLeaveNestedTapes) {
  const Tensor x = Constant(1.0);
  GradientTape outer;
  GradientTape inner;
  outer.Watch(x);
  inner.Watch(x);
  Tensor y = Exp(Exp(x));
  EXPECT_EQ(notes(), 4);
  y = Tensor();
  EXPECT_EQ(notes(), 0);
}

TEST_F(Memory, APlainTapeGivesUpItsEntriesWithItsAnswer) {
  const Tensor x = Constant(1.0);
  auto persistent = std::make_unique<GradientTape>(TapeOptions{.persistent = true});
  GradientTape plain;
  persistent->Watch(x);
  plain.Watch(x);
  const Tensor y = Sin(Sin(x));
  persistent->Stop();
  EXPECT_EQ(notes(), 4);
  EXPECT_TRUE(plain.Gradient(y, x).ok());
  EXPECT_TRUE(persistent->Gradient(y, x).ok());
  EXPECT_EQ(notes(), 2);
  persistent.reset();
  EXPECT_EQ(notes(), 0);
}

TEST_F(Memory, AChainOfAMillionOpsNeedsNoStack) {
  constexpr int kLength = 1'000'000;
  const Tensor x = Constant(3.0);
  GradientTape tape({.persistent = true});
  tape.Watch(x);
  Tensor y = x;
  for (int i = 0; i < kLength; ++i) y += x;
  tape.Stop();
  EXPECT_TRUE(IsScalar(tape.Gradient(y, x), kLength + 1));
  EXPECT_EQ(notes(), kLength);
  y = Tensor();
  EXPECT_EQ(notes(), 0);
}

TEST_F(Memory, ManyGradientsOfOneTensorAreAddedAsTheyCome) {
  constexpr int64_t kSize = 10'000;
  const Tensor x = Ones({kSize});
  GradientTape tape;
  tape.Watch(x);
  Tensor y = Constant(0.0);
  for (int i = 0; i < 200; ++i) y += Sum(2 * x);
  const internal::MemoryLimit limit(5 * kSize * sizeof(double));
  EXPECT_TRUE(IsScalar(tape.Gradient(y, x)[0], 400));
}

TEST_F(Memory, ATangentIsFreedWithItsTensor) {
  const Tensor x = Constant(1.0);
  const ForwardAccumulator accumulator(x, Constant(1.0));
  Tensor y = x;
  for (int i = 0; i < 100; ++i) y = Tanh(y);
  EXPECT_EQ(notes(), 1);
  EXPECT_EQ(tensors(), 4);
  y = Tensor();
  EXPECT_EQ(notes(), 0);
}

TEST_F(Memory, DroppingAFunctionFreesItsGraphsAndCaptures) {
  const internal::Array elements = *internal::ConstantOf(Vector({1, 2}));
  {
    const auto f = Jit([w = internal::EagerTensor(elements)](const Tensor& x) { return Sum(w * x); });
    EXPECT_TRUE(IsScalar(Grad(f)(2.0), 3));
    EXPECT_GT(graphs(), 0);
  }
  EXPECT_EQ(graphs(), 0);
  EXPECT_FALSE(IsHeldElsewhere(elements));
}

TEST_F(Memory, ATapeOutlivesTheFunctionThatItRecorded) {
  const Tensor x = Constant(3.0);
  GradientTape tape;
  tape.Watch(x);
  const Tensor y = Jit([](const Tensor& a) { return a * a; })(x);
  EXPECT_TRUE(IsScalar(tape.Gradient(y, x), 6));
  EXPECT_EQ(graphs(), 0);
}

TEST_F(Memory, OtherThreadsMayDropResultsWhileATapeRecordsOrEnds) {
  const Tensor x = Constant(3.0);
  std::vector<std::jthread> threads;
  GradientTape tape;
  tape.Watch(x);
  const Tensor square = x * x;
  for (int round = 0; round < 20; ++round) {
    Tensors results;
    for (int i = 0; i < 200; ++i) results.push_back(Exp(Sin(square)));
    threads.emplace_back([dropped = std::move(results)]() mutable { dropped.clear(); });
  }
  EXPECT_TRUE(IsScalar(tape.Gradient(square * x, x), 27));
}

}  // namespace
}  // namespace loopgrad::testing
