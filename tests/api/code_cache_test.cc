// What sessions and Jit functions keep between calls, and who waits while it is compiled.

#include "loopgrad/code_cache.h"

#include <gtest/gtest.h>

#include <latch>
#include <map>
#include <string>
#include <thread>

#include "loopgrad/engines.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/transforms/extract.h"

namespace loopgrad::internal {
namespace {

// The code for a key is that key, and the bound is 100 bytes.
class SmallCache : public ::testing::Test {
 protected:
  using Cache = CodeCache<char, char>;

  Cache::Result Add(char key, int64_t bytes, RunContext* run = nullptr) {
    const auto compile = [&](const ChargeBytes& charge) -> Cache::Result {
      compiled_ += key;
      charges_[key] = charge;
      charge(bytes);
      return std::make_shared<const char>(key);
    };
    return cache_->FindOrCompile(key, compile, run);
  }

  void AddEach(const std::string& keys, int64_t bytes) {
    for (const char key : keys) EXPECT_EQ(*Add(key, bytes).value(), key);
  }

  // It uses them in the order of the alphabet.
  std::string Kept() const {
    std::string keys;
    for (char key = 'a'; key <= 'z'; ++key) {
      if (cache_->Find(key)) keys += key;
    }
    return keys;
  }

  // Returns once another thread is compiling `key`. That gives `result` once `may_end_` is counted down.
  std::jthread StartCompiling(char key, const Cache::Result& result) {
    std::jthread thread([this, key, result] {
      const auto compile = [&](const ChargeBytes& /*charge*/) {
        has_started_.count_down();
        may_end_.wait();
        return result;
      };
      EXPECT_EQ(cache_->FindOrCompile(key, compile, nullptr), result);
    });
    has_started_.wait();
    return thread;
  }

  std::shared_ptr<Cache> cache_ = std::make_shared<Cache>(100);
  std::string compiled_;
  std::map<char, ChargeBytes> charges_;
  std::latch has_started_{1};
  std::latch may_end_{1};
};

TEST_F(SmallCache, DropsOnlyTheLeastRecentlyUsed) {
  AddEach("abcdae", 25);
  EXPECT_EQ(compiled_, "abcde");
  EXPECT_EQ(Kept(), "acde");
  AddEach("f", 50);
  EXPECT_EQ(Kept(), "def");
}

TEST_F(SmallCache, KeepsAnOversizedEntryUntilTheNext) {
  AddEach("a", 1);
  AddEach("b", 500);
  EXPECT_EQ(Kept(), "b");
  AddEach("cd", 1);
  EXPECT_EQ(Kept(), "cd");
}

TEST_F(SmallCache, CountsWhatIsCompiledLater) {
  AddEach("abc", 30);
  charges_['a'](20);
  EXPECT_EQ(Kept(), "ac");
}

TEST_F(SmallCache, IgnoresTheChargesOfDroppedCode) {
  AddEach("a", 60);
  const ChargeBytes stale = charges_['a'];
  AddEach("b", 60);
  AddEach("a", 10);
  stale(500);
  EXPECT_EQ(Kept(), "ab");
  const std::weak_ptr<Cache> gone = std::exchange(cache_, nullptr);
  EXPECT_TRUE(gone.expired());
  stale(500);
}

TEST_F(SmallCache, ServesOtherKeysWhileOneCompilesAndKeepsThatOne) {
  std::jthread other = StartCompiling('a', std::make_shared<const char>('a'));
  AddEach("bcc", 100);
  may_end_.count_down();
  AddEach("a", 1);
  other.join();
  EXPECT_EQ(compiled_, "bc");
  EXPECT_EQ(Kept(), "ac");
}

TEST_F(SmallCache, LetsAWaitingRunBeCancelledOrTimeOut) {
  const std::jthread other = StartCompiling('a', std::make_shared<const char>('a'));
  SharedState shared;
  RunContext cancelled(shared, {});
  shared.Cancel();
  EXPECT_EQ(Add('a', 1, &cancelled).status().code(), absl::StatusCode::kCancelled);
  RunContext late(shared, {.timeout = absl::ZeroDuration()});
  EXPECT_EQ(Add('a', 1, &late).status().code(), absl::StatusCode::kDeadlineExceeded);
  may_end_.count_down();
  EXPECT_EQ(compiled_, "");
}

TEST_F(SmallCache, DoesNotKeepAFailure) {
  const std::jthread other = StartCompiling('a', absl::InternalError("no code"));
  may_end_.count_down();
  AddEach("aa", 1);
  EXPECT_EQ(compiled_, "a");
}

// Compiles the tensor "y" of `graph` for the scalar "x", and adds what that charges to `bytes`.
Compiled CompileCounting(const Graph& graph, Engine engine, int64_t& bytes) {
  const FuncGraph& root = RootOf(graph);
  const std::vector<FedTensor> fed = {{root.FindTensor("x").value(), Type::Tensor(kFloat64, Dims())}};
  const std::vector<Port> fetched = {root.FindTensor("y").value()};
  const auto charge = [&bytes](int64_t more) { bytes += more; };
  const Function function = Extract(root, fed, fetched, {}).value();
  return CompileFor({.engine = engine}, function, std::make_shared<ScratchPool>(), charge, nullptr).value();
}

TEST(CodeSize, HasMachineCodeAndFoldedConstantsButNotTheGraphsOwn) {
  constexpr int64_t kCount = 4096;
  constexpr int64_t kConstantBytes = kCount * 8;
  const auto bytes_of = [](bool folds, Engine engine) {
    const Tensor table = Ones({kCount}) * 3;
    Graph graph;
    const GraphScope scope(graph);
    Output("y", Placeholder("x", kFloat64, {}) * (folds ? Sqrt(table) : table));
    int64_t bytes = 0;
    CompileCounting(graph, engine, bytes);
    return bytes;
  };
  EXPECT_LT(bytes_of(false, Engine::kInterpreter), kConstantBytes);
  EXPECT_GT(bytes_of(true, Engine::kInterpreter), kConstantBytes);
  EXPECT_GT(bytes_of(false, Engine::kNative), bytes_of(false, Engine::kInterpreter));
}

TEST(CodeSize, GrowsWithTheCarefulFallback) {
  Graph graph;
  {
    const GraphScope scope(graph);
    const Tensor x = Placeholder("x", kFloat64, {});
    Output("y", Gradient(Where(x > 0, Sqrt(x), x), x));
  }
  int64_t bytes = 0;
  const Compiled compiled = CompileCounting(graph, Engine::kInterpreter, bytes);
  const int64_t plain_bytes = bytes;
  SharedState shared;
  RunContext run(shared, {});
  EXPECT_TRUE(compiled.executable->Run({Array::Scalar(kFloat64, 4)}, run).ok());
  EXPECT_EQ(bytes, plain_bytes);
  EXPECT_TRUE(compiled.executable->Run({Array::Scalar(kFloat64, -4)}, run).ok());
  EXPECT_GT(bytes, plain_bytes);
}

TEST(JitCache, KeepsHundredsOfShapes) {
  int traces = 0;
  const auto f = Jit([&](const Tensor& x) { return x + ++traces; }, {.engine = Engine::kInterpreter});
  for (int call = 0; call < 600; ++call) ASSERT_TRUE(f(Ones({call % 300})).ok());
  EXPECT_EQ(traces, 300);
}

TEST(JitCache, ServesAnotherThreadWhileItTraces) {
  std::function<Tensor(const Tensor&)> f;
  f = Jit([&](const Tensor& x) {
    if (x.shape() == Shape({2}))
      std::jthread([&] { EXPECT_EQ(f(Constant(3.0)).Item<double>().value_or(0), 6); }).join();
    return x + x;
  });
  EXPECT_TRUE(f(Ones({2})).ok());
}

TEST(JitCache, LetsAFunctionCallItself) {
  int depth = 0;
  std::function<Tensor(const Tensor&)> f;
  f = Jit([&](const Tensor& x) { return ++depth < 3 ? 2 * f(x) : x; });
  EXPECT_EQ(f(Constant(1.0)).Item<double>().value_or(0), 4);
}

TEST(JitCache, RefusesToCompileAFunctionWithinItsOwnTrace) {
  const Tensor one = Constant(1.0);
  std::function<absl::Status()> compile;
  const auto f = Jit([&](const Tensor& x) {
    EXPECT_EQ(compile().code(), absl::StatusCode::kInvalidArgument);
    return x;
  });
  compile = [&] { return f.Compile(one).status(); };
  EXPECT_TRUE(compile().ok());
}

}  // namespace
}  // namespace loopgrad::internal
