// The activation functions and losses of neural networks. Sigmoid, Tanh and Softplus are in elementwise.h.

#ifndef LOOPGRAD_OPS_NN_ACTIVATIONS_H_
#define LOOPGRAD_OPS_NN_ACTIVATIONS_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// `x` where it is positive, else 0. The slope at 0 is 0.
Tensor Relu(const Operand& x);
// The same, but no more than 6. The slope at 6 is 0.
Tensor Relu6(const Operand& x);
// `x` where it is positive, else `slope * x`. The slope at 0 is `slope`.
Tensor LeakyRelu(const Operand& x, float slope = 0.2F);
// Exp(x) - 1 where `x` is negative, else `x`.
Tensor Elu(const Operand& x);
// Elu with each side scaled so that a mean of 0 and a variance of 1 are kept. The slope at 0 is the right side's.
Tensor Selu(const Operand& x);

// Exp(logits), scaled to sum to 1 along the last axis, without overflow.
Tensor Softmax(const Operand& logits);
// Log(Softmax(logits)), without underflow.
Tensor LogSoftmax(const Operand& logits);
// The cross entropy, along the last axis, of Softmax(logits) against the distribution `targets`.
Tensor SoftmaxCrossEntropy(const Operand& logits, const Operand& targets);
// The same against the numbers of the right classes. `labels` has the shape of `logits` without its last axis.
Tensor SparseSoftmaxCrossEntropy(const Operand& logits, const Operand& labels);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_NN_ACTIVATIONS_H_
