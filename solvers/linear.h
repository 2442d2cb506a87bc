// Linear systems without a matrix.

#ifndef LOOPGRAD_SOLVERS_LINEAR_H_
#define LOOPGRAD_SOLVERS_LINEAR_H_

#include <cstdint>

#include "loopgrad/solvers/solution.h"

namespace loopgrad {

enum class LinearMethod : uint8_t {
  kGmres,               // For any system.
  kConjugateGradients,  // For one that is symmetric and positive definite.
};

// The `x` like `b` for which the linear function `apply` gives `b`. It is solved when the norm of the residual is
// within the tolerance times that of `b`. Each derivative solves one more such system, and is NaN if that fails.
Solution SolveLinear(const TensorFunction& apply, const Tensor& b, LinearMethod method = LinearMethod::kGmres,
                     const SolverOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_SOLVERS_LINEAR_H_
