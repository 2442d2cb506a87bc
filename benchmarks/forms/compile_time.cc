// The first call of a program, against that of one a tenth as large.

#include <string>

#include "benchmarks/forms/timing.h"

namespace loopgrad::benchmarks {
namespace {

// The inputs are a scalar, a vector and a number of trips.
using Sized = Tensors (*)(const Tensors& x, int size);

Tensor Chain(Tensor v, const Tensor& w, int nodes) {
  for (int k = 0; k < nodes / 4; ++k) v = (k % 2 == 0 ? Sin(v) : Tanh(v)) * w + v * (1.0 / (k + 2));
  return v;
}

Tensors ScalarNodes(const Tensors& x, int size) {
  return {For(0, x[2], [&](const Tensor& /*i*/, const Tensor& v) { return Chain(v, x[0], size); }, x[0])};
}

Tensors VectorNodes(const Tensors& x, int size) {
  return {For(0, x[2], [&](const Tensor& /*i*/, const Tensor& v) { return Chain(v, x[0], size); }, x[1])};
}

Tensors InnerLoops(const Tensors& x, int size) {
  const auto step = [&](const Tensor& /*i*/, Tensor v) {
    for (int k = 0; k < size; ++k)
      v = For(0, x[2], [&](const Tensor& /*j*/, const Tensor& u) { return Sin(u * x[0] + k); }, v);
    return v;
  };
  return {Gradient(For(0, x[2], step, x[0]), x[0])};
}

Tensors LoopVariables(const Tensors& x, int size) {
  const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
    Tensors next;
    for (int k = 0; k < size; ++k) next.push_back(state[k] * x[0] + state[(k + 1) % size]);
    return next;
  };
  Tensors first;
  for (int k = 0; k < size; ++k) first.push_back(x[0] + k);
  return {For(0, x[2], step, first)[0]};
}

void Time(const std::string& what, Sized program, int size) {
  const Tensors inputs = {Constant(0.1), Numbers({100}), Constant(3)};
  const auto first_call = [&](int own) {
    return [=] { Compiled([=](const Tensors& x) { return program(x, own); }, inputs); };
  };
  PrintRatio(std::to_string(size) + " " + what + " over a tenth of them", first_call(size), first_call(size / 10));
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  using namespace loopgrad::benchmarks;  // NOLINT(google-build-using-namespace)
  for (const int size : {10'000, 100'000}) Time("scalar nodes", ScalarNodes, size);
  for (const int size : {1000, 10'000}) Time("nodes on vectors", VectorNodes, size);
  for (const int size : {100, 300}) Time("inner loops, with their gradient,", InnerLoops, size);
  for (const int size : {1000, 10'000}) Time("loop variables", LoopVariables, size);
}
