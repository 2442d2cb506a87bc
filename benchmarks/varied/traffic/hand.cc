// Stores the densities alone. A step is a pass over the faces and one over the cells, each way.
// Both ends are cells like the rest: the one before the road demands the inflow, and the one after it takes all.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/lane_math.h"
#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 500;

// A vector with spare cells on either side.
class Line {
 public:
  double* at(int i) { return &values_[kLanes + i]; }
  const double* at(int i) const { return &values_[kLanes + i]; }
  Lanes operator[](int i) const { return Load(at(i)); }

 private:
  alignas(Lanes) double values_[N + 3 * kLanes] = {};
};

Line ToLine(const std::vector<double>& values) {
  Line line;
  std::ranges::copy(values, line.at(0));
  return line;
}

Lanes Light(Lanes density) { return Min(density, 0.5 - Lanes{}); }
Lanes Heavy(Lanes density) { return Max(density, 0.5 - Lanes{}); }
Lanes Flux(Lanes density) { return density - density * density; }

struct Step {
  Line density;
  double h, wave;
  int fastest;
};

// Fills in a step's densities from density(i), and finds its fastest wave on the way.
template <class Density>
void Fill(Step& step, const Line& speed, Density density) {
  Lanes most = {};
  Lanes block = {};
  Lanes first = {};
  for (int i = 0; i < N; i += kLanes, first += kLanes) {
    const Lanes now = density(i);
    Store(step.density.at(i), now);
    const Lanes wave = speed[i] * Max(1 - 2 * now, 2 * now - 1);
    block = wave > most ? first : block;
    most = Max(wave, most);
  }
  int best = 0;
  for (int lane = 1; lane < kLanes; ++lane) best = most[lane] > most[best] ? lane : best;
  step.wave = most[best];
  step.fastest = static_cast<int>(block[best]) + best;
  *step.density.at(-1) = 0.5;
  *step.density.at(N) = 0;
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const Line start = ToLine(bench.Input<double>("density"));
  const Line speed_in = ToLine(bench.Input<double>("speed"));
  const auto target = bench.Input<double>("target");
  const double inflow = bench.Input<double>("inflow")[0];
  const double courant = bench.Input<double>("courant")[0];
  const double end = bench.Input<double>("end")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_density = bench.Output<double>("grad_density", {N});
  auto* grad_speed = bench.Output<double>("grad_speed", {N});
  auto* grad_inflow = bench.Output<double>("grad_inflow");
  std::vector<Step> tape(1);

  return bench.Run([&]() __attribute__((flatten)) {
    const Line speed = speed_in;
    Line sender;  // The speeds of the cells before and after each face.
    Line receiver = speed;
    std::copy_n(speed.at(0), N, sender.at(1));
    *sender.at(0) = 4 * inflow;
    *receiver.at(N) = 1e30;
    auto demand = [&](const Line& density, int i) { return sender[i] * Flux(Light(density[i - 1])); };
    auto supply = [&](const Line& density, int i) { return receiver[i] * Flux(Heavy(density[i])); };

    Line flow;
    Fill(tape[0], speed, [&](int i) { return start[i]; });
    size_t n = 0;
    for (double t = 0; t < end; t += tape[n++].h) {
      if (n + 1 == tape.size()) tape.emplace_back();
      const Line& density = tape[n].density;
      const double h = tape[n].h = std::min(courant / tape[n].wave, end - t);
      for (int i = 0; i <= N; i += kLanes) Store(flow.at(i), Min(demand(density, i), supply(density, i)));
      Fill(tape[n + 1], speed, [&](int i) { return density[i] + h * (flow[i] - flow[i + 1]); });
    }
    Line ddensity;
    *value = 0;
    for (int i = 0; i < N; ++i) {
      const double miss = *tape[n].density.at(i) - target[i];
      *value += miss * miss / N;
      *ddensity.at(i) = 2 * miss / N;
    }

    Line dspeed;
    Line ddemand;
    Line dsupply;
    double dt = 0;
    *grad_inflow = 0;
    while (n-- > 0) {
      const Line& density = tape[n].density;
      const double h = tape[n].h;
      Lanes through_flows = {};
      for (int i = 0; i <= N; i += kLanes) {
        const Lanes wanted = demand(density, i);
        const Lanes room = supply(density, i);
        const Lanes rise = ddensity[i] - ddensity[i - 1];
        const Lanes to_demand = wanted <= room ? h * rise : 0;
        through_flows += rise * Min(wanted, room);
        Store(ddemand.at(i), to_demand);
        Store(dsupply.at(i), h * rise - to_demand);
      }
      *grad_inflow += *ddemand.at(0);
      for (int i = 0; i < N; i += kLanes) {
        const Lanes light = Light(density[i]);
        const Lanes heavy = Heavy(density[i]);
        AddTo(dspeed.at(i), ddemand[i + 1] * Flux(light) + dsupply[i] * Flux(heavy));
        AddTo(ddensity.at(i), speed[i] * (ddemand[i + 1] * (1 - 2 * light) + dsupply[i] * (1 - 2 * heavy)));
      }
      const double dh = dt + Sum(through_flows);
      if (h < courant / tape[n].wave) {
        dt -= dh;
      } else {
        const int i = tape[n].fastest;
        const double dlog_wave = -dh * h;
        *dspeed.at(i) += dlog_wave / *speed.at(i);
        *ddensity.at(i) += dlog_wave / (*density.at(i) - 0.5);
      }
    }
    std::copy_n(ddensity.at(0), N, grad_density);
    std::copy_n(dspeed.at(0), N, grad_speed);
  });
}
