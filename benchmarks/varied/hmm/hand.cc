// Rows are padded to whole vectors. The way back is the scaled backward algorithm, and the gradient of the transitions
// is one matrix product after it. Each division is put off to the next step, where it overlaps the product.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

constexpr int N = 36, kPadded = 40, kSymbols = 20;
template <int Rows, int Columns>
using Mat = Eigen::Matrix<double, Rows, Columns, Eigen::RowMajor>;
using Row = Mat<1, kPadded>;
using Square = Mat<N, kPadded>;
using Series = Mat<Eigen::Dynamic, kPadded>;

// x w, on two accumulators to hide the latency of the multiply-add.
inline Row Times(const double* x, const Square& w) {
  Row sum[2] = {Row::Zero(), Row::Zero()};
#pragma GCC unroll 36
  for (int k = 0; k < N; ++k) sum[k % 2] += x[k] * w.row(k);
  return sum[0] + sum[1];
}

// Along each row.
template <int Rows, int Columns>
Mat<Rows, Columns> Softmax(Mat<Rows, Columns> x) {
  for (auto row : x.rowwise()) {
    row = (row.array() - row.maxCoeff()).exp();
    row /= row.sum();
  }
  return x;
}

// The adjoint of the logits, from the probabilities and their adjoint.
template <int Rows, int Columns>
Mat<Rows, Columns> SoftmaxBack(const Mat<Rows, Columns>& p, Mat<Rows, Columns> dp) {
  for (int i = 0; i < Rows; ++i) dp.row(i) = p.row(i).array() * (dp.row(i).array() - dp.row(i).dot(p.row(i)));
  return dp;
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto start_in = bench.Input<double>("start");
  const auto transition_in = bench.Input<double>("transition");
  const auto emission_in = bench.Input<double>("emission");
  const auto symbols = bench.Input<int>("symbols");
  const int steps = symbols.size();
  auto* value = bench.Output<double>("value");
  auto grad_start = Mat<1, N>::Map(bench.Output<double>("grad_start", {N}));
  auto grad_transition = Mat<N, N>::Map(bench.Output<double>("grad_transition", {N, N}));
  auto grad_emission = Mat<kSymbols, N>::Map(bench.Output<double>("grad_emission", {kSymbols, N}));
  Series alpha(steps + 1, kPadded);  // Before scaling.
  Series dmoved(steps, kPadded);
  Eigen::ArrayXd inverse(steps + 1);  // One over the sum of each row of alpha.

  return bench.Run([&]() __attribute__((flatten)) {
    const auto start = Softmax<1, N>(Mat<1, N>::Map(start_in.data()));
    const auto transition = Softmax<N, N>(Mat<N, N>::Map(transition_in.data()));
    const auto by_state = Softmax<N, kSymbols>(Mat<kSymbols, N>::Map(emission_in.data()).transpose());
    Square ahead = Square::Zero();
    Square back = Square::Zero();
    Mat<kSymbols, kPadded> emission = Mat<kSymbols, kPadded>::Zero();
    ahead.leftCols<N>() = transition;
    back.leftCols<N>() = transition.transpose();
    emission.leftCols<N>() = by_state.transpose();
    alpha.row(0).setZero();
    alpha.row(0).head<N>() = start;
    inverse[0] = 1;
    for (int t = 0; t < steps; ++t) {
      const Row next = Times(&alpha(t, 0), ahead).cwiseProduct(inverse[t] * emission.row(symbols[t]));
      alpha.row(t + 1) = next;
      inverse[t + 1] = 1 / next.sum();
    }
    *value = -inverse.log().sum();

    Mat<kSymbols, kPadded> visits = Mat<kSymbols, kPadded>::Zero();
    Row dalpha = Row::Constant(inverse[steps]);
    for (int t = steps - 1; t >= 0; --t) {
      visits.row(symbols[t]) += dalpha.cwiseProduct(alpha.row(t + 1));
      dmoved.row(t) = dalpha.cwiseProduct(inverse[t] * emission.row(symbols[t]));
      dalpha = Times(&dmoved(t, 0), back);
    }
    // Four rows of the product at a time stay in registers, over a stretch of steps that stays in the cache.
    constexpr int kRows = 4;
    constexpr int kStretch = 48;
    Square dtransition = Square::Zero();
    for (int first = 0; first < steps; first += kStretch)
      for (int i = 0; i < N; i += kRows) {
        Row sum[kRows] = {Row::Zero(), Row::Zero(), Row::Zero(), Row::Zero()};
        for (int t = first; t < std::min(steps, first + kStretch); ++t) {
#pragma GCC unroll 4
          for (int k = 0; k < kRows; ++k) sum[k] += alpha(t, i + k) * dmoved.row(t);
        }
#pragma GCC unroll 4
        for (int k = 0; k < kRows; ++k) dtransition.row(i + k) += sum[k];
      }
    grad_start = SoftmaxBack<1, N>(start, dalpha.head<N>());
    grad_transition = SoftmaxBack<N, N>(transition, dtransition.leftCols<N>());
    grad_emission =
        SoftmaxBack<N, kSymbols>(by_state, visits.leftCols<N>().transpose().cwiseQuotient(by_state)).transpose();
  });
}
