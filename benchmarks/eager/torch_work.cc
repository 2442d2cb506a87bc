// usage: torch_work chain|chain_gradient COUNT
// The same two cases as in work.cc, with libtorch. Built without that, it only fails.

#include <cstdlib>

#ifdef LOOPGRAD_HAS_TORCH

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/scalar_tensor.h>

#include <string_view>

#include "benchmarks/eager/report.h"

namespace {

double Chain(int count, bool differentiates) {
  const at::Tensor w = at::scalar_tensor(0.9, at::kDouble).requires_grad_(differentiates);
  const at::Tensor c = at::scalar_tensor(0.1, at::kDouble);
  at::Tensor y = at::scalar_tensor(0.5, at::kDouble);
  for (int i = 0; i < count; ++i) y = y.mul(w).add(c).sin();
  if (differentiates) y.backward();
  return (differentiates ? w.grad() : y).item().toDouble();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return EXIT_FAILURE;
  at::set_num_threads(1);
  const bool differentiates = std::string_view(argv[1]) == "chain_gradient";
  Chain(1, differentiates);
  loopgrad::benchmarks::Report([&] { return Chain(std::atoi(argv[2]), differentiates); });
}

#else

int main() { return EXIT_FAILURE; }

#endif
