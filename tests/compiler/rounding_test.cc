// One value has one rounding: what cancels exactly in the interpreter does so in native code.

#include <cmath>

#include "gtest/gtest.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

// Scalars, vectors in registers, and a loop over memory.
constexpr int64_t kLengths[] = {3, 24, 201};

// Every result of `program` must be zero for inputs a, b, a, b.
void ExpectZeros(const Program& program) {
  for (const int64_t length : kLengths) {
    const DType dtype = length % 2 == 0 ? kFloat32 : kFloat64;
    const Tensor a = Noise({length}, dtype);
    const Tensor b = Noise({length}, dtype);
    const Tensors results = RunNatively(program, {a, b, a, b}).value();
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_TRUE(Succeeds(Compare(results[i], ZerosLike(results[i]), Tolerance{0, 0}))) << i << " of " << length;
    }
  }
}

TEST(Rounding, EqualProductsCancel) {
  ExpectZeros([](const Tensors& x) { return Tensors{x[0] * x[1] - x[2] * x[3], Sqrt(Square(x[0]) - Square(x[2]))}; });
  ExpectZeros([](const Tensors& x) { return Tensors{x[0] * x[1] + -(x[2] * x[3]), x[0] * x[0] + -x[2] * x[2]}; });
  ExpectZeros([](const Tensors& x) { return Tensors{x[0] * x[0] - Pow(x[2], 2), Sum(x[0] * x[1] - x[3] * x[2])}; });
}

TEST(Rounding, ExactQuotientsStayExact) {
  ExpectZeros([](const Tensors& x) {
    const Tensor divisor = Floor(x[0][0] * 0) + 49;
    const Tensor whole = Floor(x[1] * 1000);
    return Tensors{whole * divisor / divisor - whole, Min(1 - Abs(x[0]) / Max(Abs(x[2])))};
  });
}

TEST(Rounding, AVectorCrossedWithItselfIsZero) {
  ExpectZeros([](const Tensors& x) {
    const auto turned = [](const Tensor& v) { return Concatenate({v(Slice(1, kOpen)), v(Slice(kOpen, 1))}); };
    const auto outer = [](const Tensor& u, const Tensor& v) { return MatMul(u(kAll, kNewAxis), v(kNewAxis)); };
    return Tensors{x[0] * turned(x[2]) - turned(x[0]) * x[2], outer(x[0], x[1]) + outer(-x[2], x[3])};
  });
}

TEST(Rounding, ProductsCancelAcrossLoopsAndBranches) {
  ExpectZeros([](const Tensors& x) {
    const auto subtract = [&](const Tensor& i, const Tensor&, const Tensor& product) {
      const Tensor a = Where(i >= 0, x[0], x[1]);
      return std::tuple(a * x[1] - product, a * x[3]);
    };
    const Tensor first = x[2] * x[3];
    return Tensors{std::get<0>(For(0, 3, subtract, std::tuple(x[0], first))),
                   If(Sum(Abs(x[0])) > 0, [&] { return x[0] * x[1] - first; }, [&] { return x[0]; })};
  });
}

TEST(Rounding, TheSideOfAFlatTriangleIsZero) {
  ExpectZeros([](const Tensors& x) { return Tensors{Sqrt(x[0] * x[0] - 2 * x[0] * x[2] + x[2] * x[2])}; });
}

// The scores are so large that one unit in their last place overflows the exponential.
TEST(Rounding, TheLargestScoreIsItsOwnMaximum) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor&, const Tensor& h) { return h + LogSumExp(h * x[1] + x[2]) / x[1] / 8; };
    const Tensor last = For(0, 3, step, x[0]);
    return Tensors{Softmax(x[0] * x[1]), Exp(x[1] * x[2] - Max(x[2] * x[1])), Gradient(last, x[0])};
  };
  for (const int64_t length : kLengths) {
    const Tensors inputs = {Noise({length}, kFloat32), Constant(3.3e12F), Noise({length}, kFloat32) * 1e11};
    const Tensors expected = RunOn(Engine::kInterpreter, program, inputs).value();
    const Tensors actual = RunOn(Engine::kNative, program, inputs).value();
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(All(IsFinite(actual[i])).Item<bool>().value()) << i << " of " << length;
      EXPECT_TRUE(Succeeds(Compare(actual[i], expected[i]))) << i << " of " << length;
    }
  }
}

TEST(Rounding, AProductThatOnlyASumSeesIsStillFused) {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("fma")) GTEST_SKIP() << "this CPU has no fused multiply-add";
#endif
  const Program program = [](const Tensors& x) { return Tensors{x[0] * x[0] - x[1]}; };
  const Tensor rest = RunNatively(program, {Constant(0.1), Constant(0.1 * 0.1)}).value()[0];
  EXPECT_EQ(rest.Item<double>().value(), std::fma(0.1, 0.1, -(0.1 * 0.1)));
}

}  // namespace
}  // namespace loopgrad::testing
