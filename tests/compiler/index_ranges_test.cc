// The checks of indices that are left out, and those that must stay.

#include <cstdint>
#include <limits>
#include <random>

#include "gmock/gmock.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using Index = std::function<Tensor(const Tensor&)>;

TEST(IndexRanges, SpareTheChecksOfCountersThatTheirLoopsKeepInRange) {
  const auto checks = [](int trips, const std::function<Tensor(const Tensor& i)>& index) {
    const Program program = [&](const Tensors& x) {
      const auto step = [&](const Tensor& i, const Tensor& h) { return Sin(h) + x[0][index(i)]; };
      return Tensors{For(0, Minimum(x[1], trips), step, 0.0)};
    };
    const Tensors inputs = {Noise({100}), Constant(999)};
    const bool is_in_range = program(inputs)[0].ok();
    EXPECT_EQ(RunNatively(program, inputs).ok(), is_in_range) << trips;
    return InLoops(program, inputs, "check").size();
  };
  EXPECT_EQ(checks(100, [](const Tensor& i) { return i; }), 0);
  EXPECT_EQ(checks(101, [](const Tensor& i) { return i; }), 1);
  EXPECT_EQ(checks(50, [](const Tensor& i) { return 99 - 2 * i; }), 0);
  EXPECT_EQ(checks(101, [](const Tensor& i) { return 99 - 2 * i; }), 1);
  EXPECT_EQ(checks(999, [](const Tensor& i) { return i * 7 % 100; }), 0);
  EXPECT_EQ(checks(999, [](const Tensor& i) { return i / 9; }), 1);
  EXPECT_EQ(checks(3, [](const Tensor& i) { return i * (1 << 30) / (1 << 24); }), 1);
}

// Particles that move by what a table of 60 has at their cells, and by what they all put there.
Program Particles(const Index& index) {
  return [index](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& places) {
      const Tensor cells = index(Cast(Floor(places), kInt32));
      return places + Take(x[1] + 0.01 * SegmentSum(places, cells, 60), cells);
    };
    return Tensors{For(0, 3, step, x[0])};
  };
}

TEST(IndexRanges, SpareTheChecksOfTensorsThatAreWrappedOrClipped) {
  const Tensors inputs = {200 * Noise({300}), Noise({60})};
  const std::vector<Index> safe = {
      [](const Tensor& i) { return i % 60; }, [](const Tensor& i) { return (i % 60 + 1) % 60; },
      [](const Tensor& i) { return (i % 60 - 1) % 60; }, [](const Tensor& i) { return Clip(i, 0, 58) + 1; },
      [](const Tensor& i) { return i % 6 * 10 + Clip(i, 0, 9); }};
  for (const Index& index : safe) {
    EXPECT_THAT(InLoops(Particles(index), inputs, "check"), ::testing::IsEmpty());
    EXPECT_TRUE(Succeeds(AgreesWithKernels(Particles(index), inputs)));
  }
  const std::vector<Index> unsafe = {[](const Tensor& i) { return i % 61; }, [](const Tensor& i) { return i % 60 - 1; },
                                     [](const Tensor& i) { return Clip(i, 0, 59) + 1; },
                                     [](const Tensor& i) { return TruncateMod(i, 60); }};
  for (const Index& index : unsafe) EXPECT_TRUE(Fails(RunNatively(Particles(index), inputs).status(), "out of range"));
}

TEST(IndexRanges, AreKeptForEachCoordinate) {
  const auto wrapped_at = [](int rows, int columns) -> Program {
    return [=](const Tensors& x) {
      const auto step = [&](const Tensor& /*i*/, const Tensor& places) {
        const Tensor cells =
            (Cast(Floor(places), kInt32) + Constant<int32_t>({0, 1}, {2})) % Constant<int32_t>({rows, columns}, {2});
        return places + Gather(x[1], cells);
      };
      return Tensors{For(0, 3, step, x[0])};
    };
  };
  const Tensors inputs = {200 * Noise({300, 2}), Noise({7, 11, 2})};
  EXPECT_THAT(InLoops(wrapped_at(7, 11), inputs, "check"), ::testing::IsEmpty());
  EXPECT_TRUE(Succeeds(AgreesWithKernels(wrapped_at(7, 11), inputs)));
  EXPECT_TRUE(Fails(RunNatively(wrapped_at(11, 7), inputs).status(), "out of range"));
}

TEST(IndexRanges, OfALoopsStateAreCheckedAgainAfterIt) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& cells, const Tensor& sum) {
      return std::pair(cells + 1, sum + Take(x[0], cells));
    };
    const auto [cells, sum] = For(0, 3, step, std::pair(Range(200) % 58, Zeros({200})));
    return Tensors{sum + Take(x[0], cells)};
  };
  EXPECT_TRUE(Fails(RunNatively(program, {Noise({60})}).status(), "index 60 is out of range"));
}

Tensor RandomFormula(const Tensor& x, int depth, std::mt19937& dice) {
  constexpr int32_t kNumbers[] = {-7, -1, 1, 2, 5, 11, 1 << 30, std::numeric_limits<int32_t>::max()};
  if (depth == 0) return dice() % 4 == 0 ? Range(Size(x)) - 3 : x;
  const Tensor a = RandomFormula(x, depth - 1, dice);
  const int32_t number = kNumbers[dice() % std::size(kNumbers)];
  const Tensor b = RandomFormula(x, depth / 2, dice);
  const Tensors results = {a % number,
                           a % (b % 3 + 1),
                           TruncateMod(a, number),
                           a + number,
                           a - b,
                           a * number,
                           Maximum(a, b),
                           Minimum(a, number),
                           Where(a < b, a + number, a),
                           Clip(a, -4, 9),
                           FloorDiv(a, number),
                           Where(a < number, a, a - b),
                           Pad(a[Slice(1, kOpen)], {{0, 1}})};
  return results[dice() % results.size()];
}

TEST(IndexRanges, ChangeNoResultOfIntegers) {
  const Tensor numbers = Concatenate({Range(-80, 80), Constant<int32_t>({INT32_MIN, INT32_MAX, 1 << 30}, {3})});
  const Program program = [](const Tensors& x) {
    std::mt19937 dice(1);
    Tensors results;
    for (int i = 0; i < 150; ++i) results.push_back(RandomFormula(x[0], 4, dice));
    return results;
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {numbers})));
}

template <typename T>
void ExpectExactQuotients() {
  constexpr T kMost = std::numeric_limits<T>::max();
  std::vector<T> numbers = {-kMost - 1, kMost, kMost - 1, -1, 1, 3, -7, 49};
  for (int shift = 3; shift < std::numeric_limits<T>::digits; shift += 7)
    numbers.insert(numbers.end(),
                   {(T{1} << shift) - 1, T{1} << shift, -(T{1} << shift) - 1, 49 * (T{1} << (shift / 2))});
  const Tensor x = Constant<T>(numbers, {std::ssize(numbers)});
  const Program program = [](const Tensors& given) {
    const Tensor a = ExpandDims(given[0], 1);
    return Tensors{FloorDiv(a, given[0]), a % given[0], TruncateDiv(a, given[0]), TruncateMod(a, given[0]),
                   given[0] % 49};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {x})));
}

TEST(IntegerDivision, OfVectorsIsExactForEveryMagnitude) {
  ExpectExactQuotients<int32_t>();
  ExpectExactQuotients<int64_t>();
}

}  // namespace
}  // namespace loopgrad::testing
