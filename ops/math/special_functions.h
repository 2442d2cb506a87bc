// Special functions that the C library lacks, or has only with shared state.

#ifndef LOOPGRAD_OPS_MATH_SPECIAL_FUNCTIONS_H_
#define LOOPGRAD_OPS_MATH_SPECIAL_FUNCTIONS_H_

namespace loopgrad::internal::scalar {

// The logarithm of the absolute value of the gamma function.
double LogGamma(double x);
// The derivative of LogGamma.
double Digamma(double x);
// The derivative of Digamma of order `n`; NaN unless that is a whole number.
double Polygamma(double n, double x);
// The quantile function of the standard normal distribution.
double NormalQuantile(double p);
// The inverse of the error function.
double InverseErf(double y);

}  // namespace loopgrad::internal::scalar

#endif  // LOOPGRAD_OPS_MATH_SPECIAL_FUNCTIONS_H_
