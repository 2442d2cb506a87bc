// One series per lane, in the order given. Symmetric matrices are computed by halves, and S is inverted outright.
// A series that has ended runs on through its padding, where its terms have a weight of zero.
#include "benchmarks/harness/hand.h"

#include <algorithm>

#include "benchmarks/harness/batch.h"

namespace {

using L = Pack<double, 1>;
constexpr int N = 4;
constexpr int M = 2;

// Where each result starts among the sums.
constexpr int kValue = 0;
constexpr int kA = 1;
constexpr int kH = kA + N * N;
constexpr int kQ = kH + M * N;
constexpr int kR = kQ + N;
constexpr int kSums = kR + M;

struct Step {
  L before[N], mean[N], w[M];  // The mean before and after prediction; S^-1 times the innovation.
  L moved[N][N], cov[N][N];    // A P, and the lower half of A P A' + Q.
  L k[M][N], inverse[M][M];    // S^-1 H P, and S^-1.
};

// start + term(0) + ... + term(kTerms - 1)
template <int kTerms, class Term>
inline L Sum(L start, Term term) {
  UNROLL for (int k = 0; k < kTerms; ++k) start += term(k);
  return start;
}

template <int kTerms, class Term>
inline L Sum(Term term) {
  return Sum<kTerms - 1>(term(kTerms - 1), term);
}

template <int kRows, int kColumns, class Visit>
inline void Each(Visit visit) {
  UNROLL for (int i = 0; i < kRows; ++i) { UNROLL for (int j = 0; j < kColumns; ++j) visit(i, j); }
}

// Sets a symmetric matrix from the entries of its lower half.
template <int kSize, class Entry>
inline void SetSymmetric(L (&matrix)[kSize][kSize], Entry entry) {
  Each<kSize, kSize>([&](int i, int j) {
    if (j <= i) matrix[i][j] = matrix[j][i] = entry(i, j);
  });
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto a_in = bench.Input<double>("a");
  const auto h_in = bench.Input<double>("h");
  const auto q = bench.Input<double>("q");
  const auto r = bench.Input<double>("r");
  const auto scales = bench.Input<double>("scales");
  const auto ys = bench.Input<double>("ys");
  const auto lengths = bench.Input<int>("lengths");
  const int count = lengths.size();
  const int stride = ys.size() / count;
  auto* value = bench.Output<double>("value");
  auto* grad_a = bench.Output<double>("grad_a", {N, N});
  auto* grad_h = bench.Output<double>("grad_h", {M, N});
  auto* grad_q = bench.Output<double>("grad_q", {N});
  auto* grad_r = bench.Output<double>("grad_r", {M});
  auto* grad_scales = bench.Output<double>("grad_scales", {count});
  Team team;

  auto filter = [&](Block<L> block, L* sums) {
    L a[N][N];
    L h[M][N];
    L length = 0;
    Each<N, N>([&](int i, int j) { a[i][j] = a_in[i * N + j]; });
    Each<M, N>([&](int i, int j) { h[i][j] = h_in[i * N + j]; });
    for (int n = 0; n < block.count; ++n) length.part[0][n] = lengths[block.first + n];
    const L scale = block.Load(scales.data());
    L mean[N] = {};
    L cov[N][N];
    L parts[kSums] = {};
    SetSymmetric(cov, [](int i, int j) { return L(i == j); });
    Tape<Step> tape;
    for (int t = 0; Any(t < length); ++t) {
      Step& step = tape.Push();
      L moved[N][N];
      L cross[M][N];
      L s[M][M];
      L e[M];
      UNROLL for (int i = 0; i < N; ++i) {
        step.before[i] = mean[i];
        step.mean[i] = Sum<N>([&](int k) { return a[i][k] * mean[k]; });
      }
      Each<N, N>(
          [&](int i, int j) { step.moved[i][j] = moved[i][j] = Sum<N>([&](int k) { return a[i][k] * cov[k][j]; }); });
      SetSymmetric(cov, [&](int i, int j) {
        return step.cov[i][j] = Sum<N>(i == j ? q[i] : 0, [&](int k) { return moved[i][k] * a[j][k]; });
      });
      Each<M, N>([&](int i, int j) { cross[i][j] = Sum<N>([&](int k) { return h[i][k] * cov[k][j]; }); });
      SetSymmetric(s, [&](int i, int j) {
        return Sum<N>(i == j ? scale * r[i] : 0, [&](int k) { return cross[i][k] * h[j][k]; });
      });
      const L determinant = s[0][0] * s[1][1] - s[1][0] * s[1][0];
      const L reciprocal = 1 / determinant;
      SetSymmetric(step.inverse, [&](int i, int j) { return reciprocal * (i == j ? s[1 - i][1 - i] : -s[i][j]); });
      UNROLL for (int i = 0; i < M; ++i) e[i] =
          block.Load(&ys[t * M + i], stride) - Sum<N>([&](int k) { return h[i][k] * step.mean[k]; });
      UNROLL for (int i = 0; i < M; ++i) step.w[i] = Sum<M>([&](int k) { return step.inverse[i][k] * e[k]; });
      Each<M, N>([&](int i, int j) { step.k[i][j] = Sum<M>([&](int k) { return step.inverse[i][k] * cross[k][j]; }); });
      UNROLL for (int i = 0; i < N; ++i) mean[i] = Sum<M>(step.mean[i], [&](int k) { return cross[k][i] * step.w[k]; });
      SetSymmetric(cov,
                   [&](int i, int j) { return Sum<M>(cov[i][j], [&](int k) { return -cross[k][i] * step.k[k][j]; }); });
      parts[kValue] -= Where(t < length, 0.5 * Sum<M>(Log(determinant), [&](int k) { return e[k] * step.w[k]; }), 0);
    }

    L dmean[N] = {};
    L dcov[N][N] = {};
    L dnoise[M] = {};
    for (int t = tape.size() - 1; t >= 0; --t) {
      const Step& step = tape[t];
      const L weight = Where(t < length, L(1), 0);
      L v[M];
      L de[M];
      L kd[M][N];
      L ds[M][M];
      L dpredicted[N];
      L product[N][N];
      L half[M][N];  // Half the adjoint of H P, without the part through S.
      L both[M][N];  // The same, with the part through S added.
      UNROLL for (int i = 0; i < M; ++i) {
        v[i] = Sum<N>([&](int k) { return step.k[i][k] * dmean[k]; });
        de[i] = v[i] - weight * step.w[i];
      }
      Each<M, N>([&](int i, int j) { kd[i][j] = Sum<N>([&](int k) { return step.k[i][k] * dcov[k][j]; }); });
      SetSymmetric(ds, [&](int i, int j) {
        return Sum<N>(-0.5 * (weight * step.inverse[i][j] + step.w[i] * de[j] + v[i] * step.w[j]),
                      [&](int k) { return kd[i][k] * step.k[j][k]; });
      });
      UNROLL for (int i = 0; i < M; ++i) dnoise[i] += ds[i][i];
      Each<M, N>([&](int i, int j) {
        half[i][j] = 0.5 * step.w[i] * dmean[j] - kd[i][j];
        both[i][j] = Sum<M>(half[i][j], [&](int k) { return ds[i][k] * h[k][j]; });
      });
      Each<M, N>([&](int i, int j) {
        parts[kH + i * N + j] +=
            2 * Sum<N>([&](int k) { return both[i][k] * step.cov[std::max(k, j)][std::min(k, j)]; }) -
            de[i] * step.mean[j];
      });
      SetSymmetric(dcov, [&](int i, int j) {
        return Sum<M>(dcov[i][j], [&](int k) { return half[k][i] * h[k][j] + h[k][i] * both[k][j]; });
      });
      UNROLL for (int i = 0; i < N; ++i) {
        dpredicted[i] = Sum<M>(dmean[i], [&](int k) { return -de[k] * h[k][i]; });
        parts[kQ + i] += dcov[i][i];
      }
      Each<N, N>([&](int i, int j) {
        parts[kA + i * N + j] +=
            2 * Sum<N>([&](int k) { return dcov[i][k] * step.moved[k][j]; }) + dpredicted[i] * step.before[j];
        product[i][j] = Sum<N>([&](int k) { return dcov[i][k] * a[k][j]; });
      });
      UNROLL for (int i = 0; i < N; ++i) dmean[i] = Sum<N>([&](int k) { return dpredicted[k] * a[k][i]; });
      SetSymmetric(dcov, [&](int i, int j) { return Sum<N>([&](int k) { return a[k][i] * product[k][j]; }); });
    }
    UNROLL for (int i = 0; i < M; ++i) parts[kR + i] = scale * dnoise[i];
    block.Store(Sum<M>([&](int k) { return r[k] * dnoise[k]; }), grad_scales);
    UNROLL for (int k = 0; k < kSums; ++k) block.Add(parts[k], sums[k]);
  };

  return bench.Run([&] {
    const auto totals = team.Sum<L, kSums>(count, filter);
    *value = totals[kValue];
    std::copy_n(&totals[kA], N * N, grad_a);
    std::copy_n(&totals[kH], M * N, grad_h);
    std::copy_n(&totals[kQ], N, grad_q);
    std::copy_n(&totals[kR], M, grad_r);
  });
}
