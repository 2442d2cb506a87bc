// The stacked ranks are the tape. The matrix's gradient is a single product after the loop.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 110, kPadded = 112;
using Row = Eigen::Array<double, 1, kPadded>;
using Rows = Eigen::Matrix<double, Eigen::Dynamic, kPadded, Eigen::RowMajor>;
using Square = Eigen::Matrix<double, Eigen::Dynamic, N, Eigen::RowMajor>;

Row Padded(const std::vector<double>& values) {
  Row row = Row::Zero();
  std::ranges::copy(values, row.data());
  return row;
}

// x a, with all of the sum in registers. Trips take the rows up and down in turn, to start on those still in the cache.
Row Times(const Row& x, const Rows& a, size_t trip) {
  Lanes sum[kPadded / kLanes] = {};
  const int stride = trip % 2 ? -1 : 1;
  for (int i = trip % 2 ? N - 1 : 0; i >= 0 && i < N; i += stride) {
#pragma GCC unroll 28
    for (int j = 0; j < kPadded / kLanes; ++j) sum[j] += x[i] * Load(&a(i, j * kLanes));
  }
  Row product;
#pragma GCC unroll 28
  for (int j = 0; j < kPadded / kLanes; ++j) Store(&product[j * kLanes], sum[j]);
  return product;
}

auto Stacked(const std::vector<Row>& rows, size_t count) { return Rows::Map(rows[0].data(), count, kPadded); }

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto links_in = bench.Input<double>("links");
  const Row home = Padded(bench.Input<double>("home"));
  const Row visits = Padded(bench.Input<double>("visits"));
  const double restart = bench.Input<double>("restart")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_restart = bench.Output<double>("grad_restart");
  auto grad_home = Eigen::Array<double, 1, N>::Map(bench.Output<double>("grad_home", {N}));
  auto grad_links = Square::Map(bench.Output<double>("grad_links", {N, N}), N, N);
  Rows forth = Rows::Zero(kPadded, kPadded);
  Rows back(kPadded, kPadded);
  Rows dforth(kPadded, kPadded);
  std::vector<Row> ranks;
  std::vector<Row> dnews;

  return bench.Run([&] {
    const auto links = Square::Map(links_in.data(), N, N);
    Row inverse_total;
    for (int i = 0; i < N; ++i) {
      inverse_total[i] = 1 / links.row(i).sum();
      forth.row(i).head<N>() = (1 - restart) * inverse_total[i] * links.row(i);
    }
    back = forth.transpose();
    Row start = (home - home.head<N>().maxCoeff()).exp();
    start.tail<kPadded - N>().setZero();
    start /= start.sum();
    ranks.assign(1, start);
    size_t n = 0;
    for (double change = 1; change > tolerance; ++n) {
      ranks.emplace_back(Times(ranks[n], forth, n) + restart * start);
      change = (ranks[n + 1] - ranks[n]).abs().sum();
    }
    *value = -(visits.head<N>() * ranks[n].head<N>().log()).sum();

    Row drank = Row::Zero();
    Row dsource = Row::Zero();
    drank.head<N>() = -visits.head<N>() / ranks[n].head<N>();
    dnews.resize(n);
    for (size_t k = n; k-- > 0;) {
      dnews[k] = drank;
      dsource += drank;
      drank = Times(drank, back, k);
    }
    dforth.noalias() = Stacked(ranks, n).transpose() * Stacked(dnews, n);
    *grad_restart = (dsource * start).sum();
    for (int i = 0; i < N; ++i) {
      const double along = dforth.row(i).dot(forth.row(i));
      grad_links.row(i) = inverse_total[i] * ((1 - restart) * dforth.row(i).head<N>().array() - along);
      *grad_restart -= along / (1 - restart);
    }
    const Row dstart = drank + restart * dsource;
    grad_home = (start * (dstart - (dstart * start).sum())).head<N>();
  });
}
