#include "loopgrad/solvers/linear.h"

#include <limits>
#include <tuple>
#include <utility>

#include "loopgrad/solvers/support.h"

namespace loopgrad {
namespace {

using namespace internal::solvers;  // NOLINT(google-build-using-namespace)

// GMRES starts again after so many steps.
constexpr int kBasisSize = 30;

// The derivative of a solve is another, whose own derivative needs a third. So many are written out. Forward mode takes
// two for each order, and reverse mode one.
constexpr int kNestedSolves = 4;

// Hestenes and Stiefel (1952).
Solution ConjugateGradients(const TensorFunction& apply, const Tensor& b, const SolverOptions& options) {
  const Tensor enough = Square(ToleranceOf(options, b) * Norm(b));
  const auto status_of = [&](const Tensor& squares, const Tensor& is_stalled, const Tensor& done) {
    return StatusAfter(IsFinite(squares), squares <= enough, is_stalled, done, options);
  };
  const auto goes_on = [](const Tensor&, const Tensor&, const Tensor&, const Tensor&, const Tensor& status,
                          const Tensor&) { return status == kRunning; };
  const auto iterate = [&](const Tensor& x, const Tensor& residual, const Tensor& direction, const Tensor& squares,
                           const Tensor&, const Tensor& done) {
    const Tensor image = apply(direction);
    const Tensor curvature = Dot(direction, image);
    const Tensor length = DivNoNan(squares, curvature);
    const Tensor next = x + length * direction;
    const Tensor left = residual - length * image;
    const Tensor left_squares = Dot(left, left);
    Report(options, done + 1, next, Sqrt(left_squares));
    return std::tuple(next, left, left + left_squares / squares * direction, left_squares,
                      status_of(left_squares, curvature == 0, done + 1), done + 1);
  };
  const auto last = While(
      goes_on, iterate,
      std::tuple(ZerosLike(b), b, b, Dot(b, b), status_of(Dot(b, b), Constant(false), Constant(0)), 0), {.name = "cg"});
  return {std::get<0>(last), std::get<4>(last), std::get<5>(last)};
}

// One cycle of GMRES (Saad and Schultz, 1986): the change of x that leaves the least of `residual`, and its number of
// steps. `turn` is the product of the Givens rotations that make the Hessenberg matrix the triangle whose columns are
// the rows of `factor`.
std::pair<Tensor, Tensor> GmresCycle(const TensorFunction& apply, const Tensor& residual, const Tensor& enough,
                                     const Tensor& most_steps) {
  const Tensor norm = Norm(residual);
  const Tensor places = Range(kBasisSize + 1);
  const auto goes_on = [&](const Tensor& j, const Tensor&, const Tensor& turn, const Tensor&) {
    return j < most_steps && norm * Abs(turn(j, 0)) > enough;
  };
  const auto extend = [&](const Tensor& j, const Tensor& basis, const Tensor& turn, const Tensor& factor) {
    Tensor rest = apply(basis[j]);
    Tensor column = Zeros({kBasisSize + 1}, rest.dtype());
    // Once would leave rounding errors along the basis.
    for (int pass = 0; pass < 2; ++pass) {
      const Tensor along = MatMul(basis, rest);
      column += along;
      rest -= MatMul(along, basis);
    }
    const Tensor below = Norm(rest);
    column = MatMul(turn, column);
    const Tensor diagonal = Sqrt(Square(column[j]) + Square(below));
    const Tensor cosine = column[j] / diagonal;
    const Tensor sine = below / diagonal;
    const Tensor turned =
        SetRow(SetRow(turn, j, cosine * turn[j] + sine * turn[j + 1]), j + 1, cosine * turn[j + 1] - sine * turn[j]);
    return std::tuple(j + 1, SetRow(basis, j + 1, DivNoNan(rest, below)), turned,
                      SetRow(factor, j, Where(places == j, diagonal, column)));
  };
  const Tensor identity = Eye(kBasisSize + 1, residual.dtype());
  const Tensor first = Pad(ExpandDims(residual / norm, 0), {{0, kBasisSize}, {0, 0}});
  const auto [steps, basis, turn, factor] =
      While(goes_on, extend, std::tuple(0, first, identity, identity), {.name = "arnoldi"});
  return {MatMul(SolveTriangular(factor, Where(places < steps, norm * turn(kAll, 0), 0), {.transpose = true}), basis),
          steps};
}

Solution Gmres(const TensorFunction& apply, const Tensor& b, const SolverOptions& options) {
  const Tensor enough = ToleranceOf(options, b) * Norm(b);
  const auto status_of = [&](const Tensor& norm, const Tensor& is_stalled, const Tensor& done) {
    return StatusAfter(IsFinite(norm), norm <= enough, is_stalled, done, options);
  };
  const auto goes_on = [](const Tensor&, const Tensor&, const Tensor& status, const Tensor&) {
    return status == kRunning;
  };
  const auto cycle = [&](const Tensor& x, const Tensor& residual, const Tensor&, const Tensor& done) {
    const auto [change, steps] =
        GmresCycle(apply, residual, enough, Minimum(kBasisSize, options.maximum_iterations - done));
    const Tensor left = b - apply(x + change);
    Report(options, done + steps, x + change, Norm(left));
    return std::tuple(x + change, left, status_of(Norm(left), Norm(left) >= Norm(residual), done + steps),
                      done + steps);
  };
  const auto [x, left, status, iterations] =
      While(goes_on, cycle, std::tuple(ZerosLike(b), b, status_of(Norm(b), Constant(false), Constant(0)), 0),
            {.name = "gmres"});
  return {x, status, iterations};
}

// On vectors.
struct System {
  TensorFunction apply;
  TensorFunction apply_transposed;
  LinearMethod method;
};

Solution SolveNested(const System& system, const Tensor& b, const SolverOptions& options, int depth) {
  Solution solution = (system.method == LinearMethod::kGmres ? Gmres : ConjugateGradients)(system.apply, b, options);
  if (depth > 0)
    solution.x = Where(solution.status == SolverStatus::kSolved, solution.x, std::numeric_limits<double>::quiet_NaN());
  const auto solve = [&](const Tensor&, const Tensor& dx) {
    if (depth == kNestedSolves)
      return Tensor(absl::UnimplementedError("SolveLinear has no derivative of so high an order"));
    const SolverOptions quiet{options.tolerance, options.maximum_iterations};
    return SolveNested({system.apply_transposed, system.apply, system.method}, dx, quiet, depth + 1).x;
  };
  solution.x = Implicit([&](const Tensor& x) { return system.apply(x) - b; }, solution.x, solve);
  return solution;
}

}  // namespace

Solution SolveLinear(const TensorFunction& apply, const Tensor& b, LinearMethod method, const SolverOptions& options) {
  const TensorFunction flat = OnVectors(apply, b);
  const TensorFunction transposed = [&](const Tensor& u) {
    return Grad([&](const Tensor& x) { return Dot(flat(x), u); })(ZerosLike(u));
  };
  Solution solution =
      SolveNested({flat, method == LinearMethod::kGmres ? transposed : flat, method}, Flat(b), options, 0);
  solution.x = ShapedLike(solution.x, b);
  return Finished(solution, "SolveLinear", options);
}

}  // namespace loopgrad
