// A gradient that single-threaded replicas share, against one of them doing it all; and what a collective costs.
//
// usage: mpirun -n 2 replicas, or replicas alone for threads

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "benchmarks/forms/timing.h"

namespace loopgrad::benchmarks {
namespace {

constexpr int kSubjects = 20'000;
constexpr int kTurns = 30;

// Of predators and prey, for each subject's start.
Tensor Misfit(const Tensor& p, const Tensor& starts) {
  const auto slope = [&](const Tensor& /*t*/, const Tensor& y) {
    return Stack({p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]});
  };
  const auto one = [&](const Tensor& start) {
    return Sum(Square(OdeSolve(slope, start, LinSpace(0.0, 5.0, 6)).states - 1));
  };
  return Sum(Vmap(one)(starts));
}

// From when all are ready until all are done.
double SecondsOf(const std::function<void()>& call) {
  AllReduce(0);
  const auto start = std::chrono::steady_clock::now();
  call();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return AllReduce(seconds, Reduction::kMax).Item<double>().value_or(NAN);
}

void TimeGradient(const Replica& replica) {
  const Tensor starts = 1 + RandomUniform({1, 0}, {kSubjects, 2});
  const Tensor p = Constant<double>({1.5, 1, 3, 1}, {4});
  const Program whole = [](const Tensors& x) { return WithGradients(Misfit(x[0], x[1]), {x[0]}); };
  const auto alone = replica.id == 0 ? Compiled(whole, {p, starts}, {.threads = 1}) : [] {};
  const auto shared =
      Compiled([&](const Tensors& x) { return AllReduce(whole(x)); }, {p, replica.Shard(starts)}, {.threads = 1});
  double least_alone = HUGE_VAL;
  double least_shared = HUGE_VAL;
  for (int turn = 0; turn < kTurns; ++turn) {
    least_alone = std::min(least_alone, SecondsOf(alone));
    least_shared = std::min(least_shared, SecondsOf(shared));
  }
  if (replica.id == 0)
    std::printf("gradient: %.1f ms on one replica, %.1f ms on %d: %.2f times as fast\n", 1e3 * least_alone,
                1e3 * least_shared, replica.count, least_alone / least_shared);
}

void TimeCollective(const Replica& replica, int64_t size, int trips) {
  const auto step = [](const Tensor& /*i*/, const Tensor& x) { return AllReduce(x); };
  const auto loop = Compiled([&](const Tensors& x) { return Tensors{For(0, trips, step, x[0])}; }, {Zeros({size})});
  double least = HUGE_VAL;
  for (int turn = 0; turn < kTurns; ++turn) least = std::min(least, SecondsOf(loop));
  if (replica.id == 0)
    std::printf("AllReduce of %7ld float64 in a compiled loop: %.1f us\n", size, 1e6 * least / trips);
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  const absl::Status status = loopgrad::Replicas().Run([](const loopgrad::Replica& replica) {
    loopgrad::benchmarks::TimeGradient(replica);
    loopgrad::benchmarks::TimeCollective(replica, 1, 1000);
    loopgrad::benchmarks::TimeCollective(replica, 1000, 1000);
    loopgrad::benchmarks::TimeCollective(replica, 1'000'000, 10);
    return absl::OkStatus();
  });
  return status.ok() ? 0 : 1;
}
