// Solving equations. Derivatives by the tensors that a function uses come from the implicit function theorem, and store
// nothing but the solution.

#ifndef LOOPGRAD_SOLVERS_ROOTS_H_
#define LOOPGRAD_SOLVERS_ROOTS_H_

#include "loopgrad/solvers/solution.h"

namespace loopgrad {

// An `x` like `start` for which `f(x)`, which has as many elements, is zero: Newton's method, with steps that are
// halved until they make `f` smaller. It is solved when no element moves by more than the tolerance, times itself if it
// is above 1.
Solution FindRoot(const TensorFunction& f, const Operand& start, const SolverOptions& options = {});

// Two scalars of one dtype.
struct Bracket {
  Operand low;
  Operand high;
};

// The same for a scalar in a bracket, at whose ends `f` has different signs. It needs no derivative of `f`, and is
// solved when the bracket is within the tolerance times the root: by default, at rounding. A pole counts as stalled.
Solution FindRoot(const TensorFunction& f, const Bracket& bracket, const SolverOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_SOLVERS_ROOTS_H_
