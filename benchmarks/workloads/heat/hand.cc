// Stores u alone. The adjoint of the stencil is the same stencil, so both ways only gather.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

constexpr int N = 128, kMargin = 8;
using Row = Eigen::Array<double, 1, N>;
using Grid = Eigen::Array<double, Eigen::Dynamic, N, Eigen::RowMajor>;

// Three consecutive rows of a grid, with zeros on either side: all that the stencil needs at a time.
struct Window {
  alignas(64) double rows[4][N + 2 * kMargin] = {};
  auto row(int i, int shift = 0) { return Row::Map(rows[i & 3] + kMargin + shift); }
  auto Laplacian(int i) { return row(i - 1) + row(i + 1) + row(i, -1) + row(i, 1) - 4 * row(i); }
  // Makes rows i - 1 to i + 1 present, for i counting up from 0.
  template <class Make>
  void Advance(int i, Make make) {
    if (i == 0) {
      row(-1).setZero();
      row(0) = make(0);
    }
    if (i + 1 < N)
      row(i + 1) = make(i + 1);
    else
      row(N).setZero();
  }
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  auto grid = [&](const char* name) -> Grid { return Grid::Map(bench.Input<double>(name).data(), N, N); };
  const Grid u0 = grid("u");
  const Grid rate = grid("rate");
  const Grid target = grid("target");
  const double beta = bench.Input<double>("beta")[0];
  const int steps = bench.Input<int>("steps")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_beta = bench.Output<double>("grad_beta");
  auto* grad_u = bench.Output<double>("grad_u", {N, N});
  auto* grad_rate = bench.Output<double>("grad_rate", {N, N});
  Grid tape((steps + 1) * N, N);
  Grid du(N, N);
  Grid drate(N, N);

  return bench.Run([&]() __attribute__((flatten)) {
    Window w;
    Window flux;
    auto potential = [&](int t) {
      return [&, t](int i) { return tape.row(t * N + i) + beta * tape.row(t * N + i).cube(); };
    };
    tape.topRows(N) = u0;
    for (int t = 0; t < steps; ++t)
      for (int i = 0; i < N; ++i) {
        w.Advance(i, potential(t));
        tape.row((t + 1) * N + i) = tape.row(t * N + i) + rate.row(i) * w.Laplacian(i);
      }
    du = tape.bottomRows(N) - target;
    *value = du.square().mean();
    du *= 2. / (N * N);
    drate.setZero();
    Row dbeta = Row::Zero();
    for (int t = steps - 1; t >= 0; --t)
      for (int i = 0; i < N; ++i) {
        w.Advance(i, potential(t));
        flux.Advance(i, [&](int k) { return rate.row(k) * du.row(k); });
        const Row dw = flux.Laplacian(i);
        const auto u = tape.row(t * N + i);
        drate.row(i) += du.row(i) * w.Laplacian(i);
        dbeta += dw * u.cube();
        du.row(i) += dw * (1 + 3 * beta * u.square());
      }
    *grad_beta = dbeta.sum();
    Grid::Map(grad_u, N, N) = du;
    Grid::Map(grad_rate, N, N) = drate;
  });
}
