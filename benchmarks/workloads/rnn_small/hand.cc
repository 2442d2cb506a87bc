// The stacked states are the tape. Weight gradients are single matrix products after the loop.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

constexpr int kIn = 8, kHidden = 32, kOut = 4;
template <int Rows, int Columns>
using Mat = Eigen::Matrix<float, Rows, Columns, Eigen::RowMajor>;
template <int Columns>
using Series = Mat<Eigen::Dynamic, Columns>;
using Row = Mat<1, kHidden>;
using Square = Mat<kHidden, kHidden>;

// start + x w, on four accumulators to hide the latency of the multiply-add.
__attribute__((flatten)) inline Row MulAdd(const float* x, const Square& w, const Row& start) {
  Row sum[4] = {start, Row::Zero(), Row::Zero(), Row::Zero()};
#pragma GCC unroll 32
  for (int k = 0; k < kHidden; ++k) sum[k % 4] += x[k] * w.row(k);
  return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto xs_in = bench.Input<float>("xs");
  const auto ys_in = bench.Input<float>("ys");
  const auto bias = bench.Input<float>("bias");
  const auto wx_in = bench.Input<float>("wx");
  const auto wh_in = bench.Input<float>("wh");
  const auto wy_in = bench.Input<float>("wy");
  const int steps = xs_in.size() / kIn;
  auto* value = bench.Output<float>("value");
  auto grad_wx = Mat<kIn, kHidden>::Map(bench.Output<float>("grad_wx", {kIn, kHidden}));
  auto grad_wh = Square::Map(bench.Output<float>("grad_wh", {kHidden, kHidden}));
  auto grad_wy = Mat<kHidden, kOut>::Map(bench.Output<float>("grad_wy", {kHidden, kOut}));
  auto grad_bias = Row::Map(bench.Output<float>("grad_bias", {kHidden}));
  Series<kHidden> h(steps + 1, kHidden);
  Series<kHidden> d(steps + 1, kHidden);
  Series<kOut> miss(steps, kOut);

  return bench.Run([&] {
    const auto xs = Series<kIn>::Map(xs_in.data(), steps, kIn);
    const auto wy = Mat<kHidden, kOut>::Map(wy_in.data());
    const Square wh = Square::Map(wh_in.data());
    const Square wh_back = wh.transpose();
    const Row b = Row::Map(bias.data());
    h.row(0).setZero();
    h.bottomRows(steps).noalias() = xs * Mat<kIn, kHidden>::Map(wx_in.data());
    for (int t = 0; t < steps; ++t) h.row(t + 1) = MulAdd(&h(t, 0), wh, h.row(t + 1) + b).array().tanh();
    miss.noalias() = h.bottomRows(steps) * wy;
    miss -= Series<kOut>::Map(ys_in.data(), steps, kOut);
    *value = miss.squaredNorm() / miss.size();

    miss *= 2.f / miss.size();
    d.topRows(steps).noalias() = miss * wy.transpose();
    d.row(steps).setZero();
    Row db = Row::Zero();
    for (int t = steps - 1; t >= 0; --t) {
      d.row(t) = MulAdd(&d(t + 1, 0), wh_back, d.row(t)).array() * (1 - h.row(t + 1).array().square());
      db += d.row(t);
    }
    grad_bias = db;
    grad_wy.noalias() = h.bottomRows(steps).transpose() * miss;
    grad_wh.noalias() = h.topRows(steps).transpose() * d.topRows(steps);
    grad_wx.noalias() = xs.transpose() * d.topRows(steps);
  });
}
