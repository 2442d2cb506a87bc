// Stores y, the correction and the LU factors of each Newton iteration on one flat tape, and a count per step.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

namespace {

constexpr int N = 6;
using Vec = Eigen::Matrix<double, N, 1>;
using Mat = Eigen::Matrix<double, N, N, Eigen::RowMajor>;

// LU with partial pivoting. The diagonal holds reciprocals.
struct Lu {
  Mat m;
  int swapped[N];

  void Factor() {
#pragma GCC unroll 6
    for (int k = 0; k < N; ++k) {
      int pivot = k;
      for (int i = k + 1; i < N; ++i)
        if (std::abs(m(i, k)) > std::abs(m(pivot, k))) pivot = i;
      swapped[k] = pivot;
      if (pivot != k) m.row(k).swap(m.row(pivot));
      m(k, k) = 1 / m(k, k);
      for (int i = k + 1; i < N; ++i) {
        m(i, k) *= m(k, k);
        for (int j = k + 1; j < N; ++j) m(i, j) -= m(i, k) * m(k, j);
      }
    }
  }

  Vec Solve(Vec x) const {
    for (int k = 0; k < N; ++k)
      if (swapped[k] != k) std::swap(x[k], x[swapped[k]]);
#pragma GCC unroll 6
    for (int i = 0; i < N; ++i)
      for (int j = 0; j < i; ++j) x[i] -= m(i, j) * x[j];
#pragma GCC unroll 6
    for (int i = N - 1; i >= 0; --i) {
      for (int j = N - 1; j > i; --j) x[i] -= m(i, j) * x[j];
      x[i] *= m(i, i);
    }
    return x;
  }

  Vec SolveTransposed(Vec x) const {
#pragma GCC unroll 6
    for (int i = 0; i < N; ++i) {
      for (int j = 0; j < i; ++j) x[i] -= m(j, i) * x[j];
      x[i] *= m(i, i);
    }
#pragma GCC unroll 6
    for (int i = N - 1; i >= 0; --i)
      for (int j = N - 1; j > i; --j) x[i] -= m(j, i) * x[j];
    for (int k = N - 1; k >= 0; --k)
      if (swapped[k] != k) std::swap(x[k], x[swapped[k]]);
    return x;
  }
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto y0 = bench.Input<double>("y");
  const auto a = bench.Input<double>("a");
  const auto cubic = bench.Input<double>("cubic");
  const auto drive = bench.Input<double>("drive");
  const double dt = bench.Input<double>("dt")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  const int steps = drive.size() / N;
  auto* value = bench.Output<double>("value");
  auto* grad_y = bench.Output<double>("grad_y", {N});
  auto* grad_a = bench.Output<double>("grad_a", {N, N});
  auto* grad_cubic = bench.Output<double>("grad_cubic", {N});
  struct Iteration {
    Vec y, correction;
    Lu lu;
  };
  std::vector<Iteration> tape;
  std::vector<int> first(steps + 1);
  std::vector<Vec> path(steps);

  return bench.Run([&] {
    const Mat linear = Mat::Identity() - dt * Mat::Map(a.data());
    const Vec c = dt * Vec::Map(cubic.data());
    Vec y = Vec::Map(y0.data());
    double total = 0;
    tape.clear();
    for (int t = 0; t < steps; ++t) {
      const Vec known = y + dt * Vec::Map(&drive[t * N]);
      for (;;) {
        const Vec curve = c.cwiseProduct(y.cwiseAbs2());
        const Vec r = linear * y + curve.cwiseProduct(y) - known;
        if (r.cwiseAbs().maxCoeff() <= tolerance) break;
        Lu lu{linear};
        lu.m.diagonal() += 3 * curve;
        lu.Factor();
        tape.push_back({y, lu.Solve(r), lu});
        y -= tape.back().correction;
      }
      first[t + 1] = tape.size();
      path[t] = y;
      total += y.squaredNorm();
    }
    Vec dy = Vec::Zero();
    Vec dc = Vec::Zero();
    Mat dlinear = Mat::Zero();
    for (int t = steps - 1; t >= 0; --t) {
      dy += 2 * path[t];
      Vec dknown = Vec::Zero();
      for (int i = first[t + 1] - 1; i >= first[t]; --i) {
        const auto& [at, correction, lu] = tape[i];
        const Vec dr = -lu.SolveTransposed(dy);
        const auto x = at.array();
        const auto d = correction.array();
        const auto g = dr.array();
        dknown -= dr;
        dlinear.noalias() += dr * (at - correction).transpose();
        dc.array() += g * x * x * (x - 3 * d);
        dy += linear.transpose() * dr + (g * c.array() * x * (3 * x - 6 * d)).matrix();
      }
      dy += dknown;
    }
    *value = total;
    Vec::Map(grad_y) = dy;
    Mat::Map(grad_a) = -dt * dlinear;
    Vec::Map(grad_cubic) = dt * dc;
  });
}
