#include "benchmarks/forms/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace loopgrad::benchmarks {
namespace {

constexpr double kSecondsForBoth = 1;
constexpr double kSecondsForOne = 0.2;
constexpr int kLeastTurns = 3;

double SecondsOf(const std::function<void()>& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<double> LeastInTurns(const std::vector<std::function<void()>>& calls, double seconds_for_all) {
  std::vector<double> least(calls.size(), HUGE_VAL);
  double spent = 0;
  for (int turn = 0; turn < kLeastTurns || spent < seconds_for_all; ++turn) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const double seconds = SecondsOf(calls[i]);
      least[i] = std::min(least[i], seconds);
      spent += seconds;
    }
  }
  return least;
}

}  // namespace

Tensor Numbers(const std::vector<int64_t>& sizes, DType dtype) {
  static int64_t seed = 0;
  return 2 * RandomUniform({++seed, 0}, sizes, dtype) - 1;
}

Tensors WithGradients(const Tensor& loss, const Tensors& xs) {
  Tensors results = Gradients(loss, xs);
  results.push_back(loss);
  return results;
}

std::function<void()> Compiled(const Program& program, const Tensors& inputs, const SessionOptions& options) {
  auto call = [function = Jit(program, options), inputs] {
    const absl::Status status = function(inputs).front().status();
    if (status.ok()) return;
    std::fprintf(stderr, "%s\n", status.ToString().c_str());
    std::exit(1);
  };
  call();
  return call;
}

double LeastSeconds(const std::function<void()>& call) { return LeastInTurns({call}, kSecondsForOne)[0]; }

void PrintRatio(std::string_view title, const std::function<void()>& ours, const std::function<void()>& other) {
  const std::vector<double> least = LeastInTurns({ours, other}, kSecondsForBoth);
  std::printf("%-72s %9.3f ms %9.3f ms %6.2f\n", std::string(title).c_str(), 1e3 * least[0], 1e3 * least[1],
              least[0] / least[1]);
  std::fflush(stdout);
}

}  // namespace loopgrad::benchmarks
