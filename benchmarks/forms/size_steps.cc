// The time of a value and its gradient as a size grows, as CSV for benchmarks/plot_sizes.py. A step in a line is a
// cliff.

#include <cstdio>

#include "benchmarks/forms/timing.h"

namespace loopgrad::benchmarks {
namespace {

constexpr int kTrips = 100;

// The step of a loop on x[0].
struct Model {
  const char* name;
  std::function<Tensor(const Tensor& i, const Tensor& state, const Tensors& x)> step;
  std::function<Tensors(int64_t n)> inputs;
  int64_t largest;
};

Tensor MarkovChain(const Tensor& i, const Tensor& p, const Tensors& x) {
  const Tensor next = MatMul(p, x[1]) * x[2](kAll, i % 8);
  return next / Sum(next);
}

Tensor GatedCell(const Tensor& /*i*/, const Tensor& h, const Tensors& x) {
  const Tensor gate = Sigmoid(MatMul(h, x[1]));
  return gate * h + (1 - gate) * Tanh(MatMul(h, x[2]));
}

Tensor Covariance(const Tensor& /*i*/, const Tensor& p, const Tensors& x) {
  const Tensor f = x[1] * Tanh(Diagonal(p));
  return MatMul(MatMul(f, p), f, {.transpose_b = true}) + x[0];
}

Tensor Pairs(const Tensor& /*i*/, const Tensor& p, const Tensors& /*x*/) {
  const Tensor gaps = p(kAll, kNewAxis) - p;
  return p + 1e-3 * MatMul(Exp(-Sum(gaps * gaps, 2)), p);
}

Tensor Spins(const Tensor& /*i*/, const Tensor& s, const Tensors& /*x*/) {
  const Tensor turned = s + 0.01 * Cross(s, Roll(s, 1) + Roll(s, -1));
  return turned / Norm(turned, 1, {.keep_dims = true});
}

Tensor Fluxes(const Tensor& /*i*/, const Tensor& u, const Tensors& /*x*/) {
  const Tensor flux = Pad(Square(u[Slice(1, kOpen)] + u[Slice(kOpen, -1)]), {{1, 1}});
  return u - 1e-3 / Max(Abs(u)) * (flux[Slice(1, kOpen)] - flux[Slice(kOpen, -1)]);
}

void Sweep(const Model& model) {
  const Program program = [&](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& state) { return model.step(i, state, x); };
    return WithGradients(Sum(Square(For(0, kTrips, step, x[0]))), x);
  };
  // Each power of two, the size after it, and an odd one on the way to the next.
  for (int64_t power = 4; power <= model.largest; power *= 2) {
    for (const int64_t n : {power, power + 1, power * 3 / 2 + 1}) {
      if (n <= model.largest)
        std::printf("%s,%ld,%g\n", model.name, n, LeastSeconds(Compiled(program, model.inputs(n))));
    }
  }
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  using namespace loopgrad;              // NOLINT(google-build-using-namespace)
  using namespace loopgrad::benchmarks;  // NOLINT(google-build-using-namespace)
  const auto square = [](int64_t n, DType dtype = kFloat64) { return Numbers({n, n}, dtype) / n; };
  const Model models[] = {
      {"Markov chain", MarkovChain,
       [&](int64_t n) { return Tensors{Abs(Numbers({n})), Abs(square(n)), Abs(Numbers({n, 8}))}; }, 512},
      {"gated cell", GatedCell,
       [&](int64_t n) { return Tensors{Numbers({8, n}, kFloat32), square(n, kFloat32), square(n, kFloat32)}; }, 512},
      {"covariance", Covariance, [&](int64_t n) { return Tensors{square(n), square(n)}; }, 128},
      {"pairs of points", Pairs, [](int64_t n) { return Tensors{Numbers({n, 3})}; }, 256},
      {"spins", Spins, [](int64_t n) { return Tensors{Numbers({n, 3})}; }, 4096},
      {"fluxes", Fluxes, [](int64_t n) { return Tensors{Numbers({n})}; }, 4096}};
  for (const Model& model : models) Sweep(model);
}
