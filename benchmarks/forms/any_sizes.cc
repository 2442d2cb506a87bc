// Code that takes a size at run time against code for that size, and many sizes against one.

#include <string>

#include "benchmarks/forms/timing.h"

namespace loopgrad::benchmarks {
namespace {

struct Model {
  std::string name;
  std::function<Tensor(const Tensors&)> loss;
  std::function<Tensors(int64_t n)> inputs;

  Program program() const {
    return [loss = loss](const Tensors& x) { return WithGradients(loss(x), x); };
  }
};

Tensor Recurrent(const Tensors& x) {
  const auto step = [&](const Tensor& row, const Tensor& h) {
    const Tensor next = Tanh(MatMul(x[1], h) + row);
    return std::pair(next, Sum(next));
  };
  return Mean(Square(Scan(step, x[0], Zeros({32}, kFloat32)).second));
}

Tensor Batch(const Tensors& x) {
  return Sum(For(0, 20, [&](const Tensor& /*i*/, const Tensor& h) { return Tanh(MatMul(h, x[1]) + x[0]); }, x[0]));
}

Tensor Descent(const Tensors& x) {
  const auto step = [&](const Tensor& /*i*/, const Tensor& w) {
    return w - 1e-3 * MatMul(Transpose(x[0]), Sigmoid(MatMul(x[0], w)) - x[1]);
  };
  return Sum(For(0, 30, step, Zeros({8})));
}

Tensor Stencil(const Tensors& x) {
  const auto step = [](const Tensor& /*i*/, const Tensor& u) {
    return u + 0.1 * (Roll(u, 1) - 2 * u + Roll(u, -1) - u * u * u);
  };
  return Sum(Square(For(0, 100, step, x[0])));
}

Tensor Roots(const Tensors& x) {
  const auto root = [](const Tensor& a) {
    return While([&](const Tensor& r) { return Abs(r * r - a) > 1e-12; },
                 [&](const Tensor& r) { return 0.5 * (r + a / r); }, a);
  };
  return Sum(Map(root, x[0] + 2));
}

void TimeGeneralCode(const Model& model) {
  const auto general = Jit(model.program());
  general(model.inputs(20));
  for (const int64_t n : {50, 200, 1000, 5000}) {
    const Tensors inputs = model.inputs(n);
    const Tensors others = model.inputs(n + 1);
    // A size that stayed would get code of its own. Only the least time counts, so a rare longer call does not.
    int64_t calls = 0;
    PrintRatio(
        model.name + " of " + std::to_string(n) + ", general over specialised",
        [&] { general(calls++ % 1000 == 0 ? others : inputs); }, Compiled(model.program(), inputs));
  }
}

void TimeFirstEpoch(const Model& model) {
  const auto epoch = [&](int64_t lengths) {
    return [&model, lengths] {
      const auto function = Jit(model.program());
      for (int64_t n = 0; n < 200; ++n) function(model.inputs(20 + n % lengths));
    };
  };
  PrintRatio(model.name + ", a first epoch of 200 lengths over one of 1", epoch(200), epoch(1));
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  using namespace loopgrad;              // NOLINT(google-build-using-namespace)
  using namespace loopgrad::benchmarks;  // NOLINT(google-build-using-namespace)
  const Model models[] = {
      {"A sequence", Recurrent,
       [](int64_t n) { return Tensors{Numbers({n, 32}, kFloat32), Numbers({32, 32}, kFloat32) / 5}; }},
      {"A batch", Batch,
       [](int64_t n) { return Tensors{Numbers({n, 64}, kFloat32), Numbers({64, 64}, kFloat32) / 8}; }},
      {"A data set", Descent, [](int64_t n) { return Tensors{Numbers({n, 8}), Numbers({n})}; }},
      {"A grid", Stencil, [](int64_t n) { return Tensors{Numbers({n})}; }},
      {"A map", Roots, [](int64_t n) { return Tensors{Numbers({n})}; }}};
  for (const Model& model : models) TimeGeneralCode(model);
  TimeFirstEpoch(models[0]);
}
