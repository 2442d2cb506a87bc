#include "loopgrad/solvers/support.h"

#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace loopgrad::internal::solvers {

namespace {

Tensor IfRegular(const Tensor& a, const TensorFunction& f) {
  const Tensor is_regular = IsFinite(LogAbsDet(StopGradient(a)));
  return Where(is_regular, f(Where(is_regular, a, Eye(Size(a, 0), a.dtype()))),
               std::numeric_limits<double>::quiet_NaN());
}

}  // namespace

double EpsilonOf(const Tensor& x) {
  return x.dtype() == kFloat32 ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
}

double ToleranceOf(const SolverOptions& options, const Tensor& x) {
  return options.tolerance.value_or(x.dtype() == kFloat32 ? 1e-5 : 1e-10);
}

Tensor RealFloats(const Operand& x) {
  Tensor given = Constant(x);
  if (given.dtype() == kComplex64 || given.dtype() == kComplex128)
    return Tensor(absl::InvalidArgumentError("a solver takes real numbers; stack the two parts of complex ones"));
  return given.dtype() == kFloat32 || given.dtype() == kFloat64 ? given : Cast(given, kFloat64);
}

Tensor Flat(const Tensor& x) { return Reshape(x, {-1}); }
Tensor ShapedLike(const Tensor& elements, const Tensor& like) { return Reshape(elements, Dimensions(like)); }

TensorFunction OnVectors(const TensorFunction& f, const Tensor& like) {
  return [f, shape = Dimensions(like)](const Tensor& x) { return Flat(f(Reshape(x, shape))); };
}

Tensor NumberLike(double number, const Tensor& like) { return Constant(number, like.dtype()); }
Tensor Dot(const Tensor& a, const Tensor& b) { return Sum(a * b); }
Tensor Largest(const Tensor& x) { return Max(Abs(x)); }

// A few columns are quicker written out than in a loop, and then share the work that does not depend on the direction.
Tensor JacobianAt(const TensorFunction& f, const Tensor& x) {
  constexpr int64_t kMaxWrittenOut = 12;
  const Shape shape = x.shape();
  if (!x.ok() || !shape.is_static() || shape.dims()[0] > kMaxWrittenOut) return Jacobian(f)(x);
  std::vector<Tensor> columns;
  for (int64_t i = 0; i < shape.dims()[0]; ++i)
    columns.push_back(std::get<1>(Jvp(f)(x, OneHot(i, Size(x), x.dtype()))));
  return Stack(columns, 1);
}

Tensor SolveOrNan(const Tensor& a, const Tensor& b) {
  return IfRegular(a, [&](const Tensor& regular) { return Solve(regular, b); });
}

Tensor InverseOrNan(const Tensor& a) { return IfRegular(a, Inverse); }

Tensor StatusAfter(const Tensor& is_finite, const Tensor& is_solved, const Tensor& is_stalled, const Tensor& iterations,
                   const SolverOptions& options) {
  Tensor status = Where(iterations >= options.maximum_iterations, SolverStatus::kTooManySteps, kRunning);
  status = Where(is_stalled, SolverStatus::kStalled, status);
  status = Where(is_solved, SolverStatus::kSolved, status);
  return Where(is_finite, status, SolverStatus::kNotFinite);
}

void Report(const SolverOptions& options, const Tensor& iterations, const Tensor& x, const Tensor& merit) {
  if (options.progress) options.progress(iterations, x, merit);
}

std::vector<Tensor> Checked(std::vector<Tensor> results, const Tensor& status, std::string_view solver,
                            std::string_view bad_input) {
  const std::pair<int, std::string_view> failures[] = {
      {SolverStatus::kNotFinite, "it met a NaN or an infinity"},
      {SolverStatus::kStalled, "its steps have vanished, as at a singularity or below the noise of the function"},
      {SolverStatus::kTooManySteps, "it took more steps than its options allow"},
      {SolverStatus::kBadInput, bad_input}};
  std::vector<Tensor> checks;
  for (const auto& [failure, cause] : failures) {
    if (cause.empty()) continue;
    checks.push_back(Assert(status != failure, std::string(solver) + " failed: " + std::string(cause)));
    if (!checks.back().ok()) return std::vector<Tensor>(results.size(), checks.back());
  }
  const ControlDependencies after(checks);
  for (Tensor& result : results) result = Identity(result);
  return results;
}

Solution Finished(Solution solution, std::string_view solver, const SolverOptions& options,
                  std::string_view bad_input) {
  if (!options.returns_status) solution.x = Checked({solution.x}, solution.status, solver, bad_input)[0];
  return solution;
}

}  // namespace loopgrad::internal::solvers
