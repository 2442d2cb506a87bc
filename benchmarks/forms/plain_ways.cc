// Plain ways to write a job, against the way that costs least.

#include <tuple>

#include "benchmarks/forms/timing.h"

namespace loopgrad::benchmarks {
namespace {

constexpr int kTrips = 20'000;

Tensor Walk(const Tensor& start, const Tensor& rate, int rows, int checkpoints) {
  const auto step = [&](const Tensor& i, const Tensor& table, const Tensor& h) {
    const Tensor next = Tanh(rate * h + table[i * 7 % rows]);
    return std::tuple(SetRow(table, i * 3 % rows, next), next);
  };
  return Sum(std::get<1>(For(0, kTrips, step, std::tuple(start, Zeros({8})), {.checkpoints = checkpoints})));
}

void TimeCheckpointedTable() {
  const auto walk = [](int rows) {
    return Compiled([=](const Tensors& x) { return WithGradients(Walk(x[0], x[1], rows, 16), {x[1]}); },
                    {Numbers({rows, 8}), Constant(0.5)});
  };
  PrintRatio("A checkpointed loop on a table of 10,000 rows over one of 100", walk(10'000), walk(100));
}

void TimeVariable() {
  const Variable table("table", Numbers({1000, 8}), {.trainable = false});
  const auto in_variable = [&](const Tensors& x) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& h) {
      table.AssignAdd(BroadcastTo(h, {1000, 8}));
      return Sin(table.Read()[0]);
    };
    return Tensors{For(0, 1000, step, x[1])};
  };
  const auto in_state = [](const Tensors& x) {
    const auto step = [](const Tensor& /*i*/, const Tensor& sums, const Tensor& h) {
      return std::tuple(sums + h, Sin((sums + h)[0]));
    };
    const auto [sums, h] = For(0, 1000, step, std::tuple(x[0], x[1]));
    return Tensors{h, sums};
  };
  const Tensors inputs = {Numbers({1000, 8}), Numbers({8})};
  PrintRatio("A loop that updates a variable over one that carries the value", Compiled(in_variable, inputs),
             Compiled(in_state, inputs));
}

void TimeGradOfJit() {
  const auto loss = [](const Tensor& rate) {
    return For(0, kTrips, [&](const Tensor& /*i*/, const Tensor& h) { return Sin(rate * h + 1); }, 0.0);
  };
  const auto outside = Grad(Jit(loss));
  const auto inside = Jit(Grad(loss));
  PrintRatio("Grad(Jit(f)) over Jit(Grad(f))", [&] { outside(0.5); }, [&] { inside(0.5); });
}

void TimeHistory() {
  constexpr int kEvents = 1000;
  const auto likelihood = [](bool is_sliced) {
    const auto program = [=](const Tensors& x) {
      const auto add_event = [&](const Tensor& t, const Tensor& total) {
        const auto echoes = [&](const Tensor& times) { return Exp(-x[1] * Abs(x[0][t] - times)); };
        const Tensor earlier = is_sliced ? echoes(x[0][Slice(kOpen, t)]) : Where(Range(kEvents) < t, echoes(x[0]), 0);
        return Sin(total) + Log(1 + Sum(earlier));
      };
      return WithGradients(For(0, kEvents, add_event, 0.0), {x[1]});
    };
    return Compiled(program, {Numbers({kEvents}), Constant(0.5)});
  };
  PrintRatio("A sum over x[:t] over one behind a mask", likelihood(true), likelihood(false));
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  loopgrad::benchmarks::TimeCheckpointedTable();
  loopgrad::benchmarks::TimeVariable();
  loopgrad::benchmarks::TimeGradOfJit();
  loopgrad::benchmarks::TimeHistory();
}
