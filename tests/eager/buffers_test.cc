// Compiled functions on the caller's own memory.

#include <array>
#include <atomic>

#include "tests/eager/fixtures.h"
#include "tests/support/comparisons.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, readability-inconsistent-*)
extern "C" {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t), void (*)(const volatile void*));
const int kHooks = __sanitizer_install_malloc_and_free_hooks([](const volatile void*, size_t) { ++allocations; },
                                                             [](const volatile void*) {});
#else
void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}
#endif
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, readability-inconsistent-*)

namespace loopgrad::testing {
namespace {

class Buffers : public NoGarbage {};

// The allocations of later runs, once the first has made room.
int64_t AllocationsOf(const std::function<absl::Status()>& run) {
  EXPECT_TRUE(Succeeds(run()));
  const int64_t before = allocations;
  bool all_succeed = true;
  for (int i = 0; i < 10; ++i) all_succeed &= run().ok();
  const int64_t count = allocations - before;
  EXPECT_TRUE(all_succeed);
  return count;
}

TEST_F(Buffers, AllocationsAreCounted) {
  EXPECT_GE(AllocationsOf([] { return Zeros({100}).status(); }), 10);
}

TEST_F(Buffers, ALoopAndItsGradientAllocateNothing) {
  constexpr int64_t kSize = 40;
  const Tensor w = RandomNormal({1, 2}, {kSize, kSize}) / kSize;
  const Variable shift("shift", 0.5);
  const auto f = Jit(ValueAndGrad([&](const Tensor& x, const Tensor& steps) {
    return Sum(For(0, steps, [&](const Tensor&, const Tensor& h) { return Tanh(MatMul(w, h) + x); }, x)) * shift.Read();
  }));
  const std::vector<double> x(kSize, 0.25);
  const absl::StatusOr<CompiledFunction> compiled = f.Compile(Vector(x), 0);
  ASSERT_TRUE(Succeeds(compiled.status()));
  double value = 0;
  std::vector<double> gradient(kSize);
  shift.Assign(2);
  EXPECT_EQ(AllocationsOf([&] { return compiled->Run({x, 300}, {value, gradient}); }), 0);

  const auto [expected_value, expected_gradient] = f(Vector(x), 300);
  EXPECT_TRUE(IsScalar(expected_value, value));
  EXPECT_TRUE(Is(expected_gradient, gradient));
}

TEST_F(Buffers, ASessionCompilesForThemOnEachEngine) {
  Graph graph;
  {
    const GraphScope scope(graph);
    Output("y", Square(Placeholder("x", kFloat32, {kUnknownDim})));
  }
  for (const Engine engine : {Engine::kAuto, Engine::kInterpreter}) {
    const std::array<float, 3> in = {1, 2, 3};
    const Feeds feeds = {{"x", Zeros({3}, kFloat32)}};
    const absl::StatusOr<CompiledFunction> compiled = Session(graph, {.engine = engine}).Compile(feeds, {"y", "x"});
    ASSERT_TRUE(Succeeds(compiled.status()));
    std::array<float, 3> squares{};
    std::array<float, 3> copy{};
    const int64_t count = AllocationsOf([&] { return compiled->Run({in}, {squares, absl::MakeSpan(copy)}); });
    EXPECT_EQ(count == 0, engine == Engine::kAuto);
    EXPECT_EQ(squares, (std::array<float, 3>{1, 4, 9}));
    EXPECT_EQ(copy, in);
  }
}

TEST_F(Buffers, ThatDoNotFitAreRefused) {
  const auto pick = Jit([](const Tensor& x, const Tensor& i) { return x[i]; });
  const absl::StatusOr<CompiledFunction> f = pick.Compile(Zeros({2}), 0);
  ASSERT_TRUE(Succeeds(f.status()));
  std::array<double, 2> x = {5, 6};
  double y = 0;
  float single = 0;
  EXPECT_TRUE(Fails(f->Run({x}, {y}), "has 2 inputs, but is given 1"));
  EXPECT_TRUE(Fails(f->Run({1.0, 0}, {y}), "input 0 is f64[2], but its buffer holds 1 float64"));
  EXPECT_TRUE(Fails(f->Run({x, 0}, {single}), "output 0 is f64[], but its buffer holds 1 float32"));
  EXPECT_TRUE(Fails(f->Run({x, 0}, {x[1]}), "overlaps"));
  EXPECT_TRUE(Fails(f->Run({x, 7}, {y}), "7"));
  EXPECT_TRUE(Succeeds(f->Run({x, 1}, {y})));
  EXPECT_EQ(y, 6);
  EXPECT_TRUE(Fails(Jit([](const Tensor& n) { return Range(n); }).Compile(3).status(), "a known shape"));
}

}  // namespace
}  // namespace loopgrad::testing
