// Vmap against batching by hand, a Jacobian against its columns, and two cores against one.

#include <string>
#include <tuple>

#include "benchmarks/forms/timing.h"

namespace loopgrad::benchmarks {
namespace {

// A gated recurrent cell, for one example or for a batch of them.
Tensor Cell(const Tensor& h, const Tensor& x, const Tensors& w) {
  const Tensor update = Sigmoid(MatMul(x, w[0]) + MatMul(h, w[1]));
  const Tensor reset = Sigmoid(MatMul(x, w[2]) + MatMul(h, w[3]));
  return h + update * (Tanh(MatMul(x, w[4]) + MatMul(reset * h, w[5])) - h);
}

void TimeCells(int64_t batch, int64_t width) {
  constexpr int64_t kSteps = 50;
  Tensors inputs = {Numbers({kSteps, batch, width}, kFloat32), Numbers({batch, width}, kFloat32)};
  for (int i = 0; i < 6; ++i) inputs.push_back(Numbers({width, width}, kFloat32) / 10);
  const auto train = [&](const auto& last_state) {
    const auto step = [=](const Tensors& given) {
      const Tensors w(given.begin() + 2, given.end());
      return WithGradients(Sum(Square(last_state(given[0], given[1], w))), w);
    };
    return Compiled(step, inputs);
  };
  const auto through = [](auto cell) {
    return [=](const Tensor& xs, const Tensor& start, const Tensors& w) {
      return For(0, kSteps, [&](const Tensor& t, const Tensor& h) { return cell(h, xs[t], w); }, start);
    };
  };
  const std::function<void()> by_hand = train(through(Cell));
  const std::string sizes = " by hand, " + std::to_string(batch) + " of width " + std::to_string(width);
  PrintRatio("Vmap of a cell over batching" + sizes, train(through(Vmap(Cell, {0, 0, kShared}))), by_hand);
  PrintRatio("Vmap of its loop over batching" + sizes, train(Vmap(through(Cell), {1, 0, kShared})), by_hand);
}

// Prey and predators after `span`, by steps whose length follows the speed.
Tensor Advance(const Tensor& start, const Tensor& p, double span) {
  const auto slope = [&](const Tensor& y) {
    const Tensor eaten = y[0] * y[1] / (1 + p[4] * y[0]);
    return Stack({p[0] * y[0] * (1 - p[5] * y[0]) - p[1] * eaten, p[2] * eaten - p[3] * y[1] + p[6]});
  };
  const auto step = [&](const Tensor& left, const Tensor& y) {
    const Tensor h = Minimum(left, 0.002 / (0.1 + Norm(slope(y))));
    return std::tuple(left - h, y + h * slope(y + h / 2 * slope(y)));
  };
  return std::get<1>(While([](const Tensor& left, const Tensor&) { return left > 0; }, step, std::tuple(span, start)));
}

Tensor Observed(const Tensor& p) {
  const auto observe = [&](const Tensor&, const Tensor& y) {
    const Tensor next = Advance(y, p, 0.1);
    return std::pair(next, next[0]);
  };
  return Scan(observe, Range(200), Ones({2})).second;
}

void TimeJacobian(const Tensor& p) {
  const auto columns = [](const Tensors& x) {
    Tensors changes;
    for (int i = 0; i < 7; ++i) changes.push_back(std::get<1>(Jvp(Observed)(x[0], Eye(7)[i])));
    return changes;
  };
  PrintRatio("A solver's 200 by 7 Jacobian over seven Jvps",
             Compiled([](const Tensors& x) { return Tensors{Jacobian(Observed)(x[0])}; }, {p}), Compiled(columns, {p}));
}

void TimeCores(const Tensor& p) {
  const auto fit = [](const Tensors& x) {
    return WithGradients(Sum(Map([&](const Tensor& y) { return Advance(y, x[1], 1); }, x[0])), x);
  };
  const Tensors inputs = {1 + Numbers({4000, 2}) / 2, p};
  PrintRatio("The gradient of 4,000 solves on one core over two", Compiled(fit, inputs, {.threads = 1}),
             Compiled(fit, inputs, {.threads = 2}));
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  using namespace loopgrad::benchmarks;  // NOLINT(google-build-using-namespace)
  TimeCells(8, 16);
  TimeCells(32, 64);
  TimeCells(64, 256);
  const loopgrad::Tensor p = loopgrad::Constant<double>({1.1, 0.9, 0.7, 0.8, 0.1, 0.05, 0.01}, {7});
  TimeJacobian(p);
  TimeCores(p);
}
