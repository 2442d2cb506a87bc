// Float32 sums of millions of terms, on both engines, against the same program in float64.

#include <algorithm>
#include <array>
#include <random>

#include "gtest/gtest.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

using Sizes = std::vector<int64_t>;

// Terms that are nearly equal are the worst, as their rounding errors all point one way.
Tensor Terms(const Sizes& sizes) {
  const int64_t count = internal::CountElements(sizes).value();
  const Tensor period = Noise({1009}, kFloat32) * 1e-4 + 0.3;
  return Reshape(Reshape(BroadcastTo(period, Sizes{count / 1009 + 1, 1009}), {-1})(Slice(kOpen, count)), sizes);
}

void ExpectAccurate(const Program& program, const Tensors& inputs, double tolerance = 5e-6) {
  Tensors wide;
  for (const Tensor& x : inputs) wide.push_back(x.dtype() == kFloat32 ? Cast(x, kFloat64) : x);
  const Tensors expected = RunOn(Engine::kInterpreter, program, wide).value();
  for (const Engine engine : kEngines) {
    const Tensors actual = RunOn(engine, program, inputs).value();
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(Succeeds(Compare(Cast(actual[i], kFloat64), expected[i], Tolerance{tolerance, 0})))
          << "result " << i << " on " << engine;
    }
  }
}

class LongSums : public ::testing::Test {
 protected:
  int64_t Between(int64_t low, int64_t high) { return low + static_cast<int64_t>(generator_() % (high - low + 1)); }

  // Some short axes, and in any place one that brings the elements to a few million.
  Sizes RandomSizes() {
    Sizes sizes(Between(0, 3));
    for (int64_t& size : sizes) size = Between(0, 3) == 0 ? Between(17, 70) : Between(2, 9);
    const int64_t longest = Between(1'000'000, 3'000'000) / internal::CountElements(sizes).value();
    sizes.insert(sizes.begin() + Between(0, std::ssize(sizes)), longest);
    return sizes;
  }

 private:
  std::mt19937 generator_{11};
};

TEST_F(LongSums, AlongRandomAxes) {
  for (int trial = 0; trial < 12; ++trial) {
    const Sizes sizes = RandomSizes();
    Sizes axes;
    for (int axis = 0; axis < std::ssize(sizes); ++axis) {
      if (sizes[axis] == std::ranges::max(sizes) || Between(0, 1) == 0) axes.push_back(axis);
    }
    SCOPED_TRACE(::testing::PrintToString(sizes) + " along " + ::testing::PrintToString(axes));
    const Program program = [&](const Tensors& x) {
      return Tensors{Sum(x[0], axes), Mean(Square(x[0] + x[1])), Sum(Transpose(x[0])(Slice(kOpen, kOpen, 2)))};
    };
    ExpectAccurate(program, {Terms(sizes), Terms({sizes.back()})});
  }
}

TEST_F(LongSums, InProductsOfRandomThinMatrices) {
  for (int trial = 0; trial < 10; ++trial) {
    const int64_t rows = trial % 3 == 0 ? 1 : Between(2, 9);
    const int64_t columns = trial % 4 == 0 ? 1 : Between(2, 19);
    const int64_t depth = Between(2'000'000, 4'000'000) / std::max(rows, columns);
    const bool turns_left = Between(0, 1) == 0;
    const bool turns_right = Between(0, 1) == 0;
    SCOPED_TRACE(::testing::PrintToString(std::tuple(rows, depth, columns, turns_left, turns_right)));
    const Program program = [&](const Tensors& x) {
      return Tensors{MatMul(x[0], x[1], {.transpose_a = turns_left, .transpose_b = turns_right}) + x[2]};
    };
    ExpectAccurate(program,
                   {Terms(turns_left ? Sizes{depth, rows} : Sizes{rows, depth}),
                    Terms(turns_right ? Sizes{columns, depth} : Sizes{depth, columns}), Terms({columns}) * 1000},
                   1e-5);
  }
}

TEST_F(LongSums, ThatRunOrFallIntoSegments) {
  const Program program = [](const Tensors& x) {
    const Tensor labels = Range(500'009) % 3;
    return Tensors{Cumsum(x[0])(Slice(kOpen, kOpen, 997)), SegmentSum(x[0], labels, 3),
                   Gradient(Take(x[1], labels) * x[0](kAll, 0), x[1])};
  };
  ExpectAccurate(program, {Terms({500'009, 2}), Terms({5})});
}

TEST_F(LongSums, OverThePixelsOfImages) {
  const Program program = [](const Tensors& x) {
    return Tensors{AvgPool(x[0], {.window = {600, 500}}), Gradient(DepthwiseConv2D(x[0], x[1]), x[1]),
                   Gradient(Conv2D(x[0], x[1]), x[1])};
  };
  ExpectAccurate(program, {Terms({1, 600, 500, 2}), Terms({1, 1, 2, 1})}, 1e-5);
}

using Step = std::function<Tensor(const Tensor& i, const Tensor& h, const Tensor& w)>;

// The state forgets its past, so that the sum over the trips is all that loses accuracy.
Program GradientOverTrips(const Step& step, int checkpoints = 0) {
  return [=](const Tensors& x) {
    const auto trip = [&](const Tensor& i, const Tensor& h, const Tensor& loss) {
      const Tensor next = step(i, h, x[2]);
      return std::tuple(next, loss + Sum(next));
    };
    const Tensor zero = Constant(0, x[1].dtype());
    return Tensors{
        Gradient(std::get<1>(For(0, x[0], trip, std::tuple(x[1], zero), {.checkpoints = checkpoints})), x[2])};
  };
}

TEST_F(LongSums, OverTheTripsThatShareAParameter) {
  const Step scaled = [](auto&, auto& h, auto& w) { return 0.5 * h * w + 0.7; };
  for (const int trips : {0, 5, 128, 20'001}) {
    ExpectAccurate(GradientOverTrips(scaled), {Constant(trips), Terms({3}), Terms({})});
  }
  ExpectAccurate(GradientOverTrips(scaled), {Constant(20'001), Terms({100}), Terms({100})});
  ExpectAccurate(GradientOverTrips(scaled, 100), {Constant(10'001), Terms({3}), Terms({3})});
  const Step recurrent = [](auto&, auto& h, auto& w) { return 0.01 * MatMul(h, w) + 0.7; };
  for (const int64_t batch : {1, 13}) {
    ExpectAccurate(GradientOverTrips(recurrent), {Constant(20'001), Terms({batch, 24}), Terms({24, 24})});
  }
}

TEST_F(LongSums, OverTripsThatBranchNestOrPickRows) {
  const Step branching = [](auto& i, auto& h, auto& w) {
    return If(i % 3 == 0, [&] { return 0.5 * h; }, [&] { return 0.5 * h * w + 0.7; });
  };
  ExpectAccurate(GradientOverTrips(branching), {Constant(20'001), Terms({3}), Terms({3})});
  const Step nested = [](auto&, auto& h, auto& w) {
    return For(0, 50, [&](const Tensor&, const Tensor& y) { return y + w / 64; }, 0.5 * h);
  };
  ExpectAccurate(GradientOverTrips(nested), {Constant(500), Terms({3}), Terms({3})});
  const Step picking = [](auto& i, auto& h, auto& w) { return 0.5 * h * w[i % 2] + 0.7; };
  ExpectAccurate(GradientOverTrips(picking), {Constant(20'001), Terms({100}), Terms({50, 100})});
  const Step reading_one = [](auto&, auto& h, auto& w) { return 0.5 * h * w[7] + 0.7; };
  ExpectAccurate(GradientOverTrips(reading_one), {Constant(20'001), Terms({}), Terms({500})});
}

TEST_F(LongSums, ThatALoopReadsKeepTheirOrder) {
  float expected = 0;
  for (int i = 0; i < 10'000; ++i) expected += 0.1F;
  const Program program = [](const Tensors& x) {
    return Tensors{For(0, 10'000, [&](const Tensor&, const Tensor& sum) { return Abs(sum) + x[0]; }, 0.0F)};
  };
  for (const Engine engine : kEngines)
    EXPECT_EQ(RunOn(engine, program, {Constant(0.1F)}).value()[0].Item<float>().value(), expected);
}

}  // namespace
}  // namespace loopgrad::testing
