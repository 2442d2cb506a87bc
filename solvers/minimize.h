// Finding a minimum. Derivatives by the tensors that a function uses come from the implicit function theorem.

#ifndef LOOPGRAD_SOLVERS_MINIMIZE_H_
#define LOOPGRAD_SOLVERS_MINIMIZE_H_

#include "loopgrad/solvers/solution.h"

namespace loopgrad {

// A local minimum of the scalar `f`, by L-BFGS. It is solved when no element of the gradient is above the tolerance, or
// when what could still be gained is lost in the rounding of `f`.
Solution Minimize(const TensorFunction& f, const Operand& start, const SolverOptions& options = {});

// The same for the sum of the squares of `residuals`, by Levenberg-Marquardt. It is solved when no element moves by
// more than the tolerance, times itself if it is above 1, and the sum has all but stopped falling.
Solution LeastSquares(const TensorFunction& residuals, const Operand& start, const SolverOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_SOLVERS_MINIMIZE_H_
