// Random loops on tensors that are large enough to be stored by columns, unrolled, tiled and shared among the cores,
// against the interpreter. To try other seeds:
//
//   bazel test //tests/random:field_programs_test --test_env=LOOPGRAD_SEEDS=1000-3000 --test_timeout=9999

#include <gtest/gtest.h>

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

// Makes fields, which have a row of `width` numbers for each of many points, from earlier ones.
class Fields {
 public:
  // The inputs are two fields, a number for each point, and a few rows.
  Fields(Dice& dice, const Tensors& inputs, const Tensor& state, int width, bool has_pairs)
      : dice_(dice), inputs_(inputs), fields_({inputs[1], state}), width_(width), has_pairs_(has_pairs) {}

  Tensor Next() {
    const Tensor x = dice_.OneIn(3) ? dice_.Pick(fields_) : fields_.back();
    const Tensor y = dice_.Pick(fields_);
    return fields_.emplace_back(dice_.OneIn(3) ? Shifted(x, y) : dice_.OneIn(2) ? ByRows(x, y) : Across(x, y));
  }

 private:
  static Tensor RowSums(const Tensor& x) { return Sum(x, -1, {.keep_dims = true}); }

  Tensor Shifted(const Tensor& x, const Tensor& y) {
    const int by = dice_.Pick({1, 1, 2, 9});
    const Tensor flux = Sin(x[Slice(by, kOpen)] - y[Slice(kOpen, -by)]);
    switch (dice_.Below(9)) {
      case 0:
        return Roll(x, by) - Roll(x, -1) * y;
      case 1:
        return Pad(flux, {{by, 0}, {0, 0}}) - Pad(flux, {{0, by}, {0, 0}});
      case 2:
        return Pad(flux, {{1, by - 1}, {0, 0}}, 0.5) * y;
      case 3:
        return Concatenate({x[Slice(kOpen, 1)], flux, y[Slice(1, by)]}) + x;
      case 4: {
        const Tensor wider = Concatenate({x[Slice(kOpen, 1)], x, -y[Slice(-1, kOpen)]});
        return wider[Slice(2, kOpen)] * wider[Slice(kOpen, -2)];
      }
      case 5:
        return Roll(x, 1, 1) * Flip(y);
      case 6:
        return Roll(x, 1) + Roll(x, -by) + Roll(x, 1, 1) + Roll(x, -1, 1) - 4 * x * y;
      case 7: {
        const Tensor walled = Pad(x, {{by, by}, {0, 0}}, 0.5);
        return walled[Slice(2 * by, kOpen)] * y - walled[Slice(kOpen, -2 * by)] / (2 + Sin(y));
      }
      default:
        return SetRow(x, by, y[3]) + x(0, 1);
    }
  }

  Tensor ByRows(const Tensor& x, const Tensor& y) {
    switch (dice_.Below(6)) {
      case 0:
        return x / Sqrt(RowSums(x * x) + 1);
      case 1:
        return Softmax(x * y) - Max(y, 1, {.keep_dims = true});
      case 2:
        return Tanh(x) * inputs_[2](kAll, kNewAxis) + y / (2 + inputs_[3](0, 0));
      case 3: {
        Tensors columns;
        for (int k = 0; k < std::min(width_, 4); ++k) columns.push_back(x(kAll, k) * y(kAll, (k + 1) % width_));
        return Concatenate({Stack(columns, 1), y(kAll, Slice(std::ssize(columns), kOpen))}, 1);
      }
      case 4:
        return x - RowSums(Sin(x - RowSums(y) / width_)) / width_;
      default:
        return If(x(1, 0) > 0, [&] { return Sin(x) * y; }, [&] { return x; });
    }
  }

  Tensor Across(const Tensor& x, const Tensor& y) {
    const Tensor others = has_pairs_ && dice_.OneIn(2) ? y : inputs_[3];
    const Tensor gaps = x(kAll, kNewAxis) - others(kNewAxis);
    const Tensor distances = Sum(Square(gaps), 2) / width_;
    switch (dice_.Below(5)) {
      case 0:
        return x - Mean(x * y, 0) + Mean(y);
      case 1:
        return Mean(Exp(-distances)(kAll, kAll, kNewAxis) * gaps, 1);
      case 2:
        return y * Sin(Min(distances, 1, {.keep_dims = true})) + Mean(Min(distances, 0));
      case 3:
        return Sum(Softmax(-distances)(kAll, kAll, kNewAxis) * others, 1) + y;
      default:
        return Tanh(MatMul(MatMul(x, inputs_[3], {.transpose_b = true}), inputs_[3]) / width_);
    }
  }

  Dice& dice_;
  const Tensors& inputs_;
  Tensors fields_;
  int width_;
  bool has_pairs_;
};

class FieldPrograms : public ::testing::TestWithParam<int> {};

TEST_P(FieldPrograms, AgreeWithTheInterpreter) {
  Dice dice(GetParam());
  const int width = dice.Pick({2, 3, 3, 4, 7, 12, 70});
  const int64_t count = dice.Pick({37, 64, 100, 257, 1500, 4099});
  const int64_t few = dice.Pick({5, 12, 40});
  const Program program = [&](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& state) {
      Dice same(GetParam() + 1);
      Fields fields(same, x, state, width, /*has_pairs=*/count * count * width < 300'000);
      for (int steps = same.Below(4); steps > 0; --steps) fields.Next();
      return EnsureShape(Sin(state + fields.Next()), {-1, width});
    };
    const Tensor last = For(0, 3, step, x[0]);
    Tensors results = Gradients(Sum(last * x[1]), x);
    results.push_back(last);
    return results;
  };
  const auto inputs_for = [&](int64_t n) {
    return Tensors{RandomConstant(dice, {n, width}), RandomConstant(dice, {n, width}), RandomConstant(dice, {n}),
                   RandomConstant(dice, {few, width})};
  };
  const bool is_general = dice.OneIn(3);
  const Tensors inputs = inputs_for(count);
  const Graph graph = TraceProgram(program, inputs, is_general ? Declared::kRanks : Declared::kSizes);
  const Names fetches = Numbered("y", inputs.size() + 1);
  const auto expected = Session(graph, {.engine = Engine::kInterpreter}).Run(NumberedFeeds("x", inputs), fetches);
  ASSERT_TRUE(Succeeds(expected.status()));

  const ForCpu cpu(dice.OneIn(2) ? "" : dice.Pick(RunnableCpus()));
  Session native(graph, {.engine = Engine::kNative});
  if (is_general) {
    ASSERT_TRUE(Succeeds(native.Prepare(NumberedFeeds("x", inputs_for(count + 5)), fetches).status()));
  }
  const auto actual = native.Run(NumberedFeeds("x", inputs), fetches);
  ASSERT_TRUE(Succeeds(actual.status()));
  for (size_t i = 0; i < fetches.size(); ++i) {
    EXPECT_TRUE(Succeeds(Compare((*actual)[i], (*expected)[i], Tolerance{1e-8, 1e-8}))) << "result " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(, FieldPrograms, ::testing::ValuesIn(Seeds("0-30")), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace loopgrad::testing
