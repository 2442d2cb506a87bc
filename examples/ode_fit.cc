// Fits the stiffness and damping of a spring to its measured positions, through an ODE solver that chooses its own
// steps. The Jacobian of the misfit crosses the scan over the measurements and the solver's loop inside it.

#include <cmath>
#include <cstdio>
#include <tuple>
#include <vector>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

constexpr int kMeasurements = 12;
constexpr double kInterval = 0.25;
constexpr double kErrorPerStep = 1e-8;

// The rate of change of (position, velocity), given (stiffness, damping).
lg::Tensor Spring(const lg::Tensor& state, const lg::Tensor& parameters) {
  return lg::Stack({state[1], -lg::Sum(parameters * state)});
}

// The state one interval later, by the Bogacki-Shampine pair of orders 3 and 2.
lg::Tensor Advance(const lg::Tensor& start, const lg::Tensor& parameters) {
  const auto has_time_left = [](const lg::Tensor& left, const lg::Tensor&, const lg::Tensor&) { return left > 0; };
  const auto try_step = [&](const lg::Tensor& left, const lg::Tensor& proposed, const lg::Tensor& y) {
    const lg::Tensor h = lg::Minimum(proposed, left);
    const lg::Tensor k1 = Spring(y, parameters);
    const lg::Tensor k2 = Spring(y + 0.5 * h * k1, parameters);
    const lg::Tensor k3 = Spring(y + 0.75 * h * k2, parameters);
    const lg::Tensor next = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9;
    const lg::Tensor k4 = Spring(next, parameters);
    // The step sizes are the solver's business, not part of the solution.
    const lg::Tensor error = lg::StopGradient(lg::Norm(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72)) / kErrorPerStep;
    const lg::Tensor growth = lg::Clip(0.9 * lg::Pow(error, -1.0 / 3), 0.2, 5);
    const lg::Tensor is_accepted = error <= 1;
    return std::tuple(lg::Where(is_accepted, left - h, left), h * growth, lg::Where(is_accepted, next, y));
  };
  return std::get<2>(lg::While(has_time_left, try_step, std::tuple(kInterval, kInterval, start)));
}

// Where a spring that is let go at position 1 is after each interval, by the exact solution.
lg::Tensor Measure(double stiffness, double damping) {
  const double frequency = std::sqrt(stiffness - damping * damping / 4);
  std::vector<double> positions;
  for (int i = 1; i <= kMeasurements; ++i) {
    const double t = i * kInterval;
    positions.push_back(std::exp(-damping * t / 2) *
                        (std::cos(frequency * t) + damping / (2 * frequency) * std::sin(frequency * t)));
  }
  return lg::Constant(positions, {kMeasurements});
}

// One Gauss-Newton step, from "parameters" to "better".
lg::Graph BuildStep(const lg::Tensor& measured) {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const lg::Tensor parameters = lg::Placeholder("parameters", lg::kFloat64, {2});
  const auto observe = [&](const lg::Tensor& position, const lg::Tensor& state) {
    const lg::Tensor next = Advance(state, parameters);
    return std::pair(next, next[0] - position);
  };
  const lg::Tensor misfit = lg::Scan(observe, measured, lg::Constant<double>({1, 0}, {2})).second;
  const lg::Tensor jacobian = lg::Jacobian(misfit, parameters);
  const lg::Tensor normal = lg::MatMul(jacobian, jacobian, {.transpose_a = true});
  lg::Output("misfit", lg::Norm(misfit));
  lg::Output("better", parameters - lg::MatMul(lg::Inverse(normal), lg::MatMul(misfit, jacobian)));
  return graph;
}

}  // namespace

int main() {
  lg::Session session(BuildStep(Measure(/*stiffness=*/4.0, /*damping=*/0.3)));
  lg::Tensor parameters = lg::Constant<double>({3, 1}, {2});
  for (int step = 0; step < 8; ++step) {
    const auto results = session.Run({{"parameters", parameters}}, {"misfit", "better"});
    if (!results.ok()) {
      std::fprintf(stderr, "%s\n", results.status().ToString().c_str());
      return 1;
    }
    std::printf("step %d: misfit %.2e\n", step, *(*results)[0].Item<double>());
    parameters = (*results)[1];
  }
  std::printf("stiffness %.5f, damping %.5f\n", *parameters[0].Item<double>(), *parameters[1].Item<double>());
  return 0;
}
