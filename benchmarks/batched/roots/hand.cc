// One option per lane. The adjoint uses spot pdf(d) = discounted pdf(d - spread), so the miss does not depend on d.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/batch.h"

namespace {

using L = Pack<double, 2>;

struct Iteration {
  L::Mask live, above, outside;
  L d, per_spread, per_vega, correction, upper, lower;
};

inline L NormalCdf(L x) { return 0.5 + 0.5 * Erf(x * M_SQRT1_2); }

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto prices = bench.Input<double>("price");
  const auto strikes = bench.Input<double>("strike");
  const auto expiries = bench.Input<double>("expiry");
  const double spot = bench.Input<double>("spot")[0];
  const double rate = bench.Input<double>("rate")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  const int count = prices.size();
  auto* value = bench.Output<double>("value");
  auto* grad_price = bench.Output<double>("grad_price", {count});
  auto* grad_strike = bench.Output<double>("grad_strike", {count});
  auto* grad_spot = bench.Output<double>("grad_spot");
  auto* grad_rate = bench.Output<double>("grad_rate");
  Team team;

  auto solve = [&](Block<L> block, L* sums) {
    const L price = block.Load(prices.data());
    const L expiry = block.Load(expiries.data());
    const L discount = Exp(-rate * expiry);
    const L per_root = Rsqrt(expiry);
    const L root = expiry * per_root;
    const L scale = per_root * (std::sqrt(2 * M_PI) / spot);
    const L discounted = block.Load(strikes.data()) * discount;
    const L per_discounted = 1 / discounted;
    const L moneyness = Log(spot * per_discounted);
    L low = 0.05;
    L volatility = 0.3;
    L high = 2;
    Tape<Iteration> tape;
    for (L::Mask live = low < high; Any(live);) {
      const L spread = volatility * root;
      const L per_spread = 1 / spread;
      const L d = moneyness * per_spread + 0.5 * spread;
      const L upper = NormalCdf(d);
      const L lower = NormalCdf(d - spread);
      const L miss = spot * upper - discounted * lower - price;
      const L per_vega = scale * Exp(0.5 * d * d);
      const L correction = miss * per_vega;
      const L newton = volatility - correction;
      const L::Mask above = miss > 0;
      low = Where(above, low, volatility);
      high = Where(above, volatility, high);
      const L::Mask outside = (newton < low) | (newton > high);
      tape.Push() = {live, above, outside, d, per_spread, per_vega, correction, upper, lower};
      const L next = Where(live, Where(outside, 0.5 * (low + high), newton), volatility);
      live = Abs(next - volatility) > tolerance;
      volatility = next;
    }

    L dvolatility = 2 * (volatility - 0.25);
    L dlow = 0;
    L dhigh = 0;
    L dprice = 0;
    L dspot = 0;
    L dlog_vega = 0;
    L ddiscounted = 0;
    L dmoneyness = 0;
    for (int n = tape.size() - 1; n >= 0; --n) {
      const auto& [live, above, outside, d, per_spread, per_vega, correction, upper, lower] = tape[n];
      const L dnext = Where(live, dvolatility, 0);
      const L half = Where(outside, 0.5 * dnext, 0);
      const L dnewton = Where(outside, 0, dnext);
      const L dmiss = -dnewton * per_vega;
      const L dlog = dnewton * correction;
      const L dd = -dlog * d;
      dprice -= dmiss;
      dspot += dmiss * upper;
      ddiscounted -= dmiss * lower;
      dlog_vega += dlog;
      dmoneyness += dd * per_spread;
      dlow += half;
      dhigh += half;
      dvolatility += dd * root * (0.5 - moneyness * per_spread * per_spread) + Where(above, dhigh, dlow) - dnext;
      dlow = Where(above, dlow, 0);
      dhigh = Where(above, 0, dhigh);
    }
    ddiscounted -= dmoneyness * per_discounted;
    block.Store(dprice, grad_price);
    block.Store(ddiscounted * discount, grad_strike);
    block.Add((volatility - 0.25) * (volatility - 0.25), sums[0]);
    block.Add(dspot + (dlog_vega + dmoneyness) * (1 / spot), sums[1]);
    block.Add(-ddiscounted * discounted * expiry, sums[2]);
  };

  return bench.Run([&] {
    const auto totals = team.Sum<L, 3>(count, solve);
    *value = totals[0];
    *grad_spot = totals[1];
    *grad_rate = totals[2];
  });
}
