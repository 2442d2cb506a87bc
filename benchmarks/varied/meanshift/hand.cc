// Stores the kernel's values, which are quicker to read than to recompute. The points lie along the lanes.
#include "benchmarks/harness/hand.h"

#include <cstdint>

#include "benchmarks/harness/lane_math.h"
#include "benchmarks/harness/lanes.h"

namespace {

constexpr int kSeeds = 45, kPoints = 210, kBlocks = (kPoints + kLanes - 1) / kLanes;

// The spare lanes have no weight.
struct Cloud {
  Lanes x[kBlocks], y[kBlocks], weight[kBlocks];
};

// One seed in one iteration.
struct Move {
  Lanes kernel[kBlocks];  // Without the weights.
  double x, y, shift_x, shift_y, inverse_mass;
};

struct Iteration {
  Move moves[kSeeds];
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto start = bench.Input<double>("x");
  const auto points = bench.Input<double>("points");
  const auto target = bench.Input<double>("target");
  const auto weight = bench.Input<double>("weight");
  const double bandwidth = bench.Input<double>("bandwidth")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_points = bench.Output<double>("grad_points", {kPoints, 2});
  auto* grad_weight = bench.Output<double>("grad_weight", {kPoints});
  auto* grad_bandwidth = bench.Output<double>("grad_bandwidth");
  std::vector<Iteration> tape;

  return bench.Run([&]() __attribute__((flatten)) {
    Cloud cloud = {};
    for (int j = 0; j < kPoints; ++j) {
      cloud.x[j / kLanes][j % kLanes] = points[2 * j];
      cloud.y[j / kLanes][j % kLanes] = points[2 * j + 1];
      cloud.weight[j / kLanes][j % kLanes] = weight[j];
    }
    const double scale = -0.5 / (bandwidth * bandwidth);
    double seeds[2 * kSeeds];
    std::ranges::copy(start, seeds);
    size_t n = 0;
    for (double moved = 1; moved > tolerance; ++n) {
      if (n == tape.size()) tape.emplace_back();
      moved = 0;
      for (int i = 0; i < kSeeds; ++i) {
        Move& move = tape[n].moves[i];
        const double x = move.x = seeds[2 * i];
        const double y = move.y = seeds[2 * i + 1];
        Lanes mass = {};
        Lanes pull_x = {};
        Lanes pull_y = {};
#pragma GCC unroll 3
        for (int j = 0; j < kBlocks; ++j) {
          const Lanes to_x = cloud.x[j] - x;
          const Lanes to_y = cloud.y[j] - y;
          move.kernel[j] = Exp(scale * (to_x * to_x + to_y * to_y));
          const Lanes k = cloud.weight[j] * move.kernel[j];
          mass += k;
          pull_x += k * to_x;
          pull_y += k * to_y;
        }
        move.inverse_mass = 1 / Sum(mass);
        seeds[2 * i] += move.shift_x = Sum(pull_x) * move.inverse_mass;
        seeds[2 * i + 1] += move.shift_y = Sum(pull_y) * move.inverse_mass;
        moved = std::max({moved, std::abs(move.shift_x), std::abs(move.shift_y)});
      }
    }
    double dseeds[2 * kSeeds];
    *value = 0;
    for (int i = 0; i < 2 * kSeeds; ++i) {
      const double miss = seeds[i] - target[i];
      *value += miss * miss / (2 * kSeeds);
      dseeds[i] = miss / kSeeds;
    }

    Cloud dcloud = {};
    Lanes dscale = {};
    while (n-- > 0) {
      for (int i = 0; i < kSeeds; ++i) {
        const Move& move = tape[n].moves[i];
        const double dpull_x = dseeds[2 * i] * move.inverse_mass;
        const double dpull_y = dseeds[2 * i + 1] * move.inverse_mass;
        const double dmass = -dpull_x * move.shift_x - dpull_y * move.shift_y;
        Lanes dx = {};
        Lanes dy = {};
        for (int j = 0; j < kBlocks; ++j) {
          const Lanes to_x = cloud.x[j] - move.x;
          const Lanes to_y = cloud.y[j] - move.y;
          const Lanes k = cloud.weight[j] * move.kernel[j];
          const Lanes dk = dmass + dpull_x * to_x + dpull_y * to_y;
          const Lanes dpower = dk * k;
          const Lanes dto_x = k * dpull_x + 2 * scale * dpower * to_x;
          const Lanes dto_y = k * dpull_y + 2 * scale * dpower * to_y;
          dscale += dpower * (to_x * to_x + to_y * to_y);
          dcloud.weight[j] += dk * move.kernel[j];
          dcloud.x[j] += dto_x;
          dcloud.y[j] += dto_y;
          dx += dto_x;
          dy += dto_y;
        }
        dseeds[2 * i] -= Sum(dx);
        dseeds[2 * i + 1] -= Sum(dy);
      }
    }
    *grad_bandwidth = -2 * scale / bandwidth * Sum(dscale);
    for (int j = 0; j < kPoints; ++j) {
      grad_points[2 * j] = dcloud.x[j / kLanes][j % kLanes];
      grad_points[2 * j + 1] = dcloud.y[j / kLanes][j % kLanes];
      grad_weight[j] = dcloud.weight[j / kLanes][j % kLanes];
    }
  });
}
