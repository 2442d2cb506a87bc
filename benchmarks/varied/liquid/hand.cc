// Stores the states and the gates. Weight gradients are products over all steps, after the loop.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

constexpr int kBatch = 5, kIn = 6, kHidden = 48, kOut = 2;
using Row = Eigen::Array<float, 1, kHidden>;
template <int Rows>
using Block = Eigen::Array<float, Rows, kHidden, Eigen::RowMajor>;
using Series = Block<Eigen::Dynamic>;

// Adds a b to the R rows at out, which stay in registers meanwhile. a(i, k) is a[i * down + k * across].
template <int R>
void AddProduct(float* out, const float* a, int down, int across, const float* b, int depth) {
  Row sum[R];
#pragma GCC unroll 8
  for (int i = 0; i < R; ++i) sum[i] = Row::Map(out + i * kHidden);
  for (int k = 0; k < depth; ++k) {
    const Row row = Row::Map(b + k * kHidden);
#pragma GCC unroll 8
    for (int i = 0; i < R; ++i) sum[i] += a[i * down + k * across] * row;
  }
#pragma GCC unroll 8
  for (int i = 0; i < R; ++i) Row::Map(out + i * kHidden) = sum[i];
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto xs = bench.Input<float>("xs");
  const auto ys = bench.Input<float>("ys");
  const auto gaps = bench.Input<float>("gaps");
  const Block<kIn> wx = Block<kIn>::Map(bench.Input<float>("wx").data());
  const Block<kHidden> wh = Block<kHidden>::Map(bench.Input<float>("wh").data());
  const Row bias = Row::Map(bench.Input<float>("bias").data());
  const Row leak = Row::Map(bench.Input<float>("leak").data());
  const Row reversal = Row::Map(bench.Input<float>("reversal").data());
  const auto wy_in = bench.Input<float>("wy");
  const int rows = gaps.size();
  auto* value = bench.Output<float>("value");
  auto grad_wx = Block<kIn>::Map(bench.Output<float>("grad_wx", {kIn, kHidden}));
  auto grad_wh = Block<kHidden>::Map(bench.Output<float>("grad_wh", {kHidden, kHidden}));
  auto grad_bias = Row::Map(bench.Output<float>("grad_bias", {kHidden}));
  auto grad_leak = Row::Map(bench.Output<float>("grad_leak", {kHidden}));
  auto grad_reversal = Row::Map(bench.Output<float>("grad_reversal", {kHidden}));
  auto grad_wy = Eigen::Array<float, kOut, kHidden>::Map(bench.Output<float>("grad_wy", {kHidden, kOut}));
  Series h(rows + kBatch, kHidden);
  Series gates(rows, kHidden);  // The way back overwrites each with the adjoint of its argument.
  Eigen::ArrayXf miss(rows * kOut);

  return bench.Run([&]() __attribute__((flatten)) {
    const Block<kOut> wy = Eigen::Array<float, kOut, kHidden>::Map(wy_in.data());
    const Block<kHidden> wh_back = wh.transpose();
    h.topRows<kBatch>().setZero();
    for (int top = 0; top < rows; top += kBatch) {
      Block<kBatch> drive;
      for (int i = 0; i < kBatch; ++i) drive.row(i) = bias;
      AddProduct<kBatch>(drive.data(), &xs[top * kIn], kIn, 1, wx.data(), kIn);
      AddProduct<kBatch>(drive.data(), &h(top, 0), kHidden, 1, wh.data(), kHidden);
      for (int i = top; i < top + kBatch; ++i) {
        const Row gate = 0.5f + 0.5f * (0.5f * drive.row(i - top)).tanh();
        const Row next = (h.row(i) + gaps[i] * gate * reversal) / (1 + gaps[i] * (leak + gate));
        gates.row(i) = gate;
        h.row(i + kBatch) = next;
        for (int k = 0; k < kOut; ++k) miss[i * kOut + k] = (next * wy.row(k)).sum() - ys[i * kOut + k];
      }
    }
    *value = miss.square().mean();

    miss *= 2.f / miss.size();
    Block<kBatch> dh = Block<kBatch>::Zero();
    Row dbias = Row::Zero();
    Row dleak = Row::Zero();
    Row dreversal = Row::Zero();
    for (int top = rows - kBatch; top >= 0; top -= kBatch) {
      AddProduct<kBatch>(dh.data(), &miss[top * kOut], kOut, 1, wy.data(), kOut);
      for (int i = top; i < top + kBatch; ++i) {
        const Row gate = gates.row(i);
        dh.row(i - top) /= 1 + gaps[i] * (leak + gate);
        const Row drate = gaps[i] * dh.row(i - top);
        dreversal += drate * gate;
        dleak -= drate * h.row(i + kBatch);
        gates.row(i) = drate * (reversal - h.row(i + kBatch)) * gate * (1 - gate);
        dbias += gates.row(i);
      }
      AddProduct<kBatch>(dh.data(), &gates(top, 0), kHidden, 1, wh_back.data(), kHidden);
    }
    grad_bias = dbias;
    grad_leak = dleak;
    grad_reversal = dreversal;
    grad_wx.setZero();
    grad_wh.setZero();
    Block<kOut> dwy = Block<kOut>::Zero();
    constexpr int kChunk = 64;  // So many rows of both tapes fit in the first-level cache.
    for (int top = 0; top < rows; top += kChunk) {
      const int depth = std::min(kChunk, rows - top);
      AddProduct<kIn>(grad_wx.data(), &xs[top * kIn], 1, kIn, &gates(top, 0), depth);
      for (int i = 0; i < kHidden; i += 6) AddProduct<6>(&grad_wh(i, 0), &h(top, i), 1, kHidden, &gates(top, 0), depth);
      AddProduct<kOut>(dwy.data(), &miss[top * kOut], 1, kOut, &h(top + kBatch, 0), depth);
    }
    grad_wy = dwy;
  });
}
