// The generated transcendental functions against the C library's, in extended precision.

#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <random>

#include "gtest/gtest.h"
#include "loopgrad/ops/table.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"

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

TEST(Accuracy, SinesReachOneAndNeverPassIt) {
  const Program extremes = [](const Tensors& x) {
    const Tensors waves = {Cos(x[0]), Sin(x[0] + std::numbers::pi / 2), Cos(x[0] - std::numbers::pi)};
    return Tensors{Max(Abs(Stack(waves))), Cos(x[1]), Cos(x[0])[0]};
  };
  for (const char* cpu : kCpus) {
    for (const auto& [dtype, widest] : {std::pair(kFloat32, 1e-3), std::pair(kFloat64, 1e-7)}) {
      const Tensors angles = {Cast(LinSpace(0.0, widest, 5000), dtype), Zeros({}, dtype)};
      for (const Tensor& one : Tensors(RunNatively(extremes, angles, cpu).value()))
        EXPECT_EQ(Cast(one, kFloat64).Item<double>().value(), 1) << cpu;
    }
  }
}

// A function as a gang computes it.
struct OnLanes {
  const char* name;
  std::function<Tensor(const Tensor& x, const Tensor& y)> op;
  std::function<long double(long double x, long double y)> exact;
};

OnLanes OfOne(const char* name, Tensor (*op)(const Operand&), long double (*exact)(long double)) {
  return {name, [=](const Tensor& x, const Tensor&) { return op(x); },
          [=](long double x, long double) { return exact(x); }};
}

template <typename T>
OnLanes ToThePower(T y) {
  return {"a fixed power", [=](const Tensor& x, const Tensor&) { return Pow(x, y); },
          [=](long double x, long double) { return powl(x, y); }};
}

template <typename T>
void ExpectAccurateOnLanes() {
  constexpr double kMaxUlps = 4;  // As docs/performance.md states.
  const std::vector<OnLanes> functions = {
      OfOne("acos", Acos, acosl),
      OfOne("acosh", Acosh, acoshl),
      OfOne("asin", Asin, asinl),
      OfOne("asinh", Asinh, asinhl),
      OfOne("atan", Atan, atanl),
      OfOne("atanh", Atanh, atanhl),
      OfOne("cosh", Cosh, coshl),
      OfOne("erf", Erf, erfl),
      OfOne("erfc", Erfc, erfcl),
      OfOne("expm1", Expm1, expm1l),
      OfOne("log1p", Log1p, log1pl),
      OfOne("sinh", Sinh, sinhl),
      OfOne("tan", Tan, tanl),
      ToThePower<T>(-0.2),
      ToThePower<T>(0.5),
      ToThePower<T>(1.0 / 3),
      ToThePower<T>(-1.4),
      ToThePower<T>(2.5),
      ToThePower<T>(1.9),
      ToThePower<T>(3.99),
      ToThePower<T>(-3.7),
      {"pow", [](const Tensor& x, const Tensor& y) { return Pow(x, y); }, powl},
      {"atan2", [](const Tensor& x, const Tensor& y) { return Atan2(x, y); }, atan2l}};
  const std::vector<T> xs = Arguments<T>();
  std::vector<T> ys;
  for (size_t i = 0; i < xs.size(); ++i)
    ys.push_back(static_cast<T>(i % 3 == 0 ? xs[i * 7 % xs.size()] : std::sin(i) * 9));
  const auto each = [&](const Tensor& x, const Tensor& y) {
    Tensors results;
    for (const OnLanes& function : functions) results.push_back(function.op(x, y));
    return results;
  };
  const Program all = [&](const Tensors& x) { return Map(each, std::tuple(x[0], x[1])); };
  for (const char* cpu : kCpus) {
    const Tensors results =
        RunNatively(all, {Constant(xs, {std::ssize(xs)}), Constant(ys, {std::ssize(ys)})}, cpu).value();
    for (size_t f = 0; f < results.size(); ++f) {
      const absl::Span<const T> zs = results[f].Data<T>().value();
      std::pair<double, T> worst;
      for (size_t i = 0; i < xs.size(); ++i)
        worst = std::max(worst, {UlpsOff(zs[i], functions[f].exact(xs[i], ys[i])), xs[i]});
      EXPECT_LE(worst.first, kMaxUlps) << functions[f].name << " of " << worst.second << " on " << cpu;
    }
  }
}

TEST(Accuracy, Float32OnLanes) { ExpectAccurateOnLanes<float>(); }

TEST(Accuracy, Float64OnLanes) { ExpectAccurateOnLanes<double>(); }

template <typename T>
void ExpectAccuratePowers() {
  const std::vector<T> xs = Arguments<T>();
  for (const double y : {-16.0, -7.0, -1.5, -1.0, -0.5, 0.5, 3.0, 6.5, 12.0}) {
    const Program power = [&](const Tensors& x) { return Tensors{Pow(x[0], y)}; };
    const Tensor result = RunNatively(power, {Constant(xs, {std::ssize(xs)})}).value()[0];
    const absl::Span<const T> zs = result.Data<T>().value();
    std::pair<double, T> worst;
    for (size_t i = 0; i < xs.size(); ++i) {
      // The reciprocal of a power at the very ends of the range has few digits, or none.
      const long double positive = std::abs(powl(xs[i], std::abs(y)));
      if (y < 0 && std::isnormal(positive) && !std::isnormal(static_cast<T>(positive))) continue;
      worst = std::max(worst, {UlpsOff(zs[i], powl(xs[i], y)), xs[i]});
    }
    EXPECT_LE(worst.first, std::abs(y) + 1) << worst.second << " to the power " << y;
  }
}

TEST(Accuracy, OfWholeAndHalfPowers) {
  ExpectAccuratePowers<float>();
  ExpectAccuratePowers<double>();
}

TEST(Accuracy, OfWholeAndHalfPowersIsExactAmongFractions) {
  const Program power = [](const Tensors& x) { return Tensors{Pow(x[0], x[1])}; };
  const Tensor bases = Tile(Constant({3.0, -2.0, 9.0, 0.0, 1.0, 0.0, 10.0}, {7}), {15});
  const Tensor exponents = Tile(Constant({2.0, 3.0, 0.5, 0.0, 0.3, 0.7, 1.0}, {7}), {15});
  const Tensor expected = Tile(Constant({9.0, -8.0, 3.0, 1.0, 1.0, 0.0, 10.0}, {7}), {15});
  for (const char* cpu : kCpus)
    EXPECT_EQ(ElementsOf(RunNatively(power, {bases, exponents}, cpu).value()[0]), ElementsOf(expected)) << cpu;
}

TEST(Accuracy, OfSmallWholePowersThatAreFed) {
  const Program power = [](const Tensors& x) { return Tensors{Pow(x[0], x[1])}; };
  const Tensor bases = Constant<double>({-1.7, 0.3, 0.0, -0.0, HUGE_VAL, -HUGE_VAL, NAN, 1e200, -1e-200}, {9, 1});
  for (const Tensor& exponents : {Tile(Range(-1.0, 5.0), {4}), Tile(Range(-3.0, 7.0, 0.5), {2})})
    EXPECT_TRUE(Succeeds(AgreesWithKernels(power, {bases, exponents})));
}

template <typename T>
void ExpectExactRemainders() {
  const std::vector<T> xs = Arguments<T>();
  std::vector<T> ys;
  // Near multiples, whose quotients round up to a whole number.
  for (size_t i = 0; i < xs.size(); ++i)
    ys.push_back(i % 400 < 16 ? xs[i * 7 % xs.size()] : xs[i] / static_cast<T>(i % 97 + 3));
  const Program remainder = [](const Tensors& x) { return Tensors{internal::Op("TruncateMod", {x[0], x[1]})}; };
  const Tensor result =
      RunNatively(remainder, {Constant(xs, {std::ssize(xs)}), Constant(ys, {std::ssize(ys)})}).value()[0];
  const absl::Span<const T> zs = result.Data<T>().value();
  for (size_t i = 0; i < xs.size(); ++i)
    ASSERT_EQ(UlpsOff(zs[i], std::fmod(xs[i], ys[i])), 0) << xs[i] << " by " << ys[i];
}

TEST(Accuracy, OfRemaindersIsExact) {
  ExpectExactRemainders<float>();
  ExpectExactRemainders<double>();
}

// By Newton's method on the nearer tail, from the kernel's answer.
long double ExactInverseErf(long double y, long double complement, long double x) {
  for (int i = 0; i < 4 && std::isfinite(x); ++i) {
    const long double excess =
        complement < 0.5 ? std::copysign(1, y) * (complement - std::erfc(std::abs(x))) : std::erf(x) - y;
    x -= excess * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi_v<long double>);
  }
  return x;
}

long double ExactDigamma(long double x) {
  long double sum = 0;
  for (; x < 1000; ++x) sum -= 1 / x;
  return sum + std::log(x) - 1 / (2 * x) - 1 / (12 * x * x) + 1 / (120 * x * x * x * x);
}

// Outside the usual arguments a lane gets the kernel's result. Digamma's error is against its value or 1, if that is
// more.
template <typename T>
void ExpectSpecialFunctionsOnLanes() {
  constexpr double kMaxUlps = 16;  // As docs/performance.md states.
  std::vector<T> xs = Arguments<T>();
  for (int k = 1; k < 400; ++k)
    xs.insert(xs.end(), {static_cast<T>(k / 32.0), static_cast<T>(1 - std::exp2(-k / 10.0))});
  const Tensor arguments = Constant(xs, {std::ssize(xs)});
  const auto each = [](const Tensor& x) { return Tensors{Lgamma(x), Digamma(x), Erfinv(x), Ndtri(x)}; };
  const Tensors kernels = each(arguments);
  const auto error = [&](size_t f, size_t i, T actual) -> double {
    const long double x = xs[i];
    const T given = kernels[f].Data<T>().value()[i];
    const long double root = std::numbers::sqrt2_v<long double>;
    if (actual == given || (std::isnan(actual) && std::isnan(given))) return 0;
    if (f == 0) return UlpsOff(actual, std::lgamma(x));
    if (f == 2) return UlpsOff(actual, ExactInverseErf(x, 1 - std::abs(x), given));
    if (f == 3) return UlpsOff(actual, root * ExactInverseErf(2 * x - 1, 2 * std::min(x, 1 - x), given / root));
    const long double exact = ExactDigamma(x);
    return std::abs(actual - exact) / std::max(std::abs(exact), 1.0L) / std::numeric_limits<T>::epsilon();
  };
  for (const char* cpu : kCpus) {
    const Tensors results = RunNatively([&](const Tensors& x) { return Map(each, x[0]); }, {arguments}, cpu).value();
    for (size_t f = 0; f < results.size(); ++f) {
      std::pair<double, T> worst;
      for (size_t i = 0; i < xs.size(); ++i) {
        const double ulps = error(f, i, results[f].Data<T>().value()[i]);
        worst = std::max(worst, {std::isnan(ulps) ? HUGE_VAL : ulps, xs[i]});
      }
      EXPECT_LE(worst.first, kMaxUlps) << "function " << f << " of " << worst.second << " on " << cpu;
    }
  }
}

TEST(Accuracy, SpecialFunctionsOfFloat32OnLanes) { ExpectSpecialFunctionsOnLanes<float>(); }

TEST(Accuracy, SpecialFunctionsOfFloat64OnLanes) { ExpectSpecialFunctionsOnLanes<double>(); }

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
    // Its state keeps the loop off the lanes.
    const auto one = [&](const Tensor& x, const Tensor& state) {
      return std::pair(state * state, function.op(x * state));
    };
    const Program both = [&](const Tensors& x) { return Tensors{function.op(x[0]), Scan(one, x[0], T{1}).second}; };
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
