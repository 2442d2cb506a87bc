// Weights are packed once per call, the gates are overwritten by their adjoints, and the weight gradient is
// one product after the loop. Threads share out the batch, then the columns of that product.
#include "benchmarks/harness/hand.h"

#include <sched.h>

#include <Eigen/Core>
#include <thread>

namespace {

constexpr int kBatch = 32, kIn = 64, kHidden = 256, kGates = 4 * kHidden, kJoined = kIn + kHidden;
constexpr int kLanes = EIGEN_MAX_STATIC_ALIGN_BYTES / 4, kPanel = 4 * kLanes, kRows = 4;
using Lanes = float __attribute__((vector_size(4 * kLanes), aligned(4)));
using Mat = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::Array<float, 1, kHidden>;

// c += a b, where a(i, k) is a[i * ai + k * ak] and b is a packed depth x kPanel panel.
void Panel(int rows, int depth, const float* a, int ai, int ak, const float* b, float* c, int ci) {
  for (int i = 0; i < rows; i += kRows) {
    Lanes sum[kRows][4] = {};
    for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 16
      for (int n = 0; n < 4 * kRows; ++n)
        sum[n / 4][n % 4] +=
            a[(i + n / 4) * ai + k * ak] * *reinterpret_cast<const Lanes*>(b + k * kPanel + n % 4 * kLanes);
    }
#pragma GCC unroll 16
    for (int n = 0; n < 4 * kRows; ++n)
      *reinterpret_cast<Lanes*>(c + (i + n / 4) * ci + n % 4 * kLanes) += sum[n / 4][n % 4];
  }
}

// Calls work(begin, end) on equal parts of [0, size), one per thread.
template <class Work>
void Share(int threads, int size, Work work) {
  std::vector<std::thread> pool;
  for (int i = 1; i < threads; ++i) pool.emplace_back(work, size / threads * i, size / threads * (i + 1));
  work(0, size / threads);
  for (std::thread& thread : pool) thread.join();
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto xs = bench.Input<float>("xs");
  const auto target = bench.Input<float>("target");
  const auto bias = bench.Input<float>("bias");
  const auto wx = bench.Input<float>("wx");
  const auto wh = bench.Input<float>("wh");
  const int rows = xs.size() / kIn;  // Row t * kBatch + b is sequence b at step t.
  auto* value = bench.Output<float>("value");
  auto grad_wx = Mat::Map(bench.Output<float>("grad_wx", {kIn, kGates}), kIn, kGates);
  auto grad_wh = Mat::Map(bench.Output<float>("grad_wh", {kHidden, kGates}), kHidden, kGates);
  auto grad_bias = Mat::Map(bench.Output<float>("grad_bias", {kGates}), 1, kGates);
  Mat joined(rows + kBatch, kJoined);
  Mat cell(rows + kBatch, kHidden);
  Mat gates(rows, kGates);
  Mat dh(kBatch, kHidden);
  Mat dc(kBatch, kHidden);
  Mat ahead(kGates / kPanel * kJoined, kPanel);
  Mat back(kHidden / kPanel * kGates, kPanel);
  Mat dw(kJoined, kGates);
  Eigen::ArrayXd loss(kBatch);
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  int threads = 1;
  while (2 * threads <= std::min(CPU_COUNT(&cores), kBatch / kRows)) threads *= 2;

  return bench.Run([&] {
    const auto wx_map = Mat::Map(wx.data(), kIn, kGates);
    const auto wh_map = Mat::Map(wh.data(), kHidden, kGates);
    for (int j = 0; j < kGates; j += kPanel)
      ahead.middleRows(j / kPanel * kJoined, kJoined) << wx_map.middleCols(j, kPanel), wh_map.middleCols(j, kPanel);
    for (int j = 0; j < kHidden; j += kPanel)
      back.middleRows(j / kPanel * kGates, kGates) = wh_map.middleRows(j, kPanel).transpose();
    joined.topLeftCorner(rows, kIn) = Mat::Map(xs.data(), rows, kIn);
    joined.topRightCorner(kBatch, kHidden).setZero();
    cell.topRows(kBatch).setZero();
    dh.setZero();
    dc.setZero();
    loss.setZero();
    const float scale = 1.f / (rows * kHidden);
    auto part = [](Mat& m, int row, int column = 0) { return Row::Map(&m(row, column)); };
    auto gate = [&](int row, int n) { return part(gates, row, n * kHidden); };
    auto miss = [&](int row) -> Row {
      return part(joined, row + kBatch, kIn) - Row::Map(&target[row % kBatch * kHidden]);
    };

    Share(threads, kBatch, [&](int begin, int end) {
      const int count = end - begin;
      for (int top = begin; top < rows; top += kBatch) {
        gates.middleRows(top, count).rowwise() = Mat::Map(bias.data(), 1, kGates).row(0);
        for (int j = 0; j < kGates; j += kPanel)
          Panel(count, kJoined, &joined(top, 0), kJoined, 1, &ahead(j / kPanel * kJoined, 0), &gates(top, j), kGates);
        for (int r = top; r < top + count; ++r) {
          auto i = gate(r, 0);
          auto f = gate(r, 1);
          auto g = gate(r, 2);
          auto o = gate(r, 3);
          auto c = part(cell, r + kBatch);
          i = i.logistic();
          f = f.logistic();
          g = g.tanh();
          o = o.logistic();
          c = f * part(cell, r) + i * g;
          part(joined, r + kBatch, kIn) = o * c.tanh();
          loss[r % kBatch] += miss(r).square().sum();
        }
      }
      for (int top = rows - kBatch + begin; top >= 0; top -= kBatch) {
        for (int r = top; r < top + count; ++r) {
          const Row i = gate(r, 0);
          const Row f = gate(r, 1);
          const Row g = gate(r, 2);
          const Row o = gate(r, 3);
          const Row squashed = part(cell, r + kBatch).tanh();
          const Row h_bar = part(dh, r % kBatch) + 2 * scale * miss(r);
          const Row c_bar = part(dc, r % kBatch) + h_bar * o * (1 - squashed.square());
          gate(r, 0) = c_bar * g * i * (1 - i);
          gate(r, 1) = c_bar * part(cell, r) * f * (1 - f);
          gate(r, 2) = c_bar * i * (1 - g * g);
          gate(r, 3) = h_bar * squashed * o * (1 - o);
          part(dc, r % kBatch) = c_bar * f;
          part(dh, r % kBatch).setZero();
        }
        for (int j = 0; j < kHidden; j += kPanel)
          Panel(count, kGates, &gates(top, 0), kGates, 1, &back(j / kPanel * kGates, 0), &dh(begin, j), kHidden);
      }
    });
    dw.setZero();
    grad_bias.setZero();
    Share(threads, kGates, [&](int begin, int end) {
      constexpr int kDepth = 4 * kBatch;
      Eigen::Array<float, kDepth, kPanel, Eigen::RowMajor> packed;
      for (int top = 0; top < rows; top += kDepth)
        for (int j = begin, depth = std::min(kDepth, rows - top); j < end; j += kPanel) {
          Eigen::Array<float, 1, kPanel> sum = decltype(sum)::Zero();
          for (int k = 0; k < depth; ++k) sum += packed.row(k) = gates.row(top + k).segment<kPanel>(j);
          grad_bias.middleCols(j, kPanel) += sum;
          Panel(kJoined, depth, &joined(top, 0), 1, kJoined, packed.data(), &dw(0, j), kGates);
        }
    });
    *value = scale * loss.sum();
    grad_wx = dw.topRows(kIn);
    grad_wh = dw.bottomRows(kHidden);
  });
}
