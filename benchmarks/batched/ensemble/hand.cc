// One solve per lane. The tape has the stage points of each attempt; a rejected or finished lane has a step of zero.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/batch.h"

namespace {

using L = Pack<double, 2>;
using Vec = std::array<L, 3>;
constexpr double kStage[6][6] = {{1. / 5},
                                 {3. / 40, 9. / 40},
                                 {44. / 45, -56. / 15, 32. / 9},
                                 {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
                                 {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
                                 {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84}};
constexpr double kGap[7] = {71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40};

struct Parameters {
  L frequency, threshold, growth, inflow;
};

struct Step {
  L h;
  Vec point[6];
};

inline void AddScaled(Vec& to, L scale, const Vec& x) { UNROLL for (int i = 0; i < 3; ++i) to[i] += scale * x[i]; }

inline Vec Slope(const Vec& y, const Parameters& p) {
  const auto& [u, v, w] = y;
  return {-p.frequency * v - w, p.frequency * u + p.growth * v, p.inflow + w * (u - p.threshold)};
}

// Pulls dk back through Slope: adds to dp and returns the part for y.
inline Vec SlopeBack(const Vec& y, const Parameters& p, const Vec& dk, Parameters& dp) {
  const auto& [u, v, w] = y;
  dp.frequency += dk[1] * u - dk[0] * v;
  dp.threshold -= dk[2] * w;
  dp.growth += dk[1] * v;
  dp.inflow += dk[2];
  return {p.frequency * dk[1] + w * dk[2], p.growth * dk[1] - p.frequency * dk[0], (u - p.threshold) * dk[2] - dk[0]};
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto y0 = bench.Input<double>("y");
  const auto own = bench.Input<double>("own");
  const auto theta = bench.Input<double>("theta");
  const double end = bench.Input<double>("end")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  const int count = y0.size() / 3;
  auto* value = bench.Output<double>("value");
  auto* grad_y = bench.Output<double>("grad_y", {count, 3});
  auto* grad_own = bench.Output<double>("grad_own", {count, 2});
  auto* grad_theta = bench.Output<double>("grad_theta", {2});
  Team team;

  auto solve = [&](Block<L> block, L* sums) {
    const Parameters p = {block.Load(own.data(), 2), block.Load(&own[1], 2), theta[0], theta[1]};
    const Vec start = {block.Load(y0.data(), 3), block.Load(&y0[1], 3), block.Load(&y0[2], 3)};
    Vec y = start;
    Vec k1 = Slope(y, p);
    Tape<Step> tape;
    for (L t = 0, h = 0.01; Any(t < end);) {
      Step& step = tape.Push();
      Vec k[7];
      Vec point;
      k[0] = k1;
      h = Min(h, end - t);
      UNROLL for (int s = 0; s < 6; ++s) {
        point = y;
        UNROLL for (int j = 0; j <= s; ++j) if (kStage[s][j] != 0) AddScaled(point, h * kStage[s][j], k[j]);
        if (s < 5) step.point[s] = point;
        k[s + 1] = Slope(point, p);
      }
      L sum = 0;
      UNROLL for (int i = 0; i < 3; ++i) {
        L gap = kGap[0] * k[0][i];
        UNROLL for (int j = 2; j < 7; ++j) gap += kGap[j] * k[j][i];
        gap *= h / (1 + Abs(y[i]));
        sum += gap * gap;
      }
      const L squared_error = sum * (1 / (3 * tolerance * tolerance));
      const L::Mask accept = (squared_error <= 1) & (t < end);
      UNROLL for (int i = 0; i < 3; ++i) {
        y[i] = Where(accept, point[i], y[i]);
        k1[i] = Where(accept, k[6][i], k1[i]);
      }
      step.point[5] = y;
      step.h = Where(accept, h, 0);
      t += step.h;
      h *= Min(Max(0.9 * Exp(-0.1 * Log(Max(squared_error, 1e-20))), 0.2), 5);
    }

    Vec dy = {2 * y[0], 2 * y[1], 2 * y[2]};
    Vec dk1 = {};
    Parameters dp = {};
    for (int n = tape.size() - 1; n >= 0; --n) {
      const Step& step = tape[n];
      Vec dpoint[6];
      dpoint[5] = SlopeBack(step.point[5], p, dk1, dp);
      UNROLL for (int i = 0; i < 3; ++i) dy[i] = dpoint[5][i] = dpoint[5][i] + dy[i];
      UNROLL for (int j = 5; j >= 0; --j) {
        Vec dk = {};
        UNROLL for (int s = 5; s >= j; --s) if (kStage[s][j] != 0) AddScaled(dk, kStage[s][j], dpoint[s]);
        UNROLL for (int i = 0; i < 3; ++i) dk[i] *= step.h;
        if (j == 0) {
          dk1 = dk;
        } else {
          dpoint[j - 1] = SlopeBack(step.point[j - 1], p, dk, dp);
          AddScaled(dy, 1, dpoint[j - 1]);
        }
      }
    }
    AddScaled(dy, 1, SlopeBack(start, p, dk1, dp));
    UNROLL for (int i = 0; i < 3; ++i) {
      block.Store(dy[i], grad_y + i, 3);
      block.Add(y[i] * y[i], sums[0]);
    }
    block.Store(dp.frequency, grad_own, 2);
    block.Store(dp.threshold, grad_own + 1, 2);
    block.Add(dp.growth, sums[1]);
    block.Add(dp.inflow, sums[2]);
  };

  return bench.Run([&] {
    const auto totals = team.Sum<L, 3>(count, solve);
    *value = totals[0];
    grad_theta[0] = totals[1];
    grad_theta[1] = totals[2];
  });
}
