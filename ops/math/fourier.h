// Discrete Fourier transforms, of any length, over the last 1, 2 or 3 `axes`.

#ifndef LOOPGRAD_OPS_MATH_FOURIER_H_
#define LOOPGRAD_OPS_MATH_FOURIER_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Of a complex tensor. The inverse divides by the number of elements that it transforms.
Tensor Fft(const Operand& z, int axes = 1);
Tensor InverseFft(const Operand& z, int axes = 1);

// Of a real tensor. Along the last axis, of n elements, it gives the first n / 2 + 1: the others are their conjugates.
Tensor RealFft(const Operand& x, int axes = 1);
// The real tensor with that transform, whose last axes have the `sizes` given.
Tensor InverseRealFft(const Operand& z, const Operand& sizes);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_MATH_FOURIER_H_
