// Stores the states and the gates. Every product is made of tiles of 8 rows that stay in registers, and the weight
// gradients are added up step by step, while their factors are in the cache.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

constexpr int kBatch = 8, kIn = 16, kHidden = 48, kLanes = EIGEN_MAX_STATIC_ALIGN_BYTES / 4;
using Lanes = float __attribute__((vector_size(4 * kLanes), may_alias));
template <int Rows, int Columns>
using Mat = Eigen::Array<float, Rows, Columns, Eigen::RowMajor>;
using State = Mat<kBatch, kHidden>;
using Frame = Mat<kBatch, kIn>;

// c += a b, or with Transposed c += a' b.
template <bool Transposed = false, int Rows, int Depth, int Columns>
__attribute__((noinline)) void MulAdd(const float* a, const Mat<Depth, Columns>& b, Mat<Rows, Columns>& c) {
  constexpr int kAcross = Columns / kLanes;
  constexpr int kHigh = kLanes == 16 ? 8 : 4;  // Narrower vectors come with half as many registers.
  constexpr int kTile = kAcross % 3 == 0 ? 3 : std::min(2, kAcross);
  const auto* from = reinterpret_cast<const Lanes*>(b.data());
  auto* to = reinterpret_cast<Lanes*>(c.data());
  for (int i = 0; i < Rows; i += kHigh)
    for (int j = 0; j < kAcross; j += kTile) {
      Lanes sum[kHigh * kTile];
#pragma GCC unroll 24
      for (int n = 0; n < kHigh * kTile; ++n) sum[n] = to[(i + n / kTile) * kAcross + j + n % kTile];
#pragma GCC unroll 1
      for (int k = 0; k < Depth; ++k) {
#pragma GCC unroll 24
        for (int n = 0; n < kHigh * kTile; ++n) {
          const int row = i + n / kTile;
          sum[n] += a[Transposed ? k * Rows + row : row * Depth + k] * from[k * kAcross + j + n % kTile];
        }
      }
#pragma GCC unroll 24
      for (int n = 0; n < kHigh * kTile; ++n) to[(i + n / kTile) * kAcross + j + n % kTile] = sum[n];
    }
}

// The weights of one gate, and their adjoints.
struct Gate {
  Mat<kIn, kHidden> wx, dwx;
  Mat<kHidden, kHidden> wh, back, dwh;
  State bias, dbias;  // A row per sequence.
};

struct Step {
  State h, z, r, n, hn;  // h is the state before the step, and hn its part in n before the reset.
  Frame miss;
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto xs = bench.Input<float>("xs");
  const auto wx_in = bench.Input<float>("wx");
  const auto wh_in = bench.Input<float>("wh");
  const auto wy_in = bench.Input<float>("wy");
  const auto bias_in = bench.Input<float>("bias");
  const int steps = xs.size() / (kBatch * kIn) - 1;
  auto* value = bench.Output<float>("value");
  auto grad_wx = Mat<kIn, 3 * kHidden>::Map(bench.Output<float>("grad_wx", {kIn, 3 * kHidden}));
  auto grad_wh = Mat<kHidden, 3 * kHidden>::Map(bench.Output<float>("grad_wh", {kHidden, 3 * kHidden}));
  auto grad_wy = Mat<kHidden, kIn>::Map(bench.Output<float>("grad_wy", {kHidden, kIn}));
  auto grad_bias = Mat<1, 3 * kHidden>::Map(bench.Output<float>("grad_bias", {3 * kHidden}));
  std::vector<Step> tape(steps + 1);

  return bench.Run([&]() __attribute__((flatten)) {
    Gate gates[3];
    for (int k = 0; k < 3; ++k) {
      Gate& gate = gates[k];
      gate.wx = Mat<kIn, 3 * kHidden>::Map(wx_in.data()).middleCols<kHidden>(k * kHidden);
      gate.wh = Mat<kHidden, 3 * kHidden>::Map(wh_in.data()).middleCols<kHidden>(k * kHidden);
      gate.back = gate.wh.transpose();
      gate.bias.rowwise() = Mat<1, kHidden>::Map(&bias_in[k * kHidden]);
      gate.dwx.setZero();
      gate.dwh.setZero();
      gate.dbias.setZero();
    }
    auto& [update, reset, candidate] = gates;
    const Mat<kHidden, kIn> wy = Mat<kHidden, kIn>::Map(wy_in.data());
    auto x = [&](int t) { return &xs[t * kBatch * kIn]; };
    auto drive = [&](int t, const Gate& gate, State& sum) {
      sum = gate.bias;
      MulAdd(x(t), gate.wx, sum);
    };
    Frame squares = Frame::Zero();
    tape[0].h.setZero();
    for (int t = 0; t < steps; ++t) {
      auto& [h, z, r, n, hn, miss] = tape[t];
      drive(t, update, z);
      drive(t, reset, r);
      drive(t, candidate, n);
      hn.setZero();
      MulAdd(h.data(), update.wh, z);
      MulAdd(h.data(), reset.wh, r);
      MulAdd(h.data(), candidate.wh, hn);
      // Eigen's tanh is quicker than its logistic function.
      z = 0.5f + 0.5f * (0.5f * z).tanh();
      r = 0.5f + 0.5f * (0.5f * r).tanh();
      n = (n + r * hn).tanh();
      tape[t + 1].h = n + z * (h - n);
      miss = -Frame::Map(x(t + 1));
      MulAdd(tape[t + 1].h.data(), wy, miss);
      squares += miss.square();
    }
    const float scale = 1.f / (steps * kBatch * kIn);
    *value = scale * squares.sum();

    const Mat<kIn, kHidden> wy_back = 2 * scale * wy.transpose();
    Mat<kIn, kHidden> dwy = Mat<kIn, kHidden>::Zero();
    State dh = State::Zero();
    for (int t = steps - 1; t >= 0; --t) {
      const auto& [h, z, r, n, hn, miss] = tape[t];
      MulAdd(miss.data(), wy_back, dh);
      MulAdd<true>(miss.data(), tape[t + 1].h, dwy);
      const State dn = dh * (1 - z) * (1 - n.square());
      const State dz = dh * (h - n) * z * (1 - z);
      const State dhn = dn * r;
      const State dr = dhn * hn * (1 - r);
      dh *= z;
      auto pull = [&](Gate& gate, const State& through_x, const State& through_h) {
        gate.dbias += through_x;
        MulAdd<true>(x(t), through_x, gate.dwx);
        MulAdd<true>(tape[t].h.data(), through_h, gate.dwh);
        MulAdd(through_h.data(), gate.back, dh);
      };
      pull(update, dz, dz);
      pull(reset, dr, dr);
      pull(candidate, dn, dhn);
    }
    grad_wy = 2 * scale * dwy.transpose();
    for (int k = 0; k < 3; ++k) {
      grad_wx.middleCols<kHidden>(k * kHidden) = gates[k].dwx;
      grad_wh.middleCols<kHidden>(k * kHidden) = gates[k].dwh;
      grad_bias.middleCols<kHidden>(k * kHidden) = gates[k].dbias.colwise().sum();
    }
  });
}
