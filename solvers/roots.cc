#include "loopgrad/solvers/roots.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "loopgrad/solvers/support.h"

namespace loopgrad {
namespace {

using namespace internal::solvers;  // NOLINT(google-build-using-namespace)

// The first of 1, 1/2, 1/4 and so on of `step` that makes the squares of `f` fall enough (Dennis and Schnabel,
// "Numerical Methods for Unconstrained Optimization and Nonlinear Equations", 6.5); 0 if none does.
Tensor Damping(const TensorFunction& f, const Tensor& x, const Tensor& step, const Tensor& squares,
               const Tensor& is_needed) {
  constexpr double kLeast = 1e-10;
  const auto is_too_long = [&](const Tensor& share) {
    const Tensor residual = f(x + share * step);
    return is_needed && share > 0 && !(Dot(residual, residual) <= (1 - 1e-4 * share) * squares);
  };
  return While(is_too_long, [](const Tensor& share) { return Where(share > kLeast, 0.5 * share, 0); }, NumberLike(1, x),
               {.name = "damping"});
}

// Three points of Chandrupatla's method (Advances in Engineering Software 28, 1997), or the values there. The root lies
// between the newest and the other, and the third was last given up.
struct Three {
  Tensor newest;
  Tensor other;
  Tensor dropped;
};

// How far from the newest point toward the other the next should be: where the inverse parabola through all three has
// its zero, if that is monotonic, and else halfway.
Tensor NextShare(const Three& x, const Three& f) {
  const Tensor place = (x.newest - x.other) / (x.dropped - x.other);
  const Tensor height = (f.newest - f.other) / (f.dropped - f.other);
  const Tensor zero = f.newest / (f.other - f.newest) * f.dropped / (f.other - f.dropped) +
                      (x.dropped - x.newest) / (x.other - x.newest) * f.newest / (f.dropped - f.newest) * f.other /
                          (f.dropped - f.other);
  return Where(Square(height) < place && Square(1 - height) < 1 - place, zero, 0.5);
}

}  // namespace

Solution FindRoot(const TensorFunction& f, const Operand& start, const SolverOptions& options) {
  const Tensor first = RealFloats(start);
  const TensorFunction flat = OnVectors(f, first);
  const auto goes_on = [](const Tensor&, const Tensor& status, const Tensor&) { return status == kRunning; };
  const auto iterate = [&](const Tensor& x, const Tensor&, const Tensor& done) {
    const Tensor residual = flat(x);
    const Tensor squares = Dot(residual, residual);
    const Tensor step = Where(All(residual == 0), 0, SolveOrNan(JacobianAt(flat, x), -residual));
    const Tensor is_settled = All(Abs(step) <= ToleranceOf(options, x) * Abs(x));
    const Tensor has_step = All(IsFinite(step));
    const Tensor share = Where(has_step, Damping(flat, x, step, squares, has_step && !is_settled), 0);
    const Tensor next = Where(share > 0, x + share * step, x);
    // Near zero a step may be short only because `f` is steep, and then leaves most of it.
    const auto is_closing_in = [&] { return share < 1 || Sum(Square(flat(next))) <= squares / 4; };
    const Tensor is_short = All(Abs(step) <= ToleranceOf(options, x) * Maximum(Abs(x), 1));
    const Tensor is_solved = If(is_short && !is_settled, is_closing_in, [&] { return Identity(is_settled); });
    Report(options, done + 1, ShapedLike(next, first), Sqrt(squares));
    return std::tuple(next, StatusAfter(All(IsFinite(residual)), is_solved, share == 0, done + 1, options), done + 1);
  };
  const auto [root, status, iterations] =
      While(goes_on, iterate, std::tuple(Flat(first), kRunning, 0), {.name = "newton"});
  const auto solve = [&](const Tensor& x, const Tensor& dx) { return SolveOrNan(Transpose(JacobianAt(flat, x)), dx); };
  return Finished({ShapedLike(Implicit(flat, root, solve), first), status, iterations}, "FindRoot", options);
}

Solution FindRoot(const TensorFunction& f, const Bracket& bracket, const SolverOptions& options) {
  // A number takes the dtype of the other end.
  const Tensor low = RealFloats(Where(true, bracket.low, bracket.high));
  const Tensor high = RealFloats(Where(false, bracket.low, bracket.high));
  const double tolerance = std::max(options.tolerance.value_or(0), 2 * EpsilonOf(low));
  // For a root at zero, which no relative tolerance would ever reach.
  const Tensor least_width = std::pow(EpsilonOf(low), 3) * Abs(high - low);
  const Tensor at_low = f(low);
  const Tensor at_high = f(high);
  using Points = std::vector<Tensor>;
  const auto best = [](const Points& x, const Points& y) { return Where(Abs(y[0]) < Abs(y[1]), x[0], x[1]); };
  const auto goes_on = [](const Points&, const Points&, const Tensor&, const Tensor& status, const Tensor&) {
    return status == kRunning;
  };
  const auto iterate = [&](const Points& x, const Points& y, const Tensor& share, const Tensor&, const Tensor& done) {
    const Tensor point = x[0] + share * (x[1] - x[0]);
    const Tensor value = f(point);
    const Tensor keeps_other = Sign(value) == Sign(y[0]);
    const auto moved = [&](const Tensor& newest, const Points& old) {
      return Three{newest, Where(keeps_other, old[1], old[0]), Where(keeps_other, old[0], old[1])};
    };
    const Three xs = moved(point, x);
    const Three ys = moved(value, y);
    const Tensor margin = (tolerance * Abs(point) + least_width) / Abs(xs.other - point);
    Report(options, done + 1, point, Abs(value));
    return std::tuple(Points{point, xs.other}, Points{value, ys.other}, Clip(NextShare(xs, ys), margin, 1 - margin),
                      StatusAfter(!IsNan(value), margin > 0.5 || value == 0, Constant(false), done + 1, options),
                      done + 1);
  };
  Tensor first_status = Where(Sign(at_low) == Sign(at_high), SolverStatus::kBadInput, kRunning);
  first_status = Where(at_low == 0 || at_high == 0, SolverStatus::kSolved, first_status);
  first_status = Where(IsNan(at_low) || IsNan(at_high), SolverStatus::kNotFinite, first_status);
  const auto [x, y, share, status, iterations] = While(
      goes_on, iterate, std::tuple(Points{low, high}, Points{at_low, at_high}, NumberLike(0.5, low), first_status, 0),
      {.name = "bracket"});
  const Tensor root = Implicit(f, best(x, y), [&](const Tensor& at, const Tensor& dx) { return dx / Grad(f)(at); });
  const Tensor is_pole =
      status == SolverStatus::kSolved && Minimum(Abs(y[0]), Abs(y[1])) > Maximum(Abs(at_low), Abs(at_high));
  return Finished({root, Where(is_pole, SolverStatus::kStalled, status), iterations}, "FindRoot", options,
                  "the function has one sign at both ends of the bracket");
}

}  // namespace loopgrad
