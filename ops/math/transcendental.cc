// Roots, exponentials, trigonometry and special functions.

#include <cmath>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Special functions that the C library lacks, or has only with shared state.

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Eigen's Polygamma takes one step for each unit that `x` lies below zero, so further out it has no answer.
constexpr double kLowestPolygammaArgument = -1e6;

// The logarithm of the absolute value of the gamma function.
double LogGamma(double x) { return Eigen::numext::lgamma(x); }

// The derivative of LogGamma.
double ScalarDigamma(double x) { return Eigen::numext::digamma(x); }

// The derivative of Digamma of order `n`; NaN unless that is a whole number.
double ScalarPolygamma(double n, double x) {
  if (n != 0 && x < kLowestPolygammaArgument) return kNan;
  const bool is_order = n > 0 && n == std::floor(n);
  if (is_order && x == std::numeric_limits<double>::infinity()) return 0;  // Eigen gives NaN.
  return Eigen::numext::polygamma(n, x);
}

// The quantile function of the standard normal distribution. Eigen's is infinite outside the domain, and for NaN.
double NormalQuantile(double p) { return p >= 0 && p <= 1 ? Eigen::numext::ndtri(p) : kNan; }

// The inverse of the error function.
double InverseErf(double y) {
  const double x = std::copysign(NormalQuantile((1 - std::abs(y)) / 2) / std::numbers::sqrt2, y);
  if (std::abs(y) > 0.5) return x;
  // A Newton step restores the digits of a small `y` that the subtraction lost.
  return x - (std::erf(x) - y) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
}

// The slope of Erf at zero.
constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
constexpr double kSqrtTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

// A primitive that native code has instructions for.
template <typename Formula>
OpDef Inlined(const char* name, Formula formula, Partial partial) {
  return Primitive<Domain::kFloats>(name, Cost::kTranscendental, formula, partial);
}

// 1 - x * x, without the cancellation near 1 and -1.
Tensor OneMinusSquare(const Tensor& x) { return (1 - x) * (1 + x); }

void AddExponentials(OpTable& table) {
  table.Add(Inlined(
      "Sqrt", [](auto x) { return std::sqrt(x); },
      [](const Point& p, const Tensor& d) { return Op("SqrtGrad", {p.z, d}); }));
  table.Add(Inlined(
      "Exp", [](auto x) { return std::exp(x); }, [](const Point& p, const Tensor& d) { return Times(d, p.z); }));
  table.Add(
      Inlined("Log", [](auto x) { return std::log(x); }, [](const Point& p, const Tensor& d) { return Over(d, p.x); }));
  table.Add(Inlined(
      "Sigmoid", [](auto x) { return 1 / (1 + std::exp(-x)); },
      [](const Point& p, const Tensor& d) { return Times(d, p.z * (1 - p.z)); }));
  table.Add(LibraryFunction(
      "Expm1", [](auto x) { return std::expm1(x); },
      [](const Point& p, const Tensor& d) { return Times(d, Exp(p.x)); }));
  table.Add(LibraryFunction(
      "Log1p", [](auto x) { return std::log1p(x); }, [](const Point& p, const Tensor& d) { return Over(d, 1 + p.x); }));
}

void AddCircularFunctions(OpTable& table) {
  table.Add(Inlined(
      "Sin", [](auto x) { return std::sin(x); }, [](const Point& p, const Tensor& d) { return Times(d, Cos(p.x)); }));
  table.Add(Inlined(
      "Cos", [](auto x) { return std::cos(x); }, [](const Point& p, const Tensor& d) { return -Times(d, Sin(p.x)); }));
  table.Add(LibraryFunction(
      "Tan", [](auto x) { return std::tan(x); },
      [](const Point& p, const Tensor& d) { return Times(d, 1 + p.z * p.z); }));
  table.Add(LibraryFunction(
      "Asin", [](auto x) { return std::asin(x); },
      [](const Point& p, const Tensor& d) { return Over(d, Sqrt(OneMinusSquare(p.x))); }));
  table.Add(LibraryFunction(
      "Acos", [](auto x) { return std::acos(x); },
      [](const Point& p, const Tensor& d) { return -Over(d, Sqrt(OneMinusSquare(p.x))); }));
  table.Add(LibraryFunction(
      "Atan", [](auto x) { return std::atan(x); },
      [](const Point& p, const Tensor& d) { return Over(d, 1 + p.x * p.x); }));
  OpDef atan2 = LibraryFunction(
      "Atan2", [](auto y, auto x) { return std::atan2(y, x); },
      [](const Point& p, const Tensor& d) { return Times(Over(d, p.x * p.x + p.y * p.y), p.by_x() ? p.y : -p.x); });
  atan2.signature = "y: T, x: T -> z: T; T in float";
  table.Add(std::move(atan2));
}

void AddHyperbolicFunctions(OpTable& table) {
  table.Add(Inlined(
      "Tanh", [](auto x) { return std::tanh(x); },
      [](const Point& p, const Tensor& d) { return Times(d, 1 - p.z * p.z); }));
  table.Add(LibraryFunction(
      "Sinh", [](auto x) { return std::sinh(x); },
      [](const Point& p, const Tensor& d) { return Times(d, Cosh(p.x)); }));
  table.Add(LibraryFunction(
      "Cosh", [](auto x) { return std::cosh(x); },
      [](const Point& p, const Tensor& d) { return Times(d, Sinh(p.x)); }));
  table.Add(LibraryFunction(
      "Asinh", [](auto x) { return std::asinh(x); },
      [](const Point& p, const Tensor& d) { return Over(d, Cosh(p.z)); }));
  table.Add(LibraryFunction(
      "Acosh", [](auto x) { return std::acosh(x); },
      [](const Point& p, const Tensor& d) { return Over(d, Sinh(p.z)); }));
  table.Add(LibraryFunction(
      "Atanh", [](auto x) { return std::atanh(x); },
      [](const Point& p, const Tensor& d) { return Over(d, OneMinusSquare(p.x)); }));
}

void AddErrorFunctions(OpTable& table) {
  table.Add(LibraryFunction(
      "Erf", [](auto x) { return std::erf(x); },
      [](const Point& p, const Tensor& d) { return Times(d, kErfSlope * Exp(-(p.x * p.x))); }));
  table.Add(LibraryFunction(
      "Erfc", [](auto x) { return std::erfc(x); },
      [](const Point& p, const Tensor& d) { return Times(d, -kErfSlope * Exp(-(p.x * p.x))); }));
  table.Add(LibraryFunction(
      "Erfinv", []<typename T>(T x) -> T { return InverseErf(x); },
      [](const Point& p, const Tensor& d) { return Times(d, 1 / kErfSlope * Exp(p.z * p.z)); }));
  table.Add(LibraryFunction(
      "Ndtri", []<typename T>(T x) -> T { return NormalQuantile(x); },
      [](const Point& p, const Tensor& d) { return Times(d, kSqrtTwoPi * Exp(0.5 * p.z * p.z)); }));
}

void AddGammaFunctions(OpTable& table) {
  table.Add(LibraryFunction(
      "Lgamma", []<typename T>(T x) -> T { return LogGamma(x); },
      [](const Point& p, const Tensor& d) { return Times(d, Digamma(p.x)); }));
  table.Add(LibraryFunction(
      "Digamma", []<typename T>(T x) -> T { return ScalarDigamma(x); },
      [](const Point& p, const Tensor& d) { return Times(d, Polygamma(1, p.x)); }));
  // The order is a count that happens to be held in a float, so it gets no gradient.
  OpDef polygamma = LibraryFunction(
      "Polygamma", []<typename T>(T n, T x) -> T { return ScalarPolygamma(n, x); },
      [](const Point& p, const Tensor& d) { return p.by_x() ? Tensor() : Times(d, Polygamma(p.x + 1, p.y)); });
  polygamma.signature = "a: T, x: T -> z: T; T in float";
  table.Add(std::move(polygamma));
}

}  // namespace

void AddTranscendentalOps(OpTable& table) {
  AddExponentials(table);
  AddCircularFunctions(table);
  AddHyperbolicFunctions(table);
  AddErrorFunctions(table);
  AddGammaFunctions(table);
}

}  // namespace loopgrad::internal
