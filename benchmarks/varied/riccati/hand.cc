// Rows are padded to whole vectors, so a product is a run of broadcast multiply-adds.
// Each gain minimises the next cost matrix, so inside the loop its adjoint is zero and is left out.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>
#include <Eigen/LU>

#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 14, M = 3;

template <int R, int C>
struct Mat {
  static constexpr int kBlocks = (C + kLanes - 1) / kLanes;
  alignas(Lanes) double at[R][kBlocks * kLanes];

  double& operator()(int i, int j) { return at[i][j]; }
  double operator()(int i, int j) const { return at[i][j]; }
  Lanes Block(int i, int j) const { return Load(&at[i][j * kLanes]); }
};
using Square = Mat<N, N>;
using Wide = Mat<M, N>;

template <int R, int C, class Entry>
Mat<R, C> Build(Entry entry) {
  Mat<R, C> result = {};
  for (int i = 0; i < R; ++i)
    for (int j = 0; j < C; ++j) result(i, j) = entry(i, j);
  return result;
}

template <int R, int C>
auto Transposed(const Mat<R, C>& a) {
  return [&a](int i, int j) { return a(j, i); };
}

struct Zero {
  static Lanes Block(int, int) { return Lanes{}; }
};

// out = start + a b, or less that product, where a is anything that gives entries. Up to 7 rows stay in registers.
template <bool Subtract = false, int R, int K, int C, class Left, class Start = Zero>
void Multiply(Mat<R, C>& out, const Left& a, const Mat<K, C>& b, const Start& start = {}) {
  constexpr int kRows = std::min(R, 7);
  constexpr int kBlocks = Mat<R, C>::kBlocks;
  static_assert(R % kRows == 0);
#pragma GCC unroll 1
  for (int top = 0; top < R; top += kRows) {
    Lanes sum[kRows * kBlocks];
#pragma GCC unroll 28
    for (int e = 0; e < kRows * kBlocks; ++e) sum[e] = start.Block(top + e / kBlocks, e % kBlocks);
#pragma GCC unroll 1
    for (int k = 0; k < K; ++k) {
#pragma GCC unroll 28
      for (int e = 0; e < kRows * kBlocks; ++e) {
        const Lanes term = a(top + e / kBlocks, k) * b.Block(k, e % kBlocks);
        sum[e] += Subtract ? -term : term;
      }
    }
#pragma GCC unroll 28
    for (int e = 0; e < kRows * kBlocks; ++e) Store(&out(top + e / kBlocks, e % kBlocks * kLanes), sum[e]);
  }
}

double RowDot(const Wide& a, const Wide& b, int i) {
  Lanes sum = {};
  for (int j = 0; j < Wide::kBlocks; ++j) sum += a.Block(i, j) * b.Block(i, j);
  return Sum(sum);
}

double Distance(const Square& a, const Square& b) {
  Lanes most[Square::kBlocks] = {};
  for (int i = 0; i < N; ++i) {
    for (int j = 0; j < Square::kBlocks; ++j) {
      const Lanes d = a.Block(i, j) - b.Block(i, j);
      const Lanes size = d > -d ? d : -d;
      most[j] = size > most[j] ? size : most[j];
    }
  }
  for (const Lanes& block : most) most[0] = block > most[0] ? block : most[0];
  double distance = 0;
  for (int lane = 0; lane < kLanes; ++lane) distance = std::max(distance, most[0][lane]);
  return distance;
}

struct Iteration {
  Wide gain;
  Square closed, weighted;  // A - B K, and P times that.
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto a_in = bench.Input<double>("a");
  const auto b_in = bench.Input<double>("b");
  const auto q_in = bench.Input<double>("q");
  const auto r = bench.Input<double>("r");
  const auto target = bench.Input<double>("target");
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_a = bench.Output<double>("grad_a", {N, N});
  auto* grad_b = bench.Output<double>("grad_b", {N, M});
  auto* grad_q = bench.Output<double>("grad_q", {N});
  auto* grad_r = bench.Output<double>("grad_r", {M});
  std::vector<Iteration> tape;

  return bench.Run([&]() __attribute__((flatten)) {
    const auto a = Build<N, N>([&](int i, int j) { return a_in[i * N + j]; });
    const auto b = Build<N, M>([&](int i, int j) { return b_in[i * M + j]; });
    const auto q = Build<N, N>([&](int i, int j) { return i == j ? q_in[i] : 0; });
    const auto r_matrix = Build<M, M>([&](int i, int j) { return i == j ? r[i] : 0; });
    Square costs[2] = {q, q};
    Square square;
    Wide bp;
    Wide wide;
    Eigen::Matrix3d inverse;
    size_t n = 0;
    for (double change = 1;; ++n) {
      if (n == tape.size()) tape.emplace_back();
      auto& [gain, closed, weighted] = tape[n];
      const Square& p = costs[n % 2];
      Square& next = costs[1 - n % 2];
      Mat<M, M> s;
      Multiply(bp, Transposed(b), p);
      Multiply(s, bp, b, r_matrix);
      Multiply(wide, bp, a);
      inverse = Eigen::Matrix3d(Eigen::Matrix3d::NullaryExpr([&](int i, int j) { return s(i, j); })).inverse();
      Multiply(gain, inverse, wide);
      Multiply<true>(closed, b, gain, a);
      Multiply(weighted, p, closed);
      if (change <= tolerance) break;
      Multiply(wide, r_matrix, gain);
      Multiply(next, Transposed(gain), wide, q);
      Multiply(next, Transposed(closed), weighted, next);
      change = Distance(next, p);
    }
    const Iteration& last = tape[n];
    const auto dgain = Build<M, N>([&](int i, int j) { return 2 * (last.gain(i, j) - target[i * N + j]); });
    *value = 0;
    for (int i = 0; i < M; ++i) *value += RowDot(dgain, dgain, i) / 4;

    Wide solved;
    Square da;
    Wide dbt;  // The transpose of b's adjoint.
    Square pulled;
    Multiply(solved, inverse, dgain);
    Multiply(da, Transposed(bp), solved);
    Multiply(dbt, solved, Build<N, N>(Transposed(last.weighted)));
    Multiply<true>(dbt, last.gain, Build<N, N>(Transposed(da)), dbt);
    for (int i = 0; i < M; ++i) grad_r[i] = -RowDot(solved, last.gain, i);
    Multiply(square, b, solved);
    Multiply(pulled, square, Build<N, N>(Transposed(last.closed)));
    // Twice the adjoint of P, kept symmetric.
    auto dp = Build<N, N>([&](int i, int j) { return pulled(i, j) + pulled(j, i); });
    Mat<N, M> db = Build<N, M>(Transposed(dbt));
    for (int i = 0; i < N; ++i) grad_q[i] = dp(i, i) / 2;
    const auto at = Build<N, N>(Transposed(a));
    const auto bt = Build<M, N>(Transposed(b));
    Square closed_t;
    while (n-- > 0) {
      const auto& [gain, closed, weighted] = tape[n];
      Multiply(da, weighted, dp, da);
      Multiply(wide, gain, dp);
      Multiply<true>(db, weighted, Build<N, M>(Transposed(wide)), db);
      for (int i = 0; i < M; ++i) grad_r[i] += RowDot(wide, gain, i) / 2;
      Multiply(square, closed, dp);
      Multiply<true>(closed_t, Transposed(gain), bt, at);  // Quicker than transposing.
      Multiply(dp, square, closed_t);
      for (int i = 0; i < N; ++i) grad_q[i] += dp(i, i) / 2;
    }
    for (int i = 0; i < N; ++i) {
      std::copy_n(da.at[i], N, grad_a + i * N);
      std::copy_n(db.at[i], M, grad_b + i * M);
    }
  });
}
