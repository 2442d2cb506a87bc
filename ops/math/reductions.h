// Combining the elements along some axes. A negative axis counts from the end.

#ifndef LOOPGRAD_OPS_MATH_REDUCTIONS_H_
#define LOOPGRAD_OPS_MATH_REDUCTIONS_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// How a reduction leaves the axes that it combines.
struct ReduceOptions {
  // Keeps them, with size 1.
  bool keep_dims = false;
};

// The sum of all elements, or along one axis or a list of them.
Tensor Sum(const Operand& x);
Tensor Sum(const Operand& x, const Operand& axes, ReduceOptions options = {});
// The product.
Tensor Prod(const Operand& x);
Tensor Prod(const Operand& x, const Operand& axes, ReduceOptions options = {});
// The mean. That of integers is rounded toward zero.
Tensor Mean(const Operand& x);
Tensor Mean(const Operand& x, const Operand& axes, ReduceOptions options = {});
// The largest element, or NaN if there is one. Ties share the gradient equally.
Tensor Max(const Operand& x);
Tensor Max(const Operand& x, const Operand& axes, ReduceOptions options = {});
// The smallest, likewise.
Tensor Min(const Operand& x);
Tensor Min(const Operand& x, const Operand& axes, ReduceOptions options = {});
// Whether every bool is true.
Tensor All(const Operand& x);
Tensor All(const Operand& x, const Operand& axes, ReduceOptions options = {});
// Whether some bool is true.
Tensor Any(const Operand& x);
Tensor Any(const Operand& x, const Operand& axes, ReduceOptions options = {});
// The root of the sum of the squares.
Tensor Norm(const Operand& x);
Tensor Norm(const Operand& x, const Operand& axes, ReduceOptions options = {});
// The mean squared distance from the mean.
Tensor Variance(const Operand& x);
Tensor Variance(const Operand& x, const Operand& axes, ReduceOptions options = {});
// Log(Sum(Exp(x))), without overflow.
Tensor LogSumExp(const Operand& x);
Tensor LogSumExp(const Operand& x, const Operand& axes, ReduceOptions options = {});

// The int64 index of the first largest element, in row-major order or along `axis`. NaN is passed over.
Tensor ArgMax(const Operand& x);
Tensor ArgMax(const Operand& x, const Operand& axis);
// The same for the smallest.
Tensor ArgMin(const Operand& x);
Tensor ArgMin(const Operand& x, const Operand& axis);

// Which elements each result of a running total combines.
struct CumulativeOptions {
  // Leaves out the element at the result's own position.
  bool exclusive = false;
  // Starts from the end of the axis.
  bool reverse = false;
};

// The running sum along `axis`.
Tensor Cumsum(const Operand& x, const Operand& axis = 0, CumulativeOptions options = {});
// The running product along `axis`.
Tensor Cumprod(const Operand& x, const Operand& axis = 0, CumulativeOptions options = {});

// The running LogSumExp along `axis`.
Tensor CumulativeLogSumExp(const Operand& x, const Operand& axis = 0, CumulativeOptions options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_MATH_REDUCTIONS_H_
