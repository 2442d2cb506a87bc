// Steps that several solvers take.

#ifndef LOOPGRAD_SOLVERS_SUPPORT_H_
#define LOOPGRAD_SOLVERS_SUPPORT_H_

#include <string_view>
#include <vector>

#include "loopgrad/core.h"
#include "loopgrad/solvers/solution.h"

namespace loopgrad::internal::solvers {

// The status of a solver that has not stopped.
inline constexpr int kRunning = -1;

double EpsilonOf(const Tensor& x);
double ToleranceOf(const SolverOptions& options, const Tensor& x);

// A first guess, with integers as float64. Complex numbers are an error.
Tensor RealFloats(const Operand& x);
Tensor Flat(const Tensor& x);
Tensor ShapedLike(const Tensor& elements, const Tensor& like);
// `f` of tensors like `like`, from their elements to those of its result.
TensorFunction OnVectors(const TensorFunction& f, const Tensor& like);

// A scalar in the dtype of `like`.
Tensor NumberLike(double number, const Tensor& like);
Tensor Dot(const Tensor& a, const Tensor& b);
// The largest magnitude.
Tensor Largest(const Tensor& x);

// Of a function from a vector to a vector.
Tensor JacobianAt(const TensorFunction& f, const Tensor& x);
// Solve, but NaN for a singular matrix, so that one problem of many cannot fail the run.
Tensor SolveOrNan(const Tensor& a, const Tensor& b);
Tensor InverseOrNan(const Tensor& a);

// The status after an iteration: the first of these that holds.
Tensor StatusAfter(const Tensor& is_finite, const Tensor& is_solved, const Tensor& is_stalled, const Tensor& iterations,
                   const SolverOptions& options);
void Report(const SolverOptions& options, const Tensor& iterations, const Tensor& x, const Tensor& merit);

// `results`, but an error that names `solver` if `status` is a failure. `bad_input` words that one.
std::vector<Tensor> Checked(std::vector<Tensor> results, const Tensor& status, std::string_view solver,
                            std::string_view bad_input = {});
// The same, unless the options ask for the status.
Solution Finished(Solution solution, std::string_view solver, const SolverOptions& options,
                  std::string_view bad_input = {});

}  // namespace loopgrad::internal::solvers

#endif  // LOOPGRAD_SOLVERS_SUPPORT_H_
