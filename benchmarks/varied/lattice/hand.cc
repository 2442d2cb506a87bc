// Stores u and v per step. The adjoint of the stencil is the same stencil, so a step is one fused pass each way.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 70, kStride = (N + 2 + kLanes - 1) / kLanes * kLanes;

// Each row starts on a whole vector. The padding between rows holds the neighbours from across the edge.
class Grid {
 public:
  double* at(int i, int j) { return &values_[kLanes + i * kStride + j]; }
  Lanes operator()(int i, int j) const { return Load(&values_[kLanes + i * kStride + j]); }

  Lanes Around(int i, int j) const {
    const Grid& a = *this;
    return (a(i == 0 ? N - 1 : i - 1, j) + a(i == N - 1 ? 0 : i + 1, j)) + (a(i, j - 1) + a(i, j + 1));
  }

  void Wrap() {
    for (int i = 0; i < N; ++i) {
      *at(i, -1) = *at(i, N - 1);
      *at(i, N) = *at(i, 0);
    }
  }

  void Read(const std::vector<double>& rows) {
    for (int i = 0; i < N; ++i) std::copy_n(&rows[i * N], N, at(i, 0));
    Wrap();
  }

  void Write(double* rows) {
    for (int i = 0; i < N; ++i) std::copy_n(at(i, 0), N, rows + i * N);
  }

 private:
  alignas(Lanes) double values_[N * kStride + 2 * kLanes] = {};
};

struct State {
  Grid u, v;
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto u0 = bench.Input<double>("u");
  const auto v0 = bench.Input<double>("v");
  const auto target = bench.Input<double>("target");
  const double spread_u = bench.Input<double>("spread_u")[0];
  const double spread_v = bench.Input<double>("spread_v")[0];
  const double feed = bench.Input<double>("feed")[0];
  const double kill = bench.Input<double>("kill")[0];
  const int steps = bench.Input<int>("steps")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_u = bench.Output<double>("grad_u", {N, N});
  auto* grad_v = bench.Output<double>("grad_v", {N, N});
  auto* grad_feed = bench.Output<double>("grad_feed");
  auto* grad_kill = bench.Output<double>("grad_kill");
  std::vector<State> tape(steps + 1);
  std::vector<State> adjoints(2);

  return bench.Run([&]() __attribute__((flatten)) {
    // Local vectors, which no store to a grid can change.
    const Lanes side_u = spread_u - Lanes{};
    const Lanes side_v = spread_v - Lanes{};
    const Lanes supply = feed - Lanes{};
    const Lanes keep_u = 1 - 4 * side_u - feed;
    const Lanes keep_v = 1 - 4 * side_v - feed - kill;
    tape[0].u.Read(u0);
    tape[0].v.Read(v0);
    for (int t = 0; t < steps; ++t) {
      const auto& [u, v] = tape[t];
      State& next = tape[t + 1];
      for (int i = 0; i < N; ++i) {
#pragma GCC unroll 9
        for (int j = 0; j < N; j += kLanes) {
          const Lanes reaction = u(i, j) * v(i, j) * v(i, j);
          const Lanes new_u = keep_u * u(i, j) + side_u * u.Around(i, j) + (supply - reaction);
          const Lanes new_v = keep_v * v(i, j) + side_v * v.Around(i, j) + reaction;
          Store(next.u.at(i, j), new_u);
          Store(next.v.at(i, j), new_v);
        }
      }
      next.u.Wrap();
      next.v.Wrap();
    }
    State& last = adjoints[steps % 2];
    last.u = Grid();
    double total = 0;
    for (int i = 0; i < N; ++i)
      for (int j = 0; j < N; ++j) {
        const double miss = *tape[steps].v.at(i, j) - target[i * N + j];
        total += miss * miss;
        *last.v.at(i, j) = 2. / (N * N) * miss;
      }
    last.v.Wrap();
    *value = total / (N * N);

    Lanes inside;  // Which lanes of a row's last vector are not padding.
    for (int k = 0; k < kLanes; ++k) inside[k] = k <= (N - 1) % kLanes;
    Lanes dsupply = {};
    Lanes dkill = {};
    for (int t = steps - 1; t >= 0; --t) {
      const auto& [u, v] = tape[t];
      const auto& [du, dv] = adjoints[(t + 1) % 2];
      State& before = adjoints[t % 2];
      for (int i = 0; i < N; ++i) {
#pragma GCC unroll 9
        for (int j = 0; j < N; j += kLanes) {
          const Lanes counts = j + kLanes < N ? 1 - Lanes{} : inside;
          dsupply += counts * du(i, j) * (1 - u(i, j));
          dkill -= counts * dv(i, j) * v(i, j);
          const Lanes shared = (dv(i, j) - du(i, j)) * v(i, j);
          const Lanes new_du = keep_u * du(i, j) + side_u * du.Around(i, j) + shared * v(i, j);
          const Lanes new_dv = keep_v * dv(i, j) + side_v * dv.Around(i, j) + 2 * shared * u(i, j);
          Store(before.u.at(i, j), new_du);
          Store(before.v.at(i, j), new_dv);
        }
      }
      before.u.Wrap();
      before.v.Wrap();
    }
    adjoints[0].u.Write(grad_u);
    adjoints[0].v.Write(grad_v);
    *grad_feed = Sum(dsupply + dkill);
    *grad_kill = Sum(dkill);
  });
}
