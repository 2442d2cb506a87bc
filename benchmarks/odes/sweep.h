// The problems that each contestant solves, and how it reports. diffrax_sweep.py has the same.
//
// The loss is the sum of the squares of the weighted states at the times, and its gradient is by the parameters.

#ifndef LOOPGRAD_BENCHMARKS_ODES_SWEEP_H_
#define LOOPGRAD_BENCHMARKS_ODES_SWEEP_H_

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <vector>

namespace loopgrad::benchmarks {

struct Problem {
  const char* name;
  std::vector<double> parameters;
  std::vector<double> start;
  std::vector<double> times;
  std::vector<double> weights;
  // The absolute tolerance, in relative ones.
  double smallest_state;
};

inline Problem PredatorsAndPrey() {
  return {"lotka_volterra", {1.5, 1, 3, 1}, {1, 1}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {1, 1}, 1};
}

inline Problem Robertson() {
  return {"robertson", {0.04, 3e7, 1e4}, {1, 0, 0}, {0, 0.4, 4, 40, 400, 4000, 40000}, {1, 1e4, 1}, 1e-4};
}

// Gives the loss, and then its gradient.
using Solver = std::function<std::vector<double>()>;

// Prints a line for each relative tolerance: the problem, the variant, the tolerance, the least time, and the results.
inline void Sweep(const Problem& problem, const char* variant, const std::function<Solver(double)>& solver_for) {
  constexpr double kSeconds = 0.05;
  for (int halves = 4; halves <= 26; ++halves) {
    const double tolerance = std::pow(10, -halves / 2.0);
    const Solver solve = solver_for(tolerance);
    const std::vector<double> results = solve();
    double least = HUGE_VAL;
    for (double spent = 0; spent < kSeconds;) {
      const auto start = std::chrono::steady_clock::now();
      solve();
      const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      least = std::min(least, seconds);
      spent += seconds;
    }
    std::printf("%s %s %g %g", problem.name, variant, tolerance, least);
    for (const double result : results) std::printf(" %.17g", result);
    std::printf("\n");
  }
}

}  // namespace loopgrad::benchmarks

#endif  // LOOPGRAD_BENCHMARKS_ODES_SWEEP_H_
