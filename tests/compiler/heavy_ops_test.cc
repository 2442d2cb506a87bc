// Convolutions, pooling, determinants and the largest elements, against their kernels, in registers and in memory.

#include <cmath>

#include "gtest/gtest.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

void ExpectCompiledLikeKernels(const Program& program, const Tensors& inputs) {
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs))) << inputs[0].shape().ToString();
  const internal::Function function = Optimized(program, inputs);
  const auto lowered = internal::native::LowerAndPlan(*function, {});
  for (const auto& fallback : lowered.value().fallbacks) {
    ADD_FAILURE() << fallback.op << " is not compiled";
  }
}

// Eager derivatives come from the kernels. The second ones take in the ops that only derivatives have.
Program WithDerivatives(const std::function<Tensor(const Tensors&)>& function) {
  return [function](const Tensors& x) {
    const auto loss = [&](const Tensors& given) { return Sum(Sin(function(given))); };
    const auto steepness = [&](const Tensors& given) { return Sum(Square(Grad(loss)(given)[0])); };
    Tensors results = Grad(loss)(x);
    results.push_back(Grad(steepness)(x)[0]);
    results.push_back(function(x));
    return results;
  };
}

TEST(Windows, Convolve) {
  const ConvOptions ways[] = {{.strides = {2, 1}, .same_size = true}, {.dilations = {1, 2}}};
  for (const ConvOptions& options : ways) {
    const Program plain = WithDerivatives([&](const Tensors& x) { return Conv2D(x[0], x[1], options); });
    ExpectCompiledLikeKernels(plain, {Noise({2, 9, 8, 3}), Noise({3, 2, 3, 5})});
    ExpectCompiledLikeKernels(plain, {Noise({1, 4, 3, 4}), Noise({2, 2, 2, 6})});
    const Program depthwise = WithDerivatives([&](const Tensors& x) { return DepthwiseConv2D(x[0], x[1], options); });
    ExpectCompiledLikeKernels(depthwise, {Noise({2, 7, 6, 3}), Noise({2, 3, 3, 2})});
  }
}

TEST(Windows, ConvolveSingleChannelsAsStencils) {
  const ConvOptions ways[] = {{}, {.dilations = {1, 2}, .same_size = true}};
  for (const ConvOptions& options : ways) {
    const Program plain = WithDerivatives([&](const Tensors& x) { return Conv2D(x[0], x[1], options); });
    ExpectCompiledLikeKernels(plain, {Noise({2, 13, 21, 1}), Noise({3, 2, 1, 1})});
    ExpectCompiledLikeKernels(plain, {Noise({1, 1, 11, 1}), Noise({1, 5, 1, 1})});
    const Program depthwise = WithDerivatives([&](const Tensors& x) { return DepthwiseConv2D(x[0], x[1], options); });
    ExpectCompiledLikeKernels(depthwise, {Noise({1, 7, 9, 3}), Noise({2, 2, 3, 1})});
  }
}

TEST(Windows, Pool) {
  const PoolOptions ways[] = {{}, {.window = {3, 2}, .strides = {{2, 1}}, .same_size = true}};
  for (const PoolOptions& options : ways) {
    const auto both = [&](const Tensors& x) { return MaxPool(x[0], options) + 2 * AvgPool(x[0], options); };
    ExpectCompiledLikeKernels(WithDerivatives(both), {Round(2 * Noise({2, 9, 7, 3}))});
    ExpectCompiledLikeKernels(WithDerivatives(both), {Noise({1, 4, 3, 1})});
  }
}

TEST(Windows, RouteTheGradientToTheFirstNaNOrInfinity) {
  const Tensor noise = Noise({1, 9, 7, 2});
  const Program slopes = [](const Tensors& x) {
    return Tensors{
        Grad([](const Tensor& images) { return MaxPool(images, {.window = {3, 3}, .same_size = true}); })(x[0])};
  };
  ExpectCompiledLikeKernels(slopes, {Where(noise > 0.8, NAN, Where(noise < 0.7, -HUGE_VAL, noise))});
}

TEST(Determinants, OfAnyOrderAndBatch) {
  const Program both = [](const Tensors& x) { return Tensors{Det(x[0]), LogAbsDet(x[0])}; };
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{1, 1}, {2, 2}, {5, 5}, {3, 2, 2}, {2, 13, 13}}) {
    ExpectCompiledLikeKernels(both, {Noise(sizes)});
  }
  const Tensor m = Noise({4, 4});
  for (const Tensor& odd : {SetRow(m, 3, m[0]), SetRow(m, 1, Zeros({4})), SetRow(m, 2, m[2] * NAN)}) {
    ExpectCompiledLikeKernels(both, {odd});
  }
  EXPECT_EQ(RunNatively(both, {SetRow(m, 3, m[0])}).value()[0].Item<double>().value(), 0);
}

TEST(Orders, GiveTheLargestWithNaNFirstAndTiesByIndex) {
  const Program top = [](const Tensors& x) {
    const auto [values, indices] = TopK(x[0], 3);
    return Tensors{values, indices};
  };
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{3}, {2, 7}, {5, 41}}) {
    const Tensor noise = Noise(sizes);
    ExpectCompiledLikeKernels(top, {Where(noise > 0.9, NAN, Where(noise < -0.5, -HUGE_VAL, Round(3 * noise)))});
    ExpectCompiledLikeKernels(top, {Cast(4 * noise, kInt32)});
  }
}

TEST(Orders, RunAlongLongAxes) {
  const Program totals = [](const Tensors& x) {
    return Tensors{Cumprod(1 + x[0] / 9, 1, {.exclusive = true}), Cumprod(x[0], 0, {.reverse = true}), Cumsum(x[0], 1)};
  };
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{3, 5}, {1, 300}, {70, 90}}) {
    ExpectCompiledLikeKernels(totals, {Noise(sizes)});
  }
}

TEST(Checks, OfNumbersHaveTheKernelsWords) {
  const Program check = [](const Tensors& x) { return Tensors{CheckNumerics(x[0] / x[1], "costs $1")}; };
  ExpectCompiledLikeKernels(check, {Noise({99}), Constant(2.0)});
  EXPECT_TRUE(Fails(RunNatively(check, {Ones({99}), Constant(0.0)}).status(), "costs $1: the tensor holds Inf"));
  EXPECT_TRUE(Fails(RunNatively(check, {Eye(2), Constant(0.0)}).status(), "holds NaN and Inf"));
}

TEST(EmptyTensors, NeedNoKernel) {
  const Program program = [](const Tensors& x) {
    const Tensor none = Sin(x[0](Slice(0, 0)));
    const auto add = [&](const Tensor& i, const Tensor& sum) { return sum + none[i]; };
    return Tensors{Concatenate({none, x[0], none}, 0), Pad(none, {{1, 2}, {0, 0}}), Sum(none, 0),
                   MatMul(none, none, {.transpose_a = true}), For(0, 0, add, x[0][0])};
  };
  ExpectCompiledLikeKernels(program, {Noise({4, 30})});
}

}  // namespace
}  // namespace loopgrad::testing
