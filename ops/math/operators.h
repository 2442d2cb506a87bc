// Operators on tensors. They broadcast as NumPy's do.

#ifndef LOOPGRAD_OPS_MATH_OPERATORS_H_
#define LOOPGRAD_OPS_MATH_OPERATORS_H_

#include <concepts>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Arithmetic. On integers `/` and `%` round down, as Python's `//` and `%` do.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator%(const Operand& a, const Operand& b);
Tensor operator-(const Operand& x);

// Each makes `a` a handle of the new tensor; the old one is unchanged.
Tensor& operator+=(Tensor& a, const Operand& b);
Tensor& operator-=(Tensor& a, const Operand& b);
Tensor& operator*=(Tensor& a, const Operand& b);
Tensor& operator/=(Tensor& a, const Operand& b);

// Comparisons of each element, which give bool tensors.
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);

// Logic on each element of bool tensors. Both sides are always computed.
Tensor operator&&(const Operand& a, const Operand& b);
Tensor operator||(const Operand& a, const Operand& b);
Tensor operator!(const Operand& x);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_MATH_OPERATORS_H_
