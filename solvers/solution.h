// What the solvers have in common. Each is made of the public ops, so it runs eagerly, compiles, has derivatives in
// every mode, and runs on lanes under Vmap.

#ifndef LOOPGRAD_SOLVERS_SOLUTION_H_
#define LOOPGRAD_SOLVERS_SOLUTION_H_

#include <functional>
#include <optional>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

using TensorFunction = std::function<Tensor(const Tensor&)>;

// Why a solver stopped, as an int32. Only the first two are not failures.
struct SolverStatus {
  static constexpr int kSolved = 0;
  static constexpr int kEvent = 1;
  static constexpr int kNotFinite = 2;
  // The steps have become too small, or none makes progress.
  static constexpr int kStalled = 3;
  static constexpr int kTooManySteps = 4;
  // Times that are not in order, or a bracket without a change of sign.
  static constexpr int kBadInput = 5;
};

// For the solvers that iterate toward one tensor.
struct SolverOptions {
  // Each solver says what it bounds. By default 1e-10, or 1e-5 for float32.
  std::optional<double> tolerance;
  int maximum_iterations = 1000;
  // Whether a failure only shows in the status. Otherwise it fails the run, and says why.
  bool returns_status = false;
  // Called after each iteration, with their number, the point and what is being made small. It is traced, as a loop's
  // body is: use Print or a HostFunction in it.
  std::function<void(const Tensor& iterations, const Tensor& x, const Tensor& merit)> progress;
};

// After a failure `x` is the last point that was reached.
struct Solution {
  Tensor x;
  Tensor status;
  Tensor iterations;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_SOLVERS_SOLUTION_H_
