// Teaches a small recurrent network to predict a sine wave: first eagerly, and then with the same step under Jit.

#include <cstdio>
#include <utility>
#include <vector>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

constexpr int64_t kHidden = 8;
constexpr int kSteps = 200;
constexpr double kRate = 0.05;

struct Network {
  lg::Variable in{"in", lg::RandomNormal({1, 0}, {kHidden})};
  lg::Variable recurrent{"recurrent", 0.2 * lg::RandomNormal({2, 0}, {kHidden, kHidden})};
  lg::Variable out{"out", lg::Zeros({kHidden})};
};

// The mean squared error of predicting each element of `wave` from those before it.
lg::Tensor Loss(const Network& network, const lg::Tensor& wave) {
  const auto cell = [&](const lg::Tensor& x, const lg::Tensor& state) {
    const lg::Tensor next = lg::Tanh(x * network.in.Read() + lg::MatMul(network.recurrent.Read(), state));
    return std::pair(next, lg::Sum(next * network.out.Read()));
  };
  const lg::Tensor predicted = lg::Scan(cell, wave[lg::Slice(0, -1)], lg::Zeros({kHidden})).second;
  return lg::Mean(lg::Square(predicted - wave[lg::Slice(1, lg::kOpen)]));
}

// One step of gradient descent. Returns the loss before it.
lg::Tensor Step(const Network& network, const lg::Tensor& wave) {
  lg::GradientTape tape;
  lg::Tensor loss = Loss(network, wave);
  const std::vector<lg::Variable> weights = tape.WatchedVariables();
  const std::vector<lg::Tensor> gradients = tape.Gradients(loss, weights);
  for (size_t i = 0; i < weights.size(); ++i) weights[i].AssignSub(kRate * gradients[i]);
  return loss;
}

}  // namespace

int main() {
  const lg::Tensor wave = lg::Sin(lg::LinSpace(0.0, 15.0, 40));
  const Network first;
  const Network second;
  const auto compiled_step = lg::Jit([&](const lg::Tensor& x) { return Step(second, x); });
  for (int step = 0; step <= kSteps; ++step) {
    const absl::StatusOr<double> eager = Step(first, wave).Item<double>();
    const absl::StatusOr<double> compiled = compiled_step(wave).Item<double>();
    if (!eager.ok() || !compiled.ok()) {
      std::fprintf(stderr, "%s\n", (eager.ok() ? compiled : eager).status().ToString().c_str());
      return 1;
    }
    if (step % 50 == 0) std::printf("step %3d: eager %.9f, Jit %.9f\n", step, *eager, *compiled);
  }
}
