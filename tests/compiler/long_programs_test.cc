// Programs that are too long for one function, on a thread with a small stack.

#include <pthread.h>

#include "gmock/gmock.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

using ::testing::HasSubstr;

void OnSmallStack(std::function<void()> work) {
  constexpr size_t kStackBytes = size_t{128} << 10;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  // No frame can reach past so large a guard into other memory.
  pthread_attr_setguardsize(&attributes, size_t{64} << 20);
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

void ExpectToRunOnSmallStack(const Program& program, const Tensors& inputs) {
  const Tensors expected = RunOn(Engine::kInterpreter, program, inputs).value();
  const Graph graph = TraceProgram(program, inputs);
  const Feeds feeds = NumberedFeeds("x", inputs);
  const Names fetches = Numbered("y", expected.size());
  Session session(graph, {.engine = Engine::kNative});
  ASSERT_TRUE(Succeeds(session.Prepare(feeds, fetches).status()));
  Tensors actual;
  OnSmallStack([&] { actual = session.Run(feeds, fetches).value(); });
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(Succeeds(Compare(actual[i], expected[i], Tolerance{1e-9, 1e-9}))) << i;
}

Tensor Layers(int count, Tensor h, const Tensor& w) {
  for (int k = 0; k < count; ++k) h = 0.1 * Tanh(MatMul(h, w)) + h;
  return h;
}

TEST(LongPrograms, OfManyProducts) {
  const Program program = [](const Tensors& x) { return Gradients(Layers(60, x[0], x[1]), x); };
  ExpectToRunOnSmallStack(program, {Noise({16, 100}), Noise({100, 100}) / 10});
}

TEST(LongPrograms, OfValuesThatWaitForTheBackwardPass) {
  const Program program = [](const Tensors& x) { return Gradients(Layers(150, x[0], x[1]), x); };
  for (const int64_t order : {4, 8})
    ExpectToRunOnSmallStack(program, {Noise({order, order}), Noise({order, order}) / 10});
}

// The loop swaps two variables, and passes on masks, indices and an inner loop's results.
TEST(LongPrograms, InLoopsAndBranches) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& a, const Tensor& b) {
      const Tensor is_positive = a > 0;
      const Tensor inner = For(0, i, [&](const Tensor&, const Tensor& y) { return Sin(y); }, b);
      const Tensor far = If(i % 2 == 0, [&] { return Layers(60, inner, x[1]); }, [&] { return a * 0.5; });
      return std::tuple(Where(is_positive, far, inner) + x[1][i], a);
    };
    const auto [a, b] = For(0, 4, step, std::tuple(x[0], x[1]));
    return Gradients(a * b, x);
  };
  const Tensors inputs = {Noise({4, 4}), Noise({4, 4}) / 10};
  EXPECT_THAT(internal::native::LowerAndPlan(*Optimized(program, inputs), {}).value().program.ToString(),
              HasSubstr("branch\n    routine"));
  ExpectToRunOnSmallStack(program, inputs);
}

TEST(LongPrograms, WithManyVariables) {
  const Program program = [](const Tensors& x) {
    const auto shift = [](const Tensor&, const Tensors& state) {
      Tensors next(state.begin() + 1, state.end());
      next.push_back(state[0] * state[1]);
      return next;
    };
    return For(0, 5, shift, Unstack(x[0], 1000));
  };
  ExpectToRunOnSmallStack(program, {Noise({1000, 16})});
}

TEST(LongPrograms, ReportAFailureFromDeepInside) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& h) { return Layers(40, Layers(40, h, x[1]) + x[1][i], x[1]); };
    return Tensors{For(0, 9, step, x[0])};
  };
  EXPECT_TRUE(Fails(RunNatively(program, {Noise({4, 4}), Noise({4, 4})}).status(), "index 4 is out of range"));
}

}  // namespace
}  // namespace loopgrad::testing
