// One path per lane, Philox included. The tape has each step's noise, so the way back draws nothing.
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include <array>
#include <cstdint>
#include <numbers>

#include "benchmarks/harness/batch.h"
#include "benchmarks/harness/hand.h"

namespace {

using L = Pack<double, 2>;

// A word of 32 bits in the low half of each lane. The high half may hold anything.
using Words = uint64_t __attribute__((vector_size(kVectorBytes)));
using Counter = std::array<Words, 4>;
constexpr uint64_t kLow = 0xFFFFFFFF;

struct Step {
  L::Mask live;
  L x, alive, noise, per_spread, gap, loss;
};

inline Words Product(Words x, uint32_t factor) {
#if defined(__AVX512F__)
  return reinterpret_cast<Words>(_mm512_mul_epu32(reinterpret_cast<__m512i>(x), _mm512_set1_epi64(factor)));
#elif defined(__AVX2__)
  return reinterpret_cast<Words>(_mm256_mul_epu32(reinterpret_cast<__m256i>(x), _mm256_set1_epi64x(factor)));
#else
  return (x & kLow) * factor;
#endif
}

// Philox 4x32-10.
inline Counter Philox(Words key0, Words key1, Counter c) {
  UNROLL for (int round = 0; round < 10; ++round) {
    const Words first = Product(c[0], 0xD2511F53);
    const Words second = Product(c[2], 0xCD9E8D57);
    c = {(second >> 32) ^ c[1] ^ key0, second, (first >> 32) ^ c[3] ^ key1, first};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return c;
}

inline DoubleVector Uniform(Words high, Words low) {
  return reinterpret_cast<DoubleVector>((high & 0xFFFFF) << 32 | (low & kLow) | 0x3FF0000000000000) - 1;
}

// What tf.random.stateless_normal gives for each seed [path, step].
inline L Normal(L paths, int step) {
  const Words zero = {};
  L u;
  L v;
  UNROLL for (int i = 0; i < L::kCount / L::kWidth; ++i) {
    const auto path = reinterpret_cast<Words>(paths.part[i] + 0x1p52);
    const Counter mixed = Philox(zero + 0x3EC8F720, zero + 0x02461E29, {path, zero, zero + step, zero});
    const Counter bits = Philox(mixed[0], mixed[1], {zero, zero, mixed[2], mixed[3]});
    u.part[i] = Uniform(bits[0], bits[1]);
    v.part[i] = Uniform(bits[2], bits[3]);
  }
  return Sqrt(-2 * Log(Max(u, 1e-7))) * Sin(2 * std::numbers::pi * v);
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto start = bench.Input<double>("start");
  const auto theta = bench.Input<double>("theta");
  const double barrier = bench.Input<double>("barrier")[0];
  const double width = bench.Input<double>("width")[0];
  const double dt = bench.Input<double>("dt")[0];
  const int steps = bench.Input<int>("steps")[0];
  const int count = start.size();
  auto* value = bench.Output<double>("value");
  auto* grad_start = bench.Output<double>("grad_start", {count});
  auto* grad_theta = bench.Output<double>("grad_theta", {4});
  auto* grad_barrier = bench.Output<double>("grad_barrier");
  Team team;

  auto simulate = [&](Block<L> block, L* sums) {
    const double speed = theta[0];
    const double level = theta[1];
    const double volatility = theta[2];
    const double smile = theta[3];
    const double sharpness = 1 / (width * width);
    const double root_dt = std::sqrt(dt);
    const L paths = block.Numbers();
    L x = block.Load(start.data());
    L alive = 1;
    L lived = 0;
    Tape<Step> tape;
    for (L::Mask live = (x < barrier) & (paths < count); tape.size() < steps && Any(live);
         live = live & (x < barrier)) {
      const L noise = root_dt * Normal(paths, tape.size());
      const L variance = 1 + smile * x * x;
      const L per_spread = Rsqrt(variance);
      const L next = x + speed * dt * (level - x) + volatility * variance * per_spread * noise;
      // The exponent is bounded, as libmvec is slow where its result underflows.
      const L gap = Max(barrier - next, 0);
      const L loss = Exp(Max(-sharpness * gap * gap, -100));
      tape.Push() = {live, x, alive, noise, per_spread, gap, loss};
      x = Where(live, next, x);
      alive = Where(live, alive - alive * loss, alive);
      lived += Where(live, alive, 0);
    }

    L dx = 2 * alive * x;
    L dalive = x * x;
    L dspeed = 0;
    L dlevel = 0;
    L dvolatility = 0;
    L dsmile = 0;
    L dbarrier = 0;
    for (int n = tape.size() - 1; n >= 0; --n) {
      const Step& step = tape[n];
      const L dafter = Where(step.live, dalive + dt, 0);
      const L dgap = 2 * sharpness * dafter * step.alive * step.loss * step.gap;
      const L dnext = Where(step.live, dx - dgap, 0);
      const L scaled = dnext * step.noise * step.per_spread;
      dbarrier += dgap;
      dspeed += dnext * (level - step.x);
      dlevel += dnext;
      dvolatility += scaled * (1 + smile * step.x * step.x);
      dsmile += scaled * step.x * step.x;
      dx += volatility * smile * scaled * step.x - speed * dt * dnext - dgap;
      dalive = Where(step.live, dafter - dafter * step.loss, dalive);
    }
    block.Store(dx * (1.0 / count), grad_start);
    block.Add(dt * lived + alive * x * x, sums[0]);
    block.Add(dt * dspeed, sums[1]);
    block.Add(speed * dt * dlevel, sums[2]);
    block.Add(dvolatility, sums[3]);
    block.Add(0.5 * volatility * dsmile, sums[4]);
    block.Add(dbarrier, sums[5]);
  };

  return bench.Run([&] {
    const auto totals = team.Sum<L, 6>(count, simulate);
    *value = totals[0] / count;
    *grad_barrier = totals[5] / count;
    for (int i = 0; i < 4; ++i) grad_theta[i] = totals[1 + i] / count;
  });
}
