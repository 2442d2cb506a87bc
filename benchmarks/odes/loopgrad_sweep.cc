// OdeSolve in reverse mode, on the problems of sweep.h.

#include <cmath>
#include <vector>

#include "benchmarks/odes/sweep.h"
#include "loopgrad/loopgrad.h"

namespace loopgrad::benchmarks {
namespace {

Tensor PreySlope(const Tensor& p, const Tensor& y) {
  return Stack({p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]});
}

Tensor RobertsonSlope(const Tensor& p, const Tensor& y) {
  const Tensor first = p[2] * y[1] * y[2] - p[0] * y[0];
  const Tensor last = p[1] * y[1] * y[1];
  return Stack({first, -first - last, last});
}

Tensor AsTensor(const std::vector<double>& values) { return Constant(values, {std::ssize(values)}); }

void SweepOdeSolve(const Problem& problem, OdeMethod method, Tensor (*slope)(const Tensor&, const Tensor&)) {
  Sweep(problem, "reverse", [&](double tolerance) -> Solver {
    const OdeOptions options = {
        .method = method, .relative_tolerance = tolerance, .absolute_tolerance = tolerance * problem.smallest_state};
    const auto loss = [=](const Tensor& p, const Tensor& start, const Tensor& times) {
      const auto f = [&](const Tensor& /*t*/, const Tensor& y) { return slope(p, y); };
      return Sum(Square(AsTensor(problem.weights) * OdeSolve(f, start, times, options).states));
    };
    return [both = Jit(ValueAndGrad(loss)), p = AsTensor(problem.parameters), start = AsTensor(problem.start),
            times = AsTensor(problem.times)] {
      const auto [value, gradient] = both(p, start, times);
      std::vector<double> results = {value.Item<double>().value_or(NAN)};
      for (const double each : gradient.Data<double>().value_or(absl::Span<const double>())) results.push_back(each);
      return results;
    };
  });
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  namespace benchmarks = loopgrad::benchmarks;
  benchmarks::SweepOdeSolve(benchmarks::PredatorsAndPrey(), loopgrad::OdeMethod::kExplicit, benchmarks::PreySlope);
  benchmarks::SweepOdeSolve(benchmarks::Robertson(), loopgrad::OdeMethod::kStiff, benchmarks::RobertsonSlope);
}
