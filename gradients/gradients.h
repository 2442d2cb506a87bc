// Derivatives of graphs. Each function adds nodes where an op on its arguments would go.

#ifndef LOOPGRAD_GRADIENTS_GRADIENTS_H_
#define LOOPGRAD_GRADIENTS_GRADIENTS_H_

#include <cstdint>
#include <vector>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// What the backward loops are planned for.
enum class TapePolicy : uint8_t {
  kFastest,   // Compute again only what is cheaper than storing it.
  kSmallest,  // Store as few bytes as possible.
};

// The way that a Jacobian or a Hessian goes through a function.
enum class JacobianMode : uint8_t {
  kAuto,     // Forward if x is known to be no larger than y, unless forward mode refuses.
  kForward,  // One pass for each element of x.
  kReverse,  // One pass for each element of y.
};

// How derivatives are built. Forward mode stores nothing, so the first two options do not bear on it.
struct GradientOptions {
  // If positive, each loop keeps at most this many states and runs its body again for the rest. A loop's own
  // WhileOptions come first.
  int checkpoints = 0;
  TapePolicy tape = TapePolicy::kFastest;
  // Where a file names a custom gradient but does not hold it, differentiate the forward ops rather than refuse.
  bool ignore_custom_gradients = false;
  JacobianMode jacobian = JacobianMode::kAuto;
};

// The gradient of the sum of `y` by `x`; zeros if `y` does not depend on it. `x` is a float tensor, or a variable's
// handle, which stands for the value that the run starts with.
Tensor Gradient(const Tensor& y, const Tensor& x, const GradientOptions& options = {});
// The same by each of `xs`, in one backward pass.
std::vector<Tensor> Gradients(const Tensor& y, const std::vector<Tensor>& xs, const GradientOptions& options = {});
// The gradients of the sum of `ys[i] * cotangents[i]`, over all elements and all i.
std::vector<Tensor> Vjp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& cotangents, const GradientOptions& options = {});
// Forward mode: how each of `ys` changes as `xs` move along `tangents`. It stores nothing.
std::vector<Tensor> Jvp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& tangents, const GradientOptions& options = {});

// The Hessian of the sum of `y` by `x`, times `v`, without forming it.
Tensor Hvp(const Tensor& y, const Tensor& x, const Tensor& v, const GradientOptions& options = {});
// The same by all of `xs` together.
std::vector<Tensor> Hvps(const Tensor& y, const std::vector<Tensor>& xs, const std::vector<Tensor>& vs,
                         const GradientOptions& options = {});
// The derivative of each element of `y` by each of `x`. It has the axes of `y` and then those of `x`.
Tensor Jacobian(const Tensor& y, const Tensor& x, const GradientOptions& options = {});
// The second derivatives of the sum of `y`. It has the axes of `x` twice.
Tensor Hessian(const Tensor& y, const Tensor& x, const GradientOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_GRADIENTS_GRADIENTS_H_
