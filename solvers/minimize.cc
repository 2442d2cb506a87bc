#include "loopgrad/solvers/minimize.h"

#include <limits>
#include <tuple>
#include <vector>

#include "loopgrad/solvers/linear.h"
#include "loopgrad/solvers/support.h"

namespace loopgrad {
namespace {

using namespace internal::solvers;  // NOLINT(google-build-using-namespace)

// The steps that L-BFGS remembers.
constexpr int kMemory = 10;

// `x`, a minimum of `f` of a vector, with derivatives. Few unknowns have their Hessian formed.
Tensor AtMinimum(const TensorFunction& f, const Tensor& x) {
  constexpr int64_t kMaxFormed = 64;
  const TensorFunction gradient = Grad(f);
  const auto solve = [&](const Tensor& at, const Tensor& dx) {
    if (const Shape shape = at.shape(); shape.is_static() && shape.dims()[0] <= kMaxFormed)
      return SolveOrNan(Jacobian(gradient)(at), dx);
    const auto curve = [&](const Tensor& v) { return Grad([&](const Tensor& y) { return Dot(gradient(y), v); })(at); };
    return SolveLinear(curve, dx, LinearMethod::kConjugateGradients).x;
  };
  return Implicit(gradient, x, solve);
}

// Minus the gradient, times the inverse Hessian that the remembered `steps` and `changes` of the gradient suggest
// (Nocedal and Wright, "Numerical Optimization", algorithm 7.4). They come newest first, and rows of zeros count for
// nothing.
Tensor Direction(const Tensor& gradient, const Tensor& steps, const Tensor& changes) {
  const Tensor weights = DivNoNan(1, Sum(steps * changes, 1));
  const auto take_out = [&](const Tensor& i, const Tensor& rest, const Tensor& shares) {
    const Tensor share = weights[i] * Dot(steps[i], rest);
    return std::tuple(rest - share * changes[i], SetRow(shares, i, share));
  };
  const auto taken = For(0, kMemory, take_out, std::tuple(-gradient, ZerosLike(weights)), {.name = "take_out"});
  const auto put_back = [&](const Tensor& k, const Tensor& direction) {
    const Tensor i = kMemory - 1 - k;
    return direction + (std::get<1>(taken)[i] - weights[i] * Dot(changes[i], direction)) * steps[i];
  };
  const Tensor scale =
      Where(weights[0] > 0, 1 / (weights[0] * Dot(changes[0], changes[0])), 1 / Maximum(Norm(gradient), 1));
  return For(0, kMemory, put_back, scale * std::get<0>(taken), {.name = "put_back"});
}

// A point on a line, with the value and the gradient there.
struct Trial {
  Tensor length;
  Tensor value;
  Tensor gradient;
  Tensor is_good;
};

// Brackets a length that meets the Wolfe conditions (Lewis and Overton, "Nonsmooth optimization via quasi-Newton
// methods", 2013). Where the values differ only by rounding, the slope stands in for them (Hager and Zhang, 2005).
Trial SearchLine(const TensorFunction& f, const Tensor& x, const Tensor& value, const Tensor& gradient,
                 const Tensor& direction) {
  constexpr int kMaxTrials = 50;
  constexpr double kDecrease = 1e-4;
  constexpr double kFlattening = 0.9;
  const Tensor slope = Dot(gradient, direction);
  const auto goes_on = [](const Tensor& is_good, const std::vector<Tensor>&, const std::vector<Tensor>&) {
    return !is_good;
  };
  const auto attempt = [&](const Tensor&, const std::vector<Tensor>& bracket, const std::vector<Tensor>&) {
    const Tensor& length = bracket[1];
    const auto [there, gradient_there] = ValueAndGrad(f)(x + length * direction);
    const Tensor slope_there = Dot(gradient_there, direction);
    const Tensor is_level = Abs(there - value) <= 16 * EpsilonOf(x) * Abs(value);
    const Tensor falls = IsFinite(slope_there) && Where(is_level, slope_there <= (2 * kDecrease - 1) * slope,
                                                        there <= value + kDecrease * length * slope);
    const Tensor shortest = Where(falls, length, bracket[0]);
    const Tensor longest = Where(falls, bracket[2], length);
    // A first length that is far too long is cut to the bottom of a parabola.
    const Tensor bottom = Clip(-0.5 * slope * length / (there - value - slope * length), 0.1, 0.5);
    const Tensor share = Where(shortest == 0, Where(IsNan(bottom), 0.1, bottom), 0.5);
    const Tensor next = Where(IsInf(longest), 4 * length, shortest + share * (longest - shortest));
    return std::tuple(falls && slope_there >= kFlattening * slope, std::vector{shortest, next, longest},
                      std::vector{length, there, gradient_there});
  };
  const std::vector<Tensor> bracket = {NumberLike(0, x), NumberLike(1, x),
                                       NumberLike(std::numeric_limits<double>::infinity(), x)};
  const auto [is_good, last, tried] =
      While(goes_on, attempt, std::tuple(false, bracket, std::vector{bracket[0], value, gradient}),
            {.maximum_iterations = kMaxTrials, .name = "line_search"});
  return {tried[0], tried[1], tried[2], is_good};
}

Tensor WithNewest(const Tensor& row, const Tensor& rows) {
  return Concatenate({ExpandDims(row, 0), rows[Slice(kOpen, -1)]});
}

}  // namespace

Solution Minimize(const TensorFunction& f, const Operand& start, const SolverOptions& options) {
  const Tensor first = RealFloats(start);
  const TensorFunction flat = [&, on_vectors = OnVectors(f, first)](const Tensor& x) {
    return Reshape(on_vectors(x), {});
  };
  const auto status_of = [&](const Tensor& value, const Tensor& gradient, const Tensor& is_exhausted,
                             const Tensor& is_stalled, const Tensor& done) {
    const Tensor steepest = Largest(gradient);
    return StatusAfter(IsFinite(value) && IsFinite(steepest), steepest <= ToleranceOf(options, first) || is_exhausted,
                       is_stalled, done, options);
  };
  const auto goes_on = [](const Tensor&, const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                          const Tensor& status, const Tensor&) { return status == kRunning; };
  const auto iterate = [&](const Tensor& x, const Tensor& value, const Tensor& gradient, const Tensor& steps,
                           const Tensor& changes, const Tensor&, const Tensor& done) {
    const Tensor direction = Direction(gradient, steps, changes);
    const Trial trial = SearchLine(flat, x, value, gradient, direction);
    const Tensor next = Where(trial.is_good, x + trial.length * direction, x);
    const Tensor next_value = Where(trial.is_good, trial.value, value);
    const Tensor next_gradient = Where(trial.is_good, trial.gradient, gradient);
    const Tensor is_stuck = All(next == x);
    const Tensor little = std::sqrt(EpsilonOf(x)) * Maximum(Abs(value), 1);
    const Tensor has_little_left = Abs(Dot(gradient, direction)) <= little && !(trial.value < value - little);
    Report(options, done + 1, ShapedLike(next, first), next_value);
    return std::tuple(next, next_value, next_gradient, WithNewest(next - x, steps),
                      WithNewest(next_gradient - gradient, changes),
                      status_of(next_value, next_gradient, is_stuck && has_little_left, is_stuck, done + 1), done + 1);
  };
  const auto [value, gradient] = ValueAndGrad(flat)(Flat(first));
  const Tensor none = Zeros(Stack({kMemory, Size(first)}), first.dtype());
  const Tensor status = status_of(value, gradient, Constant(false), Constant(false), Constant(0));
  const auto last =
      While(goes_on, iterate, std::tuple(Flat(first), value, gradient, none, none, status, 0), {.name = "lbfgs"});
  return Finished({ShapedLike(AtMinimum(flat, std::get<0>(last)), first), std::get<5>(last), std::get<6>(last)},
                  "Minimize", options);
}

// The damping follows Madsen, Nielsen and Tingleff, "Methods for Non-Linear Least Squares Problems" (2004), and is
// scaled by the longest that each column of the Jacobian has lately been, after More (1978).
Solution LeastSquares(const TensorFunction& residuals, const Operand& start, const SolverOptions& options) {
  const Tensor first = RealFloats(start);
  constexpr double kFirstDamping = 1e-3;
  const TensorFunction flat = OnVectors(residuals, first);
  const auto goes_on = [](const Tensor&, const Tensor&, const Tensor&, const Tensor&, const Tensor& status,
                          const Tensor&) { return status == kRunning; };
  const auto iterate = [&](const Tensor& x, const Tensor& scales, const Tensor& damping, const Tensor& growth,
                           const Tensor&, const Tensor& done) {
    const Tensor misfit = flat(x);
    const Tensor jacobian = JacobianAt(flat, x);
    const Tensor normal = MatMul(jacobian, jacobian, {.transpose_a = true});
    const Tensor gradient = MatMul(misfit, jacobian);
    const Tensor next_scales = Maximum(scales / 4, Diagonal(normal));
    const Tensor brakes = damping * Where(next_scales > 0, next_scales, 1);
    const Tensor step = -CholeskySolve(Cholesky(normal + Diag(brakes)), gradient);
    const Tensor tried = flat(x + step);
    const Tensor gain = Dot(misfit - tried, misfit + tried) / Dot(step, brakes * step - gradient);
    const Tensor is_better = gain > 0 && Any(x + step != x);
    const Tensor is_small = All(Abs(step) <= ToleranceOf(options, x) * Maximum(Abs(x), 1));
    const Tensor is_finite = All(IsFinite(gradient)) && (!is_small || All(IsFinite(tried)));
    // A step may be small only because it is braked by the scales of far-off points. Then it starts afresh.
    const Tensor starts_afresh =
        is_small && !is_better && Any(next_scales > 4 * Diagonal(normal) && Diagonal(normal) > 0);
    const Tensor squares = Dot(misfit, misfit);
    const Tensor gains_little =
        squares - Dot(tried, tried) <= ToleranceOf(options, x) * squares && All(brakes <= Diagonal(normal));
    const Tensor is_solved = is_small && Where(is_better, gains_little, !starts_afresh);
    const Tensor next = Where(is_better, x + step, x);
    const Tensor next_damping = damping * Where(is_better, Maximum(1 - Pow(2 * gain - 1, 3), 1.0 / 3), growth);
    Report(options, done + 1, ShapedLike(next, first), Where(is_better, Dot(tried, tried), squares));
    return std::tuple(next, Where(starts_afresh, 0, next_scales),
                      Where(starts_afresh, kFirstDamping, Maximum(next_damping, EpsilonOf(x))),
                      Where(is_better || starts_afresh, 2, 2 * growth),
                      StatusAfter(is_finite, is_solved, IsInf(damping), done + 1, options), done + 1);
  };
  const Tensor x = Flat(first);
  const auto last =
      While(goes_on, iterate, std::tuple(x, ZerosLike(x), NumberLike(kFirstDamping, x), NumberLike(2, x), kRunning, 0),
            {.name = "least_squares"});
  const Tensor best = AtMinimum([&](const Tensor& at) { return Sum(Square(flat(at))); }, std::get<0>(last));
  return Finished({ShapedLike(best, first), std::get<4>(last), std::get<5>(last)}, "LeastSquares", options);
}

}  // namespace loopgrad
