// Stores the two shares and the chance of escape per day. The towns lie along the lanes; the spare ones stay healthy.
#include "benchmarks/harness/hand.h"

#include <cstdint>
#include <utility>

#include "benchmarks/harness/lane_math.h"
#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 750, kContacts = 6, kBlocks = (N + kLanes - 1) / kLanes;

struct Towns {
  alignas(Lanes) double at[kBlocks * kLanes] = {};

  Lanes operator[](int block) const { return Load(&at[block * kLanes]); }
  void Set(int block, Lanes lanes) { Store(&at[block * kLanes], lanes); }
  Lanes Gather(const int* towns) const {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      return Lanes{at[towns[Lane]]...};
    }(std::make_integer_sequence<int, kLanes>());
  }
};

Towns ToTowns(const std::vector<double>& values) {
  Towns towns;
  std::ranges::copy(values, towns.at);
  return towns;
}

// Those of a block of towns.
struct Contacts {
  Lanes rate[kContacts];
  int sources[kContacts][kLanes];
};

// The same contacts by their source, so that the way back gathers too. Gaps have a rate of zero.
struct Layer {
  Lanes rate, drate;
  int targets[kLanes];
};

// Both ways stay out of line, as the compiler otherwise spills the indices.
__attribute__((noinline)) void Expose(const std::vector<Contacts>& contacts, const Towns& infected, Towns& force) {
  for (int b = 0; b < kBlocks; ++b) {
    Lanes sum = {};
    for (int k = 0; k < kContacts; ++k) sum += contacts[b].rate[k] * infected.Gather(contacts[b].sources[k]);
    force.Set(b, sum);
  }
}

__attribute__((noinline)) void ExposeBack(std::vector<std::vector<Layer>>& outgoing, const Towns& infected,
                                          const Towns& dforce, Towns& dinfected) {
  for (int b = 0; b < kBlocks; ++b) {
    const Lanes own = infected[b];
    Lanes sum = dinfected[b];
    for (Layer& layer : outgoing[b]) {
      const Lanes d = dforce.Gather(layer.targets);
      layer.drate += d * own;
      sum += d * layer.rate;
    }
    dinfected.Set(b, sum);
  }
}

struct Day {
  Towns susceptible, infected, escape;
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto sources = bench.Input<int>("sources");
  const auto rate = bench.Input<double>("rate");
  const auto spared = bench.Input<double>("spared");
  const Towns recovery = ToTowns(bench.Input<double>("recovery"));
  const Towns start = ToTowns(bench.Input<double>("infected"));
  const double threshold = bench.Input<double>("threshold")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_rate = bench.Output<double>("grad_rate", {N, kContacts});
  auto* grad_recovery = bench.Output<double>("grad_recovery", {N});
  auto* grad_infected = bench.Output<double>("grad_infected", {N});
  std::vector<Contacts> contacts(kBlocks);
  std::vector<std::vector<Layer>> outgoing(kBlocks);
  std::vector<size_t> places(N * kContacts);  // The layer of each contact.
  std::vector<Day> tape(1);

  return bench.Run([&]() __attribute__((flatten)) {
    std::ranges::fill(contacts, Contacts{});
    for (int i = 0; i < N; ++i) {
      for (int k = 0; k < kContacts; ++k) {
        contacts[i / kLanes].rate[k][i % kLanes] = rate[i * kContacts + k];
        contacts[i / kLanes].sources[k][i % kLanes] = sources[i * kContacts + k];
      }
    }
    tape[0].infected = start;
    for (int b = 0; b < kBlocks; ++b) tape[0].susceptible.Set(b, 1 - start[b]);
    size_t n = 0;
    for (double worst = std::ranges::max(start.at); worst > threshold; ++n) {
      if (n + 1 == tape.size()) tape.emplace_back();
      Day& today = tape[n];
      Day& next = tape[n + 1];
      // The gathers have a pass of their own, so that the long chains of several exponentials can overlap.
      Towns& force = today.escape;
      Expose(contacts, today.infected, force);
      Lanes most = {};
      for (int b = 0; b < kBlocks; ++b) {
        const Lanes escape = Exp(-force[b]);
        const Lanes cases = today.susceptible[b] * (1 - escape);
        const Lanes infected = today.infected[b] + cases - recovery[b] * today.infected[b];
        today.escape.Set(b, escape);
        next.susceptible.Set(b, today.susceptible[b] - cases);
        next.infected.Set(b, infected);
        most = infected > most ? infected : most;
      }
      worst = 0;
      for (int lane = 0; lane < kLanes; ++lane) worst = std::max(worst, most[lane]);
    }
    Towns dsusceptible;
    *value = 0;
    for (int i = 0; i < N; ++i) {
      const double miss = tape[n].susceptible.at[i] - spared[i];
      *value += miss * miss / N;
      dsusceptible.at[i] = 2 * miss / N;
    }

    for (auto& layers : outgoing) layers.clear();
    size_t degrees[N] = {};
    for (int e = 0; e < N * kContacts; ++e) {
      auto& layers = outgoing[sources[e] / kLanes];
      places[e] = degrees[sources[e]]++;
      if (places[e] == layers.size()) layers.emplace_back();
      layers[places[e]].rate[sources[e] % kLanes] = rate[e];
      layers[places[e]].targets[sources[e] % kLanes] = e / kContacts;
    }
    Towns dinfected;
    Towns drecovery;
    Towns dforce;
    while (n-- > 0) {
      const Day& today = tape[n];
      for (int b = 0; b < kBlocks; ++b) {
        const Lanes dcases = dinfected[b] - dsusceptible[b];
        dforce.Set(b, dcases * today.susceptible[b] * today.escape[b]);
        dsusceptible.Set(b, dsusceptible[b] + dcases * (1 - today.escape[b]));
        drecovery.Set(b, drecovery[b] - dinfected[b] * today.infected[b]);
        dinfected.Set(b, dinfected[b] * (1 - recovery[b]));
      }
      ExposeBack(outgoing, today.infected, dforce, dinfected);
    }
    for (int e = 0; e < N * kContacts; ++e)
      grad_rate[e] = outgoing[sources[e] / kLanes][places[e]].drate[sources[e] % kLanes];
    for (int i = 0; i < N; ++i) {
      grad_recovery[i] = drecovery.at[i];
      grad_infected[i] = dinfected.at[i] - dsusceptible.at[i];
    }
  });
}
