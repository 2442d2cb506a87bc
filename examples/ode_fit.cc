// Finds the stiffness and the damping of a spring from where it was at a few times. The least-squares solver
// differentiates through the steps of the ODE solver, whose number depends on both.

#include <cmath>
#include <cstdio>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

// The positions of a spring that is let go at position 1, given (stiffness, damping).
lg::Tensor Simulate(const lg::Tensor& parameters, const lg::Tensor& times) {
  const auto spring = [&](const lg::Tensor& /*t*/, const lg::Tensor& y) {
    return lg::Stack({y[1], -lg::Sum(parameters * y)});
  };
  return lg::OdeSolve(spring, lg::Constant<double>({1, 0}, {2}), times, {.relative_tolerance = 1e-8})
      .states(lg::kAll, 0);
}

// The same by the exact solution.
lg::Tensor Measure(double stiffness, double damping, const lg::Tensor& times) {
  const double frequency = std::sqrt(stiffness - damping * damping / 4);
  return lg::Exp(-damping / 2 * times) *
         (lg::Cos(frequency * times) + damping / (2 * frequency) * lg::Sin(frequency * times));
}

}  // namespace

int main() {
  const lg::Tensor times = lg::LinSpace(0.0, 3.0, 13);
  const auto fit = lg::Jit([&](const lg::Tensor& measured) {
    const auto misfit = [&](const lg::Tensor& parameters) { return Simulate(parameters, times) - measured; };
    const auto show = [](const lg::Tensor& step, const lg::Tensor& /*x*/, const lg::Tensor& squares) {
      lg::Print("step {}: sum of squares {}", step, squares);
    };
    return lg::LeastSquares(misfit, lg::Constant<double>({3, 1}, {2}), {.progress = show}).x;
  });
  const lg::Tensor best = fit(Measure(/*stiffness=*/4.0, /*damping=*/0.3, times));
  if (!best.ok()) {
    std::fprintf(stderr, "%s\n", best.status().ToString().c_str());
    return 1;
  }
  std::printf("stiffness %.5f, damping %.5f\n", *best[0].Item<double>(), *best[1].Item<double>());
  return 0;
}
