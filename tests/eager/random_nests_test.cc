// Random nests of Jit functions, tapes, accumulators and control flow, differentiated in every order of the modes
// and checked against central differences.

#include <cmath>

#include "tests/eager/fixtures.h"
#include "tests/random/dice.h"

namespace loopgrad::testing {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

Tensor Pair(double first, double second) { return Constant<double>({first, second}, {2}); }

Tensor TangentOf(const Function& f, const Tensor& at, const Tensor& tangent) {
  const Tensor x = Identity(at);
  const ForwardAccumulator accumulator(x, tangent);
  return accumulator.Jvp(f(x), Unconnected::kZeros);
}

// A construct applies `f` to `x` in its own way, and may capture `other`. All tensors are pairs, of moderate size.
using Construct = std::function<Tensor(const Function& f, const Tensor& x, const Tensor& other)>;

Tensor Product(const Function& f, const Tensor& x, const Tensor& other) { return Sin(Flip(x) * f(x) + other); }

Tensor LoopUntilSumIsLarge(const Function& f, const Tensor& x, const Tensor& other) {
  const auto step = [&](const Tensor& sum, const Tensor& state) {
    const Tensor next = Sin(f(state) - 0.5 * other);
    return std::tuple(sum + 0.5 + 0.3 * Sum(next * next), next);
  };
  return std::get<1>(While([](const Tensor& sum, const Tensor&) { return sum < 1.2; }, step, std::tuple(0.0, x)));
}

Tensor CheckpointedLoop(const Function& f, const Tensor& x, const Tensor& other) {
  return For(0, 3, [&](const Tensor&, const Tensor& state) { return Sin(f(state) + other); }, x, {.checkpoints = 2});
}

Tensor ScanOfRows(const Function& f, const Tensor& x, const Tensor& other) {
  const auto step = [&](const Tensor& row, const Tensor& state) { return std::pair(Sin(f(state) + row), row * state); };
  const auto [last, rows] = Scan(step, Stack({x, other}), x);
  return 0.5 * last + 0.3 * Sum(rows, 0);
}

Tensor Branch(const Function& f, const Tensor& x, const Tensor& other) {
  return If(Sum(x) > 0.4, [&] { return f(x); }, [&] { return x * other; });
}

Tensor InnerGradient(const Function& f, const Tensor& x, const Tensor& other) {
  return Sin(Grad([&](const Tensor& at) { return Sin(f(at) + at * other); })(x));
}

Tensor InnerTangent(const Function& f, const Tensor& x, const Tensor& other) {
  return Sin(TangentOf([&](const Tensor& at) { return Sin(f(at) + at); }, x, other));
}

Tensor Implicit(const Function& f, const Tensor& x, const Tensor& other) {
  const Tensor shift = f(x);
  return FixedPoint([&](const Tensor& y) { return 0.1 * (Sin(y + shift) + other); }, x, {.tolerance = 1e-14});
}

Tensor OwnRule(const Function& f, const Tensor& x, const Tensor& other) {
  const auto rule = [](const Tensor&, const Tensor& y, const Tensor& dy) { return 0.3 * y * dy; };
  return f(CustomGradient([](const Tensor& at) { return Exp(0.3 * at); }, rule, x * other));
}

class RandomNests : public NoGarbage, public ::testing::WithParamInterface<int> {
 protected:
  // From a scalar to a scalar. It also reads `variable`.
  Function RandomFunction(const Variable& variable) {
    const Nest nest = RandomNest(/*depth=*/3, /*visible=*/2, variable);
    return [nest](const Tensor& x) { return Sum(nest({x * Pair(1, -0.6), Cos(x + Pair(0.2, 1.1))}) * Pair(1, 2)); };
  }

  // Compiling takes most of the time, so few seeds do.
  static Function Traced(const Function& f) {
    return Jit(f, {.engine = GetParam() % 8 == 0 ? Engine::kNative : Engine::kInterpreter});
  }

 private:
  // Of the arguments of all the functions around it.
  using Nest = std::function<Tensor(const Tensors& visible)>;

  Nest RandomNest(int depth, int visible, const Variable& variable) {
    const int other = dice_.Below(visible);
    if (depth == 0) {
      if (dice_.OneIn(3)) return [=](const Tensors& around) { return variable.Read() * around.back(); };
      return [=](const Tensors& around) { return around[other]; };
    }
    const Construct jit = [](const Function& f, const Tensor& x, const Tensor&) { return Traced(f)(x); };
    const auto construct = dice_.Pick<Construct>({jit, jit, Product, LoopUntilSumIsLarge, CheckpointedLoop, ScanOfRows,
                                                  Branch, InnerGradient, InnerTangent, Implicit, OwnRule});
    const Nest argument = RandomNest(dice_.Below(depth), visible, variable);
    const Nest body = RandomNest(depth - 1, visible + 1, variable);
    return [=](const Tensors& around) {
      const auto f = [&](const Tensor& x) {
        Tensors inside = around;
        inside.push_back(x);
        return body(inside);
      };
      return construct(f, argument(around), around[other]);
    };
  }

  Dice dice_{static_cast<uint64_t>(GetParam())};
};

constexpr double kPoint = 0.63;

double ValueAt(const Function& f, double x) {
  const absl::StatusOr<double> value = f(Constant(x)).Item<double>();
  EXPECT_TRUE(value.ok()) << value.status();
  return value.value_or(NAN);
}

double SlopeAtZero(const std::function<double(double)>& f) {
  constexpr double kStep = 1e-5;
  return (f(kStep) - f(-kStep)) / (2 * kStep);
}

void ExpectAll(const std::vector<Function>& derivatives, double expected) {
  for (size_t i = 0; i < derivatives.size(); ++i) {
    EXPECT_NEAR(ValueAt(derivatives[i], kPoint), expected, 1e-5 * (1 + std::abs(expected))) << "derivative " << i;
  }
}

Function Reverse(const Function& f) { return Grad(f); }

Function Forward(const Function& f) {
  return [f](const Tensor& x) { return TangentOf(f, x, OnesLike(x)); };
}

TEST_P(RandomNests, HaveTheRightDerivativesByAnArgument) {
  const Function f = RandomFunction(Variable("v", Pair(0.4, -0.7)));
  ExpectAll({Reverse(f), Forward(f), Traced(Reverse(f)), Reverse(Traced(f)), Forward(Traced(f))},
            SlopeAtZero([&](double step) { return ValueAt(f, kPoint + step); }));
  ExpectAll({Reverse(Reverse(f)), Forward(Reverse(f)), Reverse(Forward(f)), Reverse(Traced(Forward(f))),
             Forward(Reverse(Traced(f)))},
            SlopeAtZero([&](double step) { return ValueAt(Reverse(f), kPoint + step); }));
}

TEST_P(RandomNests, HaveTheRightDerivativesByAVariable) {
  const Tensor value = Pair(0.4, -0.7);
  const Tensor direction = Pair(1, 0.5);
  const Variable variable("v", value);
  const Function f = RandomFunction(variable);
  const auto reverse = [&](const Function& of) -> Function {
    return [&, of](const Tensor& x) {
      GradientTape tape;
      return Sum(direction * tape.Gradient(of(x), variable, Unconnected::kZeros));
    };
  };
  const auto forward = [&](const Function& of) -> Function {
    return [&, of](const Tensor& x) {
      const ForwardAccumulator accumulator(variable.handle(), direction);
      return accumulator.Jvp(of(x), Unconnected::kZeros);
    };
  };
  const double slope = SlopeAtZero([&](double step) {
    variable.Assign(value + step * direction);
    return ValueAt(f, kPoint);
  });
  variable.Assign(value);
  ExpectAll({reverse(f), forward(f), reverse(Traced(f)), forward(Traced(f)), Traced(reverse(f))}, slope);
}

INSTANTIATE_TEST_SUITE_P(, RandomNests, ::testing::Range(0, 24), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace loopgrad::testing
