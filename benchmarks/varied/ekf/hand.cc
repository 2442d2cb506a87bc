// A row of 12 is padded to two vectors of eight, so a product is a run of broadcast multiply-adds. The covariance
// and its adjoint are symmetric, which spares half the products on the way back. The Jacobians are made anew there.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>
#include <array>

namespace {

constexpr int N = 12, M = 4;
using Eight = double __attribute__((vector_size(64)));
using Four = double __attribute__((vector_size(32)));

struct Row {
  Eight head, tail;

  double* data() { return reinterpret_cast<double*>(this); }
  double operator[](int i) const { return reinterpret_cast<const double*>(this)[i]; }
  Row operator+(const Row& b) const { return {head + b.head, tail + b.tail}; }
  Row operator-(const Row& b) const { return {head - b.head, tail - b.tail}; }
  Row operator*(const Row& b) const { return {head * b.head, tail * b.tail}; }
  void operator+=(const Row& b) {
    head += b.head;
    tail += b.tail;
  }
};

Row operator*(double a, const Row& b) { return {a * b.head, a * b.tail}; }

using Square = std::array<Row, N>;
using Wide = std::array<Row, M>;
using Tall = std::array<Four, N>;
using Small = std::array<Four, M>;

// c = a b, or with Transposed a' b. With Add, the product is added to c.
template <bool Transposed = false, bool Add = false, class A, class Line, size_t Depth, size_t Rows>
void Times(const A& a, const std::array<Line, Depth>& b, std::array<Line, Rows>& c) {
  Line sum[Rows];
#pragma GCC unroll 12
  for (size_t i = 0; i < Rows; ++i) sum[i] = Add ? c[i] : Line{};
#pragma GCC unroll 1
  for (size_t k = 0; k < Depth; ++k) {
#pragma GCC unroll 12
    for (size_t i = 0; i < Rows; ++i) sum[i] += (Transposed ? a[k][i] : a[i][k]) * b[k];
  }
#pragma GCC unroll 12
  for (size_t i = 0; i < Rows; ++i) c[i] = sum[i];
}

// x' a
template <class X, class Line, size_t Depth>
Line Apply(const X& x, const std::array<Line, Depth>& a) {
  Line sum[2] = {};
#pragma GCC unroll 12
  for (size_t k = 0; k < Depth; ++k) sum[k % 2] += x[k] * a[k];
  return sum[0] + sum[1];
}

// Eigen has a vector exp for doubles, but no vector tanh.
Row Tanh(Row x) {
  auto values = Eigen::Array<double, 2 * 8, 1>::Map(x.data());
  values = 1 - 2 / ((2 * values).exp() + 1);
  return x;
}

Row Slope(const Row& rate) { return {1 - rate.head * rate.head, 1 - rate.tail * rate.tail}; }

// Inverts a positive definite matrix in place by Gauss-Jordan, and returns its determinant.
double Invert(Small& a) {
  double determinant = 1;
#pragma GCC unroll 4
  for (int k = 0; k < M; ++k) {
    const auto at_pivot = Four{0, 1, 2, 3} == k;
    const double pivot = a[k][k];
    determinant *= pivot;
    a[k] = (at_pivot ? 1 : a[k]) / pivot;
#pragma GCC unroll 4
    for (int i = 0; i < M; ++i)
      if (i != k) a[i] = (at_pivot ? 0 : a[i]) - a[i][k] * a[k];
  }
  return determinant;
}

struct Step {
  Row before, rate;   // tanh of the mean, before and after prediction.
  Square moved, cov;  // F P, and F P F' + Q.
  Tall loss;          // Minus the gain.
  Small precision;
  Four weighted;  // The precision times the innovation.
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto w = bench.Input<double>("w");
  const auto c_in = bench.Input<double>("c");
  const auto q = bench.Input<double>("q");
  const auto r = bench.Input<double>("r");
  const auto ys = bench.Input<double>("ys");
  const double dt = bench.Input<double>("dt")[0];
  const int steps = ys.size() / M;
  auto* value = bench.Output<double>("value");
  auto* grad_w = bench.Output<double>("grad_w", {N, N});
  auto* grad_c = bench.Output<double>("grad_c", {M, N});
  auto* grad_q = bench.Output<double>("grad_q", {N});
  auto* grad_r = bench.Output<double>("grad_r", {M});
  std::vector<Step> tape(steps);

  return bench.Run([&]() __attribute__((flatten)) {
    Square push{};  // dt w
    Square push_t{};
    Square keep{};
    Square noise{};
    Square cov{};
    Wide c{};
    Tall c_t{};
    Small blur{};
    for (int j = 0; j < N; ++j) {
      keep[j].data()[j] = 1 - dt;
      noise[j].data()[j] = q[j];
      cov[j].data()[j] = 1;
      for (int i = 0; i < N; ++i) push[i].data()[j] = push_t[j].data()[i] = dt * w[i * N + j];
      for (int i = 0; i < M; ++i) c[i].data()[j] = c_t[j][i] = c_in[i * N + j];
    }
    for (int i = 0; i < M; ++i) blur[i][i] = r[i];
    Row mean{};
    double total = 0;
    for (int t = 0; t < steps; ++t) {
      Step& s = tape[t];
      s.before = Tanh(mean);
      mean = (1 - dt) * mean + Apply(s.before, push_t);
      s.rate = Tanh(mean);
      Row slope = Slope(s.before);
      Square f_t;
      for (int i = 0; i < N; ++i) f_t[i] = keep[i] + slope[i] * push_t[i];
      Times<true>(f_t, cov, s.moved);
      Times(s.moved, f_t, s.cov);
      slope = Slope(s.rate);
      Tall h_t;
      for (int i = 0; i < N; ++i) {
        s.cov[i] += noise[i];
        h_t[i] = slope[i] * c_t[i];
      }
      // P H' is not taken from H P, as that would let rounding errors grow out of symmetry.
      Wide cross;
      Tall cross_t;
      Times<true>(h_t, s.cov, cross);
      Times(s.cov, h_t, cross_t);
      Small precision = blur;
      Times<true, true>(h_t, cross_t, precision);
      const double determinant = Invert(precision);
      s.precision = precision;
      const Four miss = Four{ys[t * M], ys[t * M + 1], ys[t * M + 2], ys[t * M + 3]} - Apply(s.rate, c_t);
      s.weighted = Apply(miss, precision);
      const Four squares = miss * s.weighted;
      total -= 0.5 * (squares[0] + squares[1] + squares[2] + squares[3] + std::log(determinant));
      mean += Apply(s.weighted, cross);
      Times(cross_t, Small{-precision[0], -precision[1], -precision[2], -precision[3]}, s.loss);
      Times(s.loss, cross, cov);
      for (int i = 0; i < N; ++i) cov[i] += s.cov[i];
    }
    *value = total;

    Row dmean{};
    Square dcov{};
    Square dpush{};
    Square dnoise{};
    Wide dc{};
    Small dblur{};
    for (int t = steps - 1; t >= 0; --t) {
      const Step& s = tape[t];
      const Four v = -Apply(dmean, s.loss);
      const Four dmiss = v - s.weighted;
      Wide left;  // With `right`, the adjoints of H P and P H', bar the part through S.
      Tall right;
      Small dspread;
      Times<true>(s.loss, dcov, left);
      Times(dcov, s.loss, right);
      Times(left, s.loss, dspread);
      Row slope = Slope(s.rate);
      Wide h;
      for (int i = 0; i < M; ++i) {
        h[i] = c[i] * slope;
        dspread[i] -= 0.5 * (s.precision[i] + s.weighted[i] * dmiss + v[i] * s.weighted);
        dblur[i] += dspread[i];
        left[i] += 0.5 * s.weighted[i] * dmean;
      }
      for (int i = 0; i < N; ++i) right[i] += dmean[i] * (0.5 * s.weighted);
      Wide half_dh;
      Times<false, true>(dspread, h, left);
      Times(left, s.cov, half_dh);
      Times<true, true>(h, left, dcov);
      Times<false, true>(right, h, dcov);
      Row dslope{};
      for (int i = 0; i < M; ++i) {
        dc[i] += half_dh[i] * (2 * slope) - dmiss[i] * s.rate;
        dslope += half_dh[i] * c[i];
      }
      dmean = dmean - slope * (Apply(dmiss, c) + 4 * s.rate * dslope);

      slope = Slope(s.before);
      Square f;
      Square half_df;
      Times(dcov, s.moved, half_df);
      dslope = Row{};
      for (int i = 0; i < N; ++i) {
        f[i] = keep[i] + push[i] * slope;
        dnoise[i] += dcov[i];
        dpush[i] += half_df[i] * (2 * slope) + dmean[i] * s.before;
        dslope += half_df[i] * push[i];
      }
      dmean = (1 - dt) * dmean + slope * (Apply(dmean, push) - 4 * s.before * dslope);
      Square dmoved;
      Times(dcov, f, dmoved);
      Times<true>(f, dmoved, dcov);
    }
    for (int j = 0; j < N; ++j) {
      grad_q[j] = dnoise[j][j];
      for (int i = 0; i < N; ++i) grad_w[i * N + j] = dt * dpush[i][j];
      for (int i = 0; i < M; ++i) grad_c[i * N + j] = dc[i][j];
    }
    for (int i = 0; i < M; ++i) grad_r[i] = dblur[i][i];
  });
}
