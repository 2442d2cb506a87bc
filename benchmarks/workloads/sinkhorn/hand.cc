// Stores the two potentials per sweep and recomputes the weights from them, a row at a time.
// It stays in the log domain, as the others do: one exp per entry in each half sweep, each way.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

constexpr int N = 128;
using Row = Eigen::Array<double, 1, N>;
using Mat = Eigen::Array<double, Eigen::Dynamic, N, Eigen::RowMajor>;
using Points = Eigen::Array<double, N, 2, Eigen::RowMajor>;

// exp for x below 709, quicker than Eigen's: 2^n times a Taylor polynomial on |r| < 0.35.
inline Row Exp(Row x) {
  using Lanes = double __attribute__((vector_size(EIGEN_MAX_STATIC_ALIGN_BYTES), may_alias));
  using Bits = unsigned long __attribute__((vector_size(sizeof(Lanes))));
  constexpr double kRound = 0x1.8p52;
  auto* lanes = reinterpret_cast<Lanes*>(x.data());
#pragma GCC unroll 4
  for (size_t i = 0; i < sizeof x / sizeof(Lanes); ++i) {
    const Lanes v = lanes[i] < -700 ? -700 : lanes[i];
    const Lanes shifted = v * M_LOG2E + kRound;
    const Lanes n = shifted - kRound;
    const Lanes r = v - n * 0x1.62e42fefa39efp-1 - n * 0x1.abc9e3b39803fp-56;
    double term = 1. / 479001600;
    Lanes sum = term - Lanes{};
#pragma GCC unroll 12
    for (int k = 12; k > 0; --k) sum = sum * r + (term *= k);
    lanes[i] = Lanes(Bits(sum) + (Bits(shifted) << 52));
  }
  return x;
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto x_in = bench.Input<double>("x");
  const auto y_in = bench.Input<double>("y");
  const double epsilon = bench.Input<double>("epsilon")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto grad_x = Points::Map(bench.Output<double>("grad_x", {N, 2}));
  auto grad_y = Points::Map(bench.Output<double>("grad_y", {N, 2}));
  Mat score(N, N);
  Mat dscore(N, N);
  std::vector<Row> fs;
  std::vector<Row> gs;

  return bench.Run([&]() __attribute__((flatten)) {
    const auto x = Points::Map(x_in.data());
    const Row y0 = Points::Map(y_in.data()).col(0);
    const Row y1 = Points::Map(y_in.data()).col(1);
    const double log_mass = -std::log(N);
    for (int i = 0; i < N; ++i) score.row(i) = -((x(i, 0) - y0).square() + (x(i, 1) - y1).square()) / epsilon;
    Row f = Row::Zero();
    Row g;
    fs.assign(1, f);
    gs.clear();
    do {
      Row top = Row::Constant(-INFINITY);
      Row sum = Row::Zero();
      for (int i = 0; i < N; ++i) top = top.max(score.row(i) + f[i]);
      for (int i = 0; i < N; ++i) sum += Exp(score.row(i) + f[i] - top);
      g = log_mass - top - sum.log();
      for (int i = 0; i < N; ++i) top[i] = (score.row(i) + g).maxCoeff();
      for (int i = 0; i < N; ++i) sum[i] = Exp(score.row(i) + g - top[i]).sum();
      f = log_mass - top - sum.log();
      fs.push_back(f);
      gs.push_back(g);
    } while ((f - fs[fs.size() - 2]).abs().maxCoeff() > tolerance);

    Row df;
    Row dg = Row::Zero();
    for (int i = 0; i < N; ++i) {
      const Row plan = Exp(score.row(i) + f[i] + g);
      const Row paid = -epsilon * plan * score.row(i);
      df[i] = paid.sum();
      dg += paid;
      dscore.row(i) = paid - epsilon * plan;
    }
    *value = df.sum();
    for (int k = gs.size() - 1; k >= 0; --k) {
      g = gs[k] - log_mass;
      for (int i = 0; i < N; ++i) {
        const Row part = df[i] * Exp(score.row(i) + g + fs[k + 1][i]);
        dscore.row(i) -= part;
        dg -= part;
      }
      for (int i = 0; i < N; ++i) {
        const Row part = dg * Exp(score.row(i) + g + fs[k][i]);
        dscore.row(i) -= part;
        df[i] = -part.sum();
      }
      dg.setZero();
    }
    Row dy0 = Row::Zero();
    Row dy1 = Row::Zero();
    for (int i = 0; i < N; ++i) {
      const Row a = 2 / epsilon * dscore.row(i) * (x(i, 0) - y0);
      const Row b = 2 / epsilon * dscore.row(i) * (x(i, 1) - y1);
      grad_x(i, 0) = -a.sum();
      grad_x(i, 1) = -b.sum();
      dy0 += a;
      dy1 += b;
    }
    grad_y.col(0) = dy0;
    grad_y.col(1) = dy1;
  });
}
