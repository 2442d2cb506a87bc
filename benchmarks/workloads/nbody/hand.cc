// Stores the bodies' state per step and recomputes the pairs. Each pair is visited once, a vector of pairs at a time.
#include "benchmarks/harness/hand.h"

#include <array>
#include <cstdint>

#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 64;
using Triple = std::array<Lanes, 3>;

// One row per coordinate.
struct Field {
  alignas(Lanes) double at[3 * N];

  double& operator()(int axis, int body) { return at[axis * N + body]; }
  double operator()(int axis, int body) const { return at[axis * N + body]; }
  Triple Block(int body) const { return {Load(&at[body]), Load(&at[N + body]), Load(&at[2 * N + body])}; }

  void AddScaled(double scale, const Field& other) {
    for (int i = 0; i < 3 * N; i += kLanes) AddTo(&at[i], scale * Load(&other.at[i]));
  }
};

double Dot(const Field& a, const Field& b) {
  Lanes sum = {};
  for (int i = 0; i < 3 * N; i += kLanes) sum += Load(&a.at[i]) * Load(&b.at[i]);
  return Sum(sum);
}

Field Transposed(const std::vector<double>& rows) {
  Field field;
  for (int i = 0; i < 3 * N; ++i) field(i % 3, i / 3) = rows[i];
  return field;
}

// Newton's method from a guess made of the exponent's bits, which is quicker than a square root and a division.
Lanes Rsqrt(Lanes x) {
  using Bits = uint64_t __attribute__((vector_size(sizeof(Lanes))));
  auto y = Lanes(0x5fe6eb50c7b537a9 - (Bits(x) >> 1));
  for (int i = 0; i < 4; ++i) y *= 1.5 - 0.5 * x * y * y;
  return y;
}

// The bodies at one time, and what gravity does to them.
struct Moment {
  Field x, a;
  double closest;  // The softened distance between `first` and `second`.
  int first, second;
};

class Gravity {
 public:
  Gravity(const double* mass, double softening) : mass_(mass), floor_(softening * softening) {
    for (int lane = 0; lane < kLanes; ++lane) lane_[lane] = lane;
  }

  // Fills in the rest of a moment from its positions.
  void Forward(Moment& now) const {
    Triple on_i[N] = {};
    Lanes least = kFar - Lanes{};
    Lanes pair = {};
    for (int j = 0; j < N; j += kLanes) {
      const Triple xj = now.x.Block(j);
      const Lanes mj = Load(mass_ + j);
      Triple on_j = {};
      for (int i = 0; i < j + kLanes - 1; ++i) {
        const auto [d, r2] = Separate(now.x, i, j, xj);
        pair = r2 < least ? lane_ + static_cast<double>(i * N + j) : pair;
        least = r2 < least ? r2 : least;
        const Lanes inverse = Rsqrt(r2);
        const Lanes w = inverse * inverse * inverse;
        for (int k = 0; k < 3; ++k) {
          on_i[i][k] += w * mj * d[k];
          on_j[k] -= w * mass_[i] * d[k];
        }
      }
      for (int k = 0; k < 3; ++k) Store(&now.a(k, j), on_j[k]);
    }
    for (int i = 0; i < N; ++i) {
      for (int k = 0; k < 3; ++k) now.a(k, i) += Sum(on_i[i][k]);
    }
    int best = 0;
    for (int lane = 1; lane < kLanes; ++lane) best = least[lane] < least[best] ? lane : best;
    now.closest = std::sqrt(least[best]);
    now.first = static_cast<int>(pair[best]) / N;
    now.second = static_cast<int>(pair[best]) % N;
  }

  // Adds to dx and dmass what da and dclosest pull back to.
  void Back(const Moment& now, const Field& da, double dclosest, Field& dx, double* dmass) const {
    Triple dxi[N] = {};
    Lanes dmi[N] = {};
    for (int j = 0; j < N; j += kLanes) {
      const Triple xj = now.x.Block(j);
      const Triple daj = da.Block(j);
      const Lanes mj = Load(mass_ + j);
      Triple dxj = {};
      Lanes dmj = {};
      for (int i = 0; i < j + kLanes - 1; ++i) {
        const auto [d, r2] = Separate(now.x, i, j, xj);
        const Lanes inverse = Rsqrt(r2);
        const Lanes w = inverse * inverse * inverse;
        const Lanes along_i = w * (da(0, i) * d[0] + da(1, i) * d[1] + da(2, i) * d[2]);
        const Lanes along_j = w * (daj[0] * d[0] + daj[1] * d[1] + daj[2] * d[2]);
        const Lanes radial = 3 * inverse * inverse * (mj * along_i - mass_[i] * along_j);
        dmj += along_i;
        dmi[i] -= along_j;
        for (int k = 0; k < 3; ++k) {
          const Lanes dd = w * mj * da(k, i) - w * mass_[i] * daj[k] - radial * d[k];
          dxj[k] += dd;
          dxi[i][k] -= dd;
        }
      }
      AddTo(dmass + j, dmj);
      for (int k = 0; k < 3; ++k) AddTo(&dx(k, j), dxj[k]);
    }
    for (int i = 0; i < N; ++i) {
      dmass[i] += Sum(dmi[i]);
      for (int k = 0; k < 3; ++k) dx(k, i) += Sum(dxi[i][k]);
    }
    for (int k = 0; k < 3; ++k) {
      const double dd = dclosest * (now.x(k, now.second) - now.x(k, now.first)) / now.closest;
      dx(k, now.second) += dd;
      dx(k, now.first) -= dd;
    }
  }

 private:
  static constexpr double kFar = 1e40;

  // From body i to the block at j: the offsets, and the softened squared distances. Bodies up to i count as far away.
  std::pair<Triple, Lanes> Separate(const Field& x, int i, int j, const Triple& xj) const {
    const Triple d = {xj[0] - x(0, i), xj[1] - x(1, i), xj[2] - x(2, i)};
    const Lanes r2 = floor_ + d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
    return {d, i < j ? r2 : (lane_ > static_cast<double>(i - j) ? r2 : kFar)};
  }

  const double* mass_;
  double floor_;
  Lanes lane_ = {};
};

struct Step {
  Moment after;
  Field drift;  // The velocity between the two kicks.
  double h;
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto x0 = bench.Input<double>("x");
  const auto v0 = bench.Input<double>("v");
  const auto mass = bench.Input<double>("mass");
  const auto target = bench.Input<double>("target");
  const double softening = bench.Input<double>("softening")[0];
  const double pace = bench.Input<double>("pace")[0];
  const double end = bench.Input<double>("end")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_v = bench.Output<double>("grad_v", {N, 3});
  auto* grad_mass = bench.Output<double>("grad_mass", {N});
  std::vector<Step> tape(1);  // Entry 0 holds the start.

  return bench.Run([&]() __attribute__((flatten)) {
    const Gravity gravity(mass.data(), softening);
    Field v = Transposed(v0);
    tape[0].after.x = Transposed(x0);
    gravity.Forward(tape[0].after);
    size_t steps = 0;
    for (double t = 0; t < end; t += tape[steps].h) {
      if (++steps == tape.size()) tape.emplace_back();
      const Moment& before = tape[steps - 1].after;
      auto& [after, drift, h] = tape[steps];
      h = std::min(pace * before.closest, end - t);
      v.AddScaled(h / 2, before.a);
      drift = v;
      after.x = before.x;
      after.x.AddScaled(h, v);
      gravity.Forward(after);
      v.AddScaled(h / 2, after.a);
    }
    Field miss = tape[steps].after.x;
    miss.AddScaled(-1, Transposed(target));
    *value = Dot(miss, miss) / (3 * N);

    Field dx = {};
    Field dv = {};
    Field da = {};
    double dt = 0;
    double dclosest = 0;
    dx.AddScaled(2. / (3 * N), miss);
    std::fill_n(grad_mass, N, 0);
    for (; steps > 0; --steps) {
      const Moment& before = tape[steps - 1].after;
      const auto& [after, drift, h] = tape[steps];
      double dh = dt + Dot(dv, after.a) / 2;
      da.AddScaled(h / 2, dv);
      gravity.Back(after, da, dclosest, dx, grad_mass);
      dv.AddScaled(h, dx);
      dh += Dot(dx, drift) + Dot(dv, before.a) / 2;
      da = {};
      da.AddScaled(h / 2, dv);
      const bool cut_short = h < pace * before.closest;
      dclosest = cut_short ? 0 : pace * dh;
      dt -= cut_short ? dh : 0;
    }
    gravity.Back(tape[0].after, da, dclosest, dx, grad_mass);
    for (int i = 0; i < 3 * N; ++i) grad_v[i] = dv(i % 3, i / 3);
  });
}
