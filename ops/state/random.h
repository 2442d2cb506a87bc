// Random numbers that depend on their seed alone, and equal those of TensorFlow's tf.random.stateless_* functions.
// A seed is two integers: `{7, 0}`, or `Stack({7, i})` for other numbers in each iteration of a loop.

#ifndef LOOPGRAD_OPS_STATE_RANDOM_H_
#define LOOPGRAD_OPS_STATE_RANDOM_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Floats from 0 up to but without 1.
Tensor RandomUniform(const Operand& seed, const Operand& shape, DType dtype = kFloat64);
// Normally distributed floats of mean 0 and variance 1.
Tensor RandomNormal(const Operand& seed, const Operand& shape, DType dtype = kFloat64);
// Integers from the scalar `low` up to but without the scalar `high`, in their dtype.
Tensor RandomInt(const Operand& seed, const Operand& shape, const Operand& low, const Operand& high);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_STATE_RANDOM_H_
