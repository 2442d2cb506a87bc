// Maps random programs over awkward numbers of problems. The reference is the interpreter, on a loop that is made to
// look dependent, so it shares neither the lanes nor the way that the gradient is built. To try other seeds:
//
//   bazel test //tests/random:mapped_programs_test --test_env=LOOPGRAD_SEEDS=1000-3000 --test_timeout=9999

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "loopgrad/loopgrad.h"
#include "tests/random/dice.h"
#include "tests/random/expressions.h"
#include "tests/random/programs.h"
#include "tests/support/comparisons.h"
#include "tests/support/cpus.h"

namespace loopgrad::testing {
namespace {

class MappedProgram {
 public:
  explicit MappedProgram(int seed) : random_(MakeRandomProgram(seed, Use::kMapped)), reverses_twice_(seed % 3 == 0) {
    Dice dice(seed + 77);
    const int64_t count = dice.OneIn(10) ? dice.Pick({0, 1, 2}) : dice.Pick({5, 7, 8, 13, 17, 33, 37, 67});
    for (const Tensor& input : random_.inputs) {
      is_mapped_.push_back(inputs_.empty() || !dice.OneIn(3));
      Extents sizes = input.shape().dims();
      sizes.insert(sizes.begin(), count);
      const Tensor rows = RandomConstant(dice, sizes);
      inputs_.push_back(!is_mapped_.back()        ? input
                        : input.dtype() == kInt32 ? Cast(Abs(Sin(9 * rows)) * 3.9, kInt32)
                                                  : rows);
    }
  }

  // The results, the gradient, and a second derivative.
  absl::StatusOr<Tensors> Run(Engine engine, bool is_independent) const {
    size_t count = 0;
    const auto program = [&](const Tensors& inputs) {
      Tensors all = WithDerivatives(Solve(inputs, is_independent), {inputs.begin(), inputs.end() - 1});
      count = all.size();
      return all;
    };
    const Graph graph = TraceProgram(program, inputs_);
    return Session(graph, {.engine = engine}).Run(NumberedFeeds("x", inputs_), Numbered("y", count));
  }

 private:
  Tensors Solve(const Tensors& inputs, bool is_independent) const {
    Tensors rows;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_mapped_[i]) rows.push_back(inputs[i]);
    }
    const auto solve = [&](const Tensors& own) {
      Tensors arguments = inputs;
      for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
        if (is_mapped_[i]) arguments[i] = own[next++];
      }
      return random_.program(arguments);
    };
    if (is_independent) return Map(solve, rows);
    const auto in_turn = [&](const Tensors& own, const Tensor& state) { return std::pair(Sin(state), solve(own)); };
    const auto [state, results] = Scan(in_turn, rows, 0.0);
    Tensors tied = results;
    tied[0] += state;
    return tied;
  }

  Tensors WithDerivatives(Tensors results, const Tensors& xs) const {
    Tensor loss = Constant(0.0);
    for (const Tensor& result : results) loss += Sum(Sin(result));
    const Tensors gradients = Gradients(loss, xs);
    Tensors directions;
    for (const Tensor& x : xs) directions.push_back(Cos(x));
    const Tensors second = reverses_twice_ ? Vjp(gradients, xs, directions) : Jvp(gradients, xs, directions);
    results.insert(results.end(), gradients.begin(), gradients.end());
    results.insert(results.end(), second.begin(), second.end());
    return results;
  }

  RandomProgram random_;
  bool reverses_twice_;
  std::vector<bool> is_mapped_;
  Tensors inputs_;
};

class MappedPrograms : public ::testing::TestWithParam<int> {};

TEST_P(MappedPrograms, AgreeWithTheInterpreter) {
  const MappedProgram program(GetParam());
  const absl::StatusOr<Tensors> expected = program.Run(Engine::kInterpreter, /*is_independent=*/false);
  ASSERT_TRUE(Succeeds(expected.status()));
  const std::vector<std::string> cpus = RunnableCpus();
  const ForCpu cpu(cpus[GetParam() / 3 % cpus.size()]);
  const absl::StatusOr<Tensors> actual = program.Run(Engine::kNative, /*is_independent=*/true);
  ASSERT_TRUE(Succeeds(actual.status()));
  for (size_t i = 0; i < expected->size(); ++i) {
    EXPECT_TRUE(Succeeds(Compare((*actual)[i], (*expected)[i], Tolerance{1e-7, 1e-8}))) << "result " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(, MappedPrograms, ::testing::ValuesIn(Seeds("0-36")), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace loopgrad::testing
