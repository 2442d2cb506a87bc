// Functions of each element. Those of several tensors broadcast as NumPy's do.

#ifndef LOOPGRAD_OPS_MATH_ELEMENTWISE_H_
#define LOOPGRAD_OPS_MATH_ELEMENTWISE_H_

#include <string_view>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// |x|, which is real for a complex `x` too.
Tensor Abs(const Operand& x);
// -1, 0 or 1, and NaN for NaN.
Tensor Sign(const Operand& x);
// The nearest whole number at or below `x`.
Tensor Floor(const Operand& x);
// The nearest whole number at or above `x`.
Tensor Ceil(const Operand& x);
// The nearest whole number; halves go to the even one.
Tensor Round(const Operand& x);
// The larger, or NaN if either is. At a tie the gradient goes to `x`.
Tensor Maximum(const Operand& x, const Operand& y);
// The smaller, or NaN if either is. At a tie the gradient goes to `x`.
Tensor Minimum(const Operand& x, const Operand& y);
// x / y, rounded down.
Tensor FloorDiv(const Operand& x, const Operand& y);
// x / y, rounded toward zero.
Tensor TruncateDiv(const Operand& x, const Operand& y);
// The remainder with the sign of `x`; that of `%` has the sign of `y`.
Tensor TruncateMod(const Operand& x, const Operand& y);

// x * x.
Tensor Square(const Operand& x);
// (x - y) * (x - y).
Tensor SquaredDifference(const Operand& x, const Operand& y);
// 1 / x.
Tensor Reciprocal(const Operand& x);
// The square root.
Tensor Sqrt(const Operand& x);
// 1 / Sqrt(x).
Tensor Rsqrt(const Operand& x);
// `x` to the power `y`. An integer exponent must not be negative.
Tensor Pow(const Operand& x, const Operand& y);
// e to the power `x`.
Tensor Exp(const Operand& x);
// Exp(x) - 1, accurate near zero.
Tensor Expm1(const Operand& x);
// The natural logarithm.
Tensor Log(const Operand& x);
// Log(1 + x), accurate near zero.
Tensor Log1p(const Operand& x);
// 1 / (1 + Exp(-x)).
Tensor Sigmoid(const Operand& x);
// Log(1 + Exp(x)), without overflow.
Tensor Softplus(const Operand& x);
// x / (1 + Abs(x)).
Tensor Softsign(const Operand& x);

// The sine of `x` radians.
Tensor Sin(const Operand& x);
// The cosine of `x` radians.
Tensor Cos(const Operand& x);
// The tangent of `x` radians.
Tensor Tan(const Operand& x);
// The inverse of Sin.
Tensor Asin(const Operand& x);
// The inverse of Cos.
Tensor Acos(const Operand& x);
// The inverse of Tan.
Tensor Atan(const Operand& x);
// The angle of the point (x, y), from -pi to pi.
Tensor Atan2(const Operand& y, const Operand& x);
// The hyperbolic sine.
Tensor Sinh(const Operand& x);
// The hyperbolic cosine.
Tensor Cosh(const Operand& x);
// The hyperbolic tangent.
Tensor Tanh(const Operand& x);
// The inverse of Sinh.
Tensor Asinh(const Operand& x);
// The inverse of Cosh.
Tensor Acosh(const Operand& x);
// The inverse of Tanh.
Tensor Atanh(const Operand& x);

// The error function.
Tensor Erf(const Operand& x);
// 1 - Erf(x), accurate for large `x`.
Tensor Erfc(const Operand& x);
// The inverse of Erf.
Tensor Erfinv(const Operand& x);
// The quantile function of the standard normal distribution.
Tensor Ndtri(const Operand& x);
// The logarithm of the absolute value of the gamma function.
Tensor Lgamma(const Operand& x);
// The derivative of Lgamma.
Tensor Digamma(const Operand& x);
// The derivative of Digamma of order `n`, a whole number.
Tensor Polygamma(const Operand& n, const Operand& x);

// x / y, but 0 where `y` is 0.
Tensor DivNoNan(const Operand& x, const Operand& y);
// x * y, but 0 where `y` is 0.
Tensor MulNoNan(const Operand& x, const Operand& y);
// x / y, but 0 where `x` is 0.
Tensor Xdivy(const Operand& x, const Operand& y);
// x * Log(y), but 0 where `x` is 0.
Tensor Xlogy(const Operand& x, const Operand& y);
// x * Log1p(y), but 0 where `x` is 0.
Tensor Xlog1py(const Operand& x, const Operand& y);

// Whether `x` is NaN, or for a complex number, whether either part is.
Tensor IsNan(const Operand& x);
// Whether `x` is infinite, or either part is.
Tensor IsInf(const Operand& x);
// Whether `x` is neither NaN nor infinite.
Tensor IsFinite(const Operand& x);
// `x` where `condition` holds, else `y`. The side not taken gets a gradient of zero.
Tensor Where(const Operand& condition, const Operand& x, const Operand& y);
// Zeros in the dtype and shape of `x`.
Tensor ZerosLike(const Operand& x);
// Ones in the dtype and shape of `x`.
Tensor OnesLike(const Operand& x);
// `x`, but no less than `low` and no more than `high`.
Tensor Clip(const Operand& x, const Operand& low, const Operand& high);
// `x` in another dtype. A float becomes an integer by rounding toward zero; it saturates, and NaN gives 0.
Tensor Cast(const Operand& x, DType dtype);
// `x`, but an error with `message` if it or its gradient holds NaN or an infinity.
Tensor CheckNumerics(const Operand& x, std::string_view message);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_MATH_ELEMENTWISE_H_
