// Complex numbers. The gradient of a real function by one is its slope along the real part, plus i times that along the
// imaginary part, as in TensorFlow: a step against it goes downhill.

#ifndef LOOPGRAD_OPS_MATH_COMPLEX_H_
#define LOOPGRAD_OPS_MATH_COMPLEX_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// real + i imaginary.
Tensor Complex(const Operand& real, const Operand& imaginary);

// The parts of `z`, its conjugate, and its angle from -pi to pi. Each takes a real tensor too.
Tensor Real(const Operand& z);
Tensor Imag(const Operand& z);
Tensor Conj(const Operand& z);
Tensor Angle(const Operand& z);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_MATH_COMPLEX_H_
