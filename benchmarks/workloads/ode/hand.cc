// Stores the step size and the stage points of accepted steps only, on a tape that grows.
#include "benchmarks/harness/hand.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace {

using Vec = std::array<double, 4>;
constexpr double kStage[6][6] = {{1. / 5},
                                 {3. / 40, 9. / 40},
                                 {44. / 45, -56. / 15, 32. / 9},
                                 {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
                                 {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
                                 {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84}};
constexpr double kGap[7] = {71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40};

inline void AddScaled(Vec& to, double scale, const Vec& x) {
  for (int i = 0; i < 4; ++i) to[i] += scale * x[i];
}

inline Vec Slope(const Vec& y, const Vec& p) {
  const auto [x1, v1, x2, v2] = y;
  const double pull = p[2] * (x2 - x1);
  return {v1, p[0] * (1 - x1 * x1) * v1 - x1 + pull, v2, p[1] * (1 - x2 * x2) * v2 - p[3] * x2 - pull};
}

// Pulls dk back through Slope: adds to dp and returns the part for y.
inline Vec SlopeBack(const Vec& y, const Vec& p, const Vec& dk, Vec& dp) {
  const auto [x1, v1, x2, v2] = y;
  const double a = dk[1];
  const double b = dk[3];
  const double dpull = a - b;
  AddScaled(dp, 1, {a * (1 - x1 * x1) * v1, b * (1 - x2 * x2) * v2, dpull * (x2 - x1), -b * x2});
  return {-a * (2 * p[0] * x1 * v1 + 1) - p[2] * dpull, dk[0] + a * p[0] * (1 - x1 * x1),
          -b * (2 * p[1] * x2 * v2 + p[3]) + p[2] * dpull, dk[2] + b * p[1] * (1 - x2 * x2)};
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const std::vector<double> y0 = bench.Input<double>("y");
  const std::vector<double> theta = bench.Input<double>("theta");
  const double end = bench.Input<double>("end")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_y = bench.Output<double>("grad_y", {4});
  auto* grad_theta = bench.Output<double>("grad_theta", {4});
  struct Step {
    double h;
    Vec point[6];
  };
  std::vector<Step> tape;

  return bench.Run([&] {
    const Vec p = {theta[0], theta[1], theta[2], theta[3]};
    const Vec start = {y0[0], y0[1], y0[2], y0[3]};
    Vec y = start;
    Vec k[7] = {Slope(y, p)};
    tape.clear();
    for (double t = 0, h = 0.01; t < end;) {
      Step step;
      step.h = h = std::min(h, end - t);
#pragma GCC unroll 6
      for (int s = 0; s < 6; ++s) {
        Vec point = y;
#pragma GCC unroll 6
        for (int j = 0; j <= s; ++j) AddScaled(point, h * kStage[s][j], k[j]);
        k[s + 1] = Slope(step.point[s] = point, p);
      }
      Vec gap = {};
#pragma GCC unroll 7
      for (int j = 0; j < 7; ++j) AddScaled(gap, h * kGap[j], k[j]);
      double sum = 0;
      for (int i = 0; i < 4; ++i) sum += std::pow(gap[i] / (tolerance * (1 + std::abs(y[i]))), 2);
      const double error = std::sqrt(sum / 4);
      if (error <= 1) {
        t += h;
        y = step.point[5];
        k[0] = k[6];
        tape.push_back(step);
      }
      h *= std::clamp(0.9 * std::pow(error, -0.2), 0.2, 5.0);
    }
    *value = y[0] * y[0] + y[1] * y[1] + y[2] * y[2] + y[3] * y[3];

    Vec dy = {};
    Vec dk1 = {};
    Vec dp = {};
    AddScaled(dy, 2, y);
    for (auto& step : std::ranges::reverse_view(tape)) {
      Vec dk[7] = {};
      Vec dstart = {};
      dk[6] = dk1;
#pragma GCC unroll 6
      for (int s = 5; s >= 0; --s) {
        Vec dpoint = SlopeBack(step.point[s], p, dk[s + 1], dp);
        if (s == 5) AddScaled(dpoint, 1, dy);
        AddScaled(dstart, 1, dpoint);
#pragma GCC unroll 6
        for (int j = 0; j <= s; ++j) AddScaled(dk[j], step.h * kStage[s][j], dpoint);
      }
      dy = dstart;
      dk1 = dk[0];
    }
    AddScaled(dy, 1, SlopeBack(start, p, dk1, dp));
    std::ranges::copy(dy, grad_y);
    std::ranges::copy(dp, grad_theta);
  });
}
