// Matrices are rows padded to one vector each, so a product is a run of broadcast multiply-adds.
#include "benchmarks/harness/hand.h"

namespace {

constexpr int N = 6, M = 3;
using Row = double __attribute__((vector_size(64)));

template <int R>
struct Mat {
  Row row[R];
  Row& operator[](int i) { return row[i]; }
  const Row& operator[](int i) const { return row[i]; }
};

// c + a b, or with Transposed c + a' b.
template <bool Transposed = false, int R, int A, int K>
inline Mat<R> MulAdd(const Mat<A>& a, const Mat<K>& b, Mat<R> c) {
#pragma GCC unroll 6
  for (int i = 0; i < R; ++i)
#pragma GCC unroll 6
    for (int k = 0; k < K; ++k) c[i] += (Transposed ? a[k][i] : a[i][k]) * b[k];
  return c;
}

// x' a
template <int K>
inline Row Apply(Row x, const Mat<K>& a) {
  Row sum = {};
#pragma GCC unroll 6
  for (int k = 0; k < K; ++k) sum += x[k] * a[k];
  return sum;
}

template <int R>
inline Mat<R> Scaled(double scale, Mat<R> a) {
  for (int i = 0; i < R; ++i) a[i] *= scale;
  return a;
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto a_in = bench.Input<double>("a");
  const auto h_in = bench.Input<double>("h");
  const auto ys = bench.Input<double>("ys");
  const auto q_in = bench.Input<double>("q");
  const auto r_in = bench.Input<double>("r");
  const int steps = ys.size() / M;
  auto* value = bench.Output<double>("value");
  auto* grad_a = bench.Output<double>("grad_a", {N, N});
  auto* grad_h = bench.Output<double>("grad_h", {M, N});
  auto* grad_q = bench.Output<double>("grad_q", {N});
  auto* grad_r = bench.Output<double>("grad_r", {M});
  struct Step {
    Row before, mean, w;    // The mean before and after prediction; S^-1 times the innovation.
    Mat<N> moved, cov;      // A P, and A P A' + Q.
    Mat<M> cross, k, sinv;  // H P, S^-1 H P, S^-1.
  };
  std::vector<Step> tape(steps);

  return bench.Run([&] {
    Mat<N> a{};
    Mat<N> at{};
    Mat<N> ht{};
    Mat<N> q{};
    Mat<N> cov{};
    Mat<M> h{};
    Mat<M> r{};
    for (int j = 0; j < N; ++j) {
      q[j][j] = q_in[j];
      cov[j][j] = 1;
      for (int i = 0; i < N; ++i) at[j][i] = a[i][j] = a_in[i * N + j];
      for (int i = 0; i < M; ++i) {
        ht[j][i] = h[i][j] = h_in[i * N + j];
        r[i][i] = r_in[i];
      }
    }
    Row mean = {};
    double total = 0;
    for (int t = 0; t < steps; ++t) {
      Step& s = tape[t];
      s.before = mean;
      s.mean = Apply(mean, at);
      s.moved = MulAdd(a, cov, Mat<N>{});
      s.cov = MulAdd(s.moved, at, q);
      s.cross = MulAdd(h, s.cov, Mat<M>{});
      const Mat<M> c = MulAdd(s.cross, ht, r);
      // The inverse u of the Cholesky factor of S.
      const double u0 = 1 / std::sqrt(c[0][0]);
      const double l10 = c[1][0] * u0;
      const double l20 = c[2][0] * u0;
      const double u1 = 1 / std::sqrt(c[1][1] - l10 * l10);
      const double l21 = (c[2][1] - l20 * l10) * u1;
      const double u2 = 1 / std::sqrt(c[2][2] - l20 * l20 - l21 * l21);
      const double u10 = -l10 * u0 * u1;
      const Mat<M> u = {Row{u0}, Row{u10, u1}, Row{-(l20 * u0 + l21 * u10) * u2, -l21 * u1 * u2, u2}};
      const Mat<M> gain = MulAdd(u, s.cross, Mat<M>{});
      const Row e = Row{ys[t * M], ys[t * M + 1], ys[t * M + 2]} - Apply(s.mean, ht);
      s.sinv = MulAdd<true>(u, u, Mat<M>{});
      s.k = MulAdd<true>(u, gain, Mat<M>{});
      s.w = Apply(e, s.sinv);
      total += std::log(u0 * u1 * u2) - 0.5 * (e[0] * s.w[0] + e[1] * s.w[1] + e[2] * s.w[2]);
      mean = s.mean + Apply(s.w, s.cross);
      cov = MulAdd<true>(gain, Scaled(-1, gain), s.cov);
    }
    Row dmean = {};
    Mat<N> dcov{};
    Mat<N> da{};
    Mat<N> dq{};
    Mat<M> dh{};
    Mat<M> dr{};
    for (int t = steps - 1; t >= 0; --t) {
      const Step& s = tape[t];
      Mat<N> kt{};
      for (int i = 0; i < M; ++i)
        for (int j = 0; j < N; ++j) kt[j][i] = s.k[i][j];
      const Row v = Apply(dmean, kt);
      const Row de = v - s.w;
      const Mat<M> kd = MulAdd(s.k, dcov, Mat<M>{});
      Mat<M> ds = MulAdd(kd, kt, Scaled(-0.5, s.sinv));
      Mat<M> half;  // half: half the adjoint of H P, bar the part through S.
      for (int i = 0; i < M; ++i) {
        ds[i] -= 0.5 * (s.w[i] * de + v[i] * s.w);
        dr[i] += ds[i];
        half[i] = 0.5 * s.w[i] * dmean - kd[i];
        dh[i] -= de[i] * s.mean;
      }
      const Mat<M> both = MulAdd(ds, h, half);
      dh = MulAdd(Scaled(2, both), s.cov, dh);
      dcov = MulAdd<true>(half, h, MulAdd<true>(h, both, dcov));
      dmean -= Apply(de, h);
      da = MulAdd(Scaled(2, dcov), s.moved, da);
      for (int i = 0; i < N; ++i) {
        da[i] += dmean[i] * s.before;
        dq[i] += dcov[i];
      }
      dmean = Apply(dmean, a);
      dcov = MulAdd(at, MulAdd(dcov, a, Mat<N>{}), Mat<N>{});
    }
    *value = total;
    for (int j = 0; j < N; ++j) {
      grad_q[j] = dq[j][j];
      for (int i = 0; i < N; ++i) grad_a[i * N + j] = da[i][j];
      for (int i = 0; i < M; ++i) {
        grad_h[i * N + j] = dh[i][j];
        grad_r[i] = dr[i][i];
      }
    }
  });
}
