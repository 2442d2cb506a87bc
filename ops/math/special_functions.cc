#include "loopgrad/ops/math/special_functions.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

namespace loopgrad::internal::scalar {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Eigen's Polygamma takes one step for each unit that `x` lies below zero, so further out it has no answer.
constexpr double kLowestPolygammaArgument = -1e6;

}  // namespace

double LogGamma(double x) { return Eigen::numext::lgamma(x); }

double Digamma(double x) { return Eigen::numext::digamma(x); }

double Polygamma(double n, double x) {
  if (n != 0 && x < kLowestPolygammaArgument) return kNan;
  const bool is_order = n > 0 && n == std::floor(n);
  if (is_order && x == std::numeric_limits<double>::infinity()) return 0;  // Eigen gives NaN.
  return Eigen::numext::polygamma(n, x);
}

// Eigen's is infinite outside the domain, and for NaN.
double NormalQuantile(double p) { return p >= 0 && p <= 1 ? Eigen::numext::ndtri(p) : kNan; }

double InverseErf(double y) {
  const double x = std::copysign(NormalQuantile((1 - std::abs(y)) / 2) / std::numbers::sqrt2, y);
  if (std::abs(y) > 0.5) return x;
  // A Newton step restores the digits of a small `y` that the subtraction lost.
  return x - (std::erf(x) - y) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
}

}  // namespace loopgrad::internal::scalar
