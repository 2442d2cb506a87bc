// Binomial checkpointing for a known trip count. With a slot for every step it is the plain tape.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

using State = Eigen::ArrayXd;
constexpr double kDt = 0.001;
constexpr int kCheckpoints = 32;  // CHECKPOINTS in workload.py

struct Sweep {
  State growth;
  double coupling;
  std::vector<State> slots;
  State work, du, dgrowth;
  double value, dcoupling;
  bool seeded;

  void Advance(const State& u, State& next) const {
    const double mean = u.mean();
    next = u + kDt * (u * (growth - u * u) + coupling * (mean - u));
  }

  void Back(const State& u) {
    if (!seeded) {
      Advance(u, du);
      value = du.square().mean();
      du *= 2. / u.size();
      seeded = true;
    }
    const double mean = u.mean();
    const double du_mean = du.mean();
    dcoupling += kDt * (du * (mean - u)).sum();
    dgrowth += kDt * du * u;
    du += kDt * (du * (growth - 3 * u * u - coupling) + coupling * du_mean);
  }

  // Pulls du back through the `steps` steps that start from slots[slot].
  void Reverse(int slot, int steps) {
    while (steps > 1) {
      const int room = slots.size() - slot;
      // With s slots and r passes over each step, C(s + r, r) steps can be reversed.
      double reach = 1;
      double below = 1;
      double twice_below = 0;
      int passes = 0;
      while (reach < steps) {
        ++passes;
        twice_below = passes > 1 ? below : 0;
        below = reach;
        reach = reach * (room + passes) / passes;
      }
      const int skip = std::max({1, int(twice_below), steps - int(reach - below)});
      State& later = room > 1 ? slots[slot + 1] : work;
      for (int i = 0; i < skip; ++i) Advance(i ? later : slots[slot], later);
      room > 1 ? Reverse(slot + 1, steps - skip) : Back(later);
      steps = skip;
    }
    Back(slots[slot]);
  }
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto u = bench.Input<double>("u");
  const auto growth = bench.Input<double>("growth");
  const int n = u.size();
  const int steps = bench.Input<int>("steps")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_coupling = bench.Output<double>("grad_coupling");
  auto* grad_u = bench.Output<double>("grad_u", {n});
  auto* grad_growth = bench.Output<double>("grad_growth", {n});
  Sweep sweep{State::Map(growth.data(), n), bench.Input<double>("coupling")[0],
              std::vector<State>(bench.variant() == "checkpointed" ? kCheckpoints : steps)};

  return bench.Run([&] {
    sweep.slots[0] = State::Map(u.data(), n);
    sweep.dgrowth.setZero(n);
    sweep.dcoupling = 0;
    sweep.seeded = false;
    sweep.Reverse(0, steps);
    *value = sweep.value;
    *grad_coupling = sweep.dcoupling;
    State::Map(grad_u, n) = sweep.du;
    State::Map(grad_growth, n) = sweep.dgrowth;
  });
}
