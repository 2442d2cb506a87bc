// The generated transcendental functions against the C library's, in extended precision.

#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "gtest/gtest.h"
#include "tests/compiler/compiling.h"

namespace loopgrad::testing {
namespace {

struct Transcendental {
  const char* name;
  Tensor (*op)(const Operand&);
  long double (*exact)(long double);
  double max_ulps;  // As docs/performance.md states.
};

const Transcendental kFunctions[] = {
    {"exp", Exp, [](long double x) { return std::exp(x); }, 2.5},
    {"log", Log, [](long double x) { return std::log(x); }, 2},
    {"tanh", Tanh, [](long double x) { return std::tanh(x); }, 4},
    {"sigmoid", Sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, 4},
    {"sin", Sin, [](long double x) { return std::sin(x); }, 4},
    {"cos", Cos, [](long double x) { return std::cos(x); }, 4},
};

// Special values, every magnitude, the usual range closely, and the neighbours of the zeros of sin and cos.
template <typename T>
std::vector<T> Arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> xs = {
      0, 1, Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  std::mt19937 generator(3);
  const auto uniform = [&](double low, double high) { return std::uniform_real_distribution(low, high)(generator); };
  for (int i = 0; i < 5000; ++i) {
    xs.push_back(std::exp2(uniform(Limits::min_exponent - Limits::digits, Limits::max_exponent)));
    xs.push_back(std::exp2(uniform(-8, 21)));
    xs.push_back(uniform(0, 3));
    xs.push_back(uniform(0, 0.75 * Limits::max_exponent));
    xs.push_back(i * std::numbers::pi / 2);
  }
  for (size_t i = 0, count = xs.size(); i < count; ++i) xs.push_back(-xs[i]);
  return xs;
}

template <typename T>
double UlpsOff(T actual, long double exact) {
  const T rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(actual)) return std::isnan(rounded) && std::isnan(actual) ? 0 : HUGE_VAL;
  if (std::signbit(actual) != std::signbit(rounded)) return HUGE_VAL;
  if (actual == rounded) return 0;
  const T magnitude = std::abs(rounded);
  return static_cast<double>(std::abs(actual - exact) / (std::nextafter(magnitude, HUGE_VALF) - magnitude));
}

template <typename T>
void ExpectAccurate() {
  const std::vector<T> xs = Arguments<T>();
  const Program all = [](const Tensors& x) {
    Tensors results;
    for (const Transcendental& function : kFunctions) results.push_back(function.op(x[0]));
    return results;
  };
  for (const char* cpu : kCpus) {
    const Tensors results = RunNatively(all, {Constant(xs, {std::ssize(xs)})}, cpu).value();
    for (size_t f = 0; f < results.size(); ++f) {
      const absl::Span<const T> ys = results[f].Data<T>().value();
      std::pair<double, T> worst;
      for (size_t i = 0; i < xs.size(); ++i) {
        // There exp(-x) overflows, as it does in the interpreter, and the logistic function is flushed to zero.
        if (kFunctions[f].op == Sigmoid && std::isinf(std::exp(-xs[i])) && ys[i] == 0) continue;
        worst = std::max(worst, {UlpsOff(ys[i], kFunctions[f].exact(xs[i])), xs[i]});
      }
      EXPECT_LE(worst.first, kFunctions[f].max_ulps) << kFunctions[f].name << " of " << worst.second << " on " << cpu;
    }
  }
}

TEST(Accuracy, Float32) { ExpectAccurate<float>(); }

TEST(Accuracy, Float64) { ExpectAccurate<double>(); }

// A backward pass may compute again in a vector what the forward pass computed alone.
template <typename T>
void ExpectScalarsLikeVectors() {
  // Most are where the sine and cosine of a scalar take a shorter way, or at its edges.
  std::vector<T> values;
  for (int i = -400; i <= 400; ++i) values.push_back(static_cast<T>(i / 100.0));
  for (int quarter = -2; quarter <= 2; ++quarter) {
    for (int i = -20; i <= 20; ++i) values.push_back(static_cast<T>(quarter * std::numbers::pi / 2 + i * 5e-8));
  }
  const Tensor xs = Constant(values, {std::ssize(values)});
  for (const Transcendental& function : kFunctions) {
    const Program both = [&](const Tensors& x) { return Tensors{function.op(x[0]), Map(function.op, x[0])}; };
    for (const char* cpu : kCpus) {
      const Tensors results = RunNatively(both, {function.op == Log ? Abs(xs) : xs}, cpu).value();
      EXPECT_EQ(results[0].Data<T>().value(), results[1].Data<T>().value()) << function.name << " on " << cpu;
    }
  }
}

TEST(Accuracy, Float32ScalarsGetTheBitsOfVectors) { ExpectScalarsLikeVectors<float>(); }

TEST(Accuracy, Float64ScalarsGetTheBitsOfVectors) { ExpectScalarsLikeVectors<double>(); }

}  // namespace
}  // namespace loopgrad::testing
