// Stores the search directions alone: the way back gets each residual from two of them, and applies the operator anew.
// An iteration is three fused passes forward and two back.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 1024;

// A vector with zeros on either side.
class Line {
 public:
  double* at(int i) { return &values_[kLanes + i]; }
  const double* at(int i) const { return &values_[kLanes + i]; }
  Lanes operator[](int i) const { return Load(at(i)); }
  // The differences across the faces to the left of the points from i on.
  Lanes Rise(int i) const { return (*this)[i] - (*this)[i - 1]; }

 private:
  alignas(Lanes) double values_[N + 2 * kLanes] = {};
};

Line ToLine(const std::vector<double>& values) {
  Line line;
  std::ranges::copy(values, line.at(0));
  return line;
}

Lanes Apply(const Line& k, const Line& u, int i) { return u[i] + k[i] * u.Rise(i) - k[i + 1] * u.Rise(i + 1); }

// Adds up term(i) over the points, on two accumulators to hide the latency of the addition.
template <class Term>
double Total(Term term) {
  Lanes even = {};
  Lanes odd = {};
  for (int i = 0; i < N; i += 2 * kLanes) {
    even += term(i);
    odd += term(i + kLanes);
  }
  return Sum(even + odd);
}

struct Iteration {
  Line p;
  double rr, alpha;
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const Line k = ToLine(bench.Input<double>("k"));
  const Line b = ToLine(bench.Input<double>("b"));
  const Line target = ToLine(bench.Input<double>("target"));
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_k = bench.Output<double>("grad_k", {N + 1});
  auto* grad_b = bench.Output<double>("grad_b", {N});
  std::vector<Iteration> tape(1);

  return bench.Run([&]() __attribute__((flatten)) {
    Line u;
    Line q;
    Line r = tape[0].p = b;
    tape[0].rr = Total([&](int i) { return b[i] * b[i]; });
    size_t n = 0;
    for (const double goal = tolerance * tolerance * tape[0].rr; tape[n].rr > goal; ++n) {
      if (n + 1 == tape.size()) tape.emplace_back();
      const Line& p = tape[n].p;
      Iteration& next = tape[n + 1];
      const double pq = Total([&](int i) {
        Store(q.at(i), Apply(k, p, i));
        return p[i] * q[i];
      });
      const double alpha = tape[n].alpha = tape[n].rr / pq;
      next.rr = Total([&](int i) {
        AddTo(r.at(i), -alpha * q[i]);
        return r[i] * r[i];
      });
      const double beta = next.rr / tape[n].rr;
      for (int i = 0; i < N; i += kLanes) {
        AddTo(u.at(i), alpha * p[i]);
        Store(next.p.at(i), r[i] + beta * p[i]);
      }
    }
    Line du;
    *value = Total([&](int i) {
      const Lanes miss = u[i] - target[i];
      Store(du.at(i), 2 * miss);
      return miss * miss;
    });

    Line dr;
    Line dp;
    Line dk;
    double drr = 0;
    double dbeta = 0;
    while (n-- > 0) {
      const Line& p = tape[n].p;
      const Line& next = tape[n + 1].p;
      const Line& previous = tape[n > 0 ? n - 1 : 0].p;
      const double rr = tape[n].rr;
      const double alpha = tape[n].alpha;
      const double beta = tape[n + 1].rr / rr;
      const double through_norm = 2 * (drr + dbeta / rr);
      const double dalpha = Total([&](int i) {
        AddTo(dr.at(i), dp[i] + through_norm * (next[i] - beta * p[i]));
        Store(q.at(i), Apply(k, p, i));
        return du[i] * p[i] - dr[i] * q[i];
      });
      const double dpq = -dalpha * alpha * alpha / rr;
      drr = (dalpha * alpha - dbeta * beta) / rr;
      dbeta = Total([&](int i) {
        AddTo(dk.at(i), (dpq * p.Rise(i) - alpha * dr.Rise(i)) * p.Rise(i));
        Store(dp.at(i), beta * dp[i] + alpha * (du[i] - Apply(k, dr, i)) + 2 * dpq * q[i]);
        return dp[i] * previous[i];
      });
      *dk.at(N) += (dpq * *p.at(N - 1) - alpha * *dr.at(N - 1)) * *p.at(N - 1);
    }
    std::copy_n(dk.at(0), N + 1, grad_k);
    for (int i = 0; i < N; i += kLanes) Store(grad_b + i, dr[i] + dp[i] + 2 * drr * b[i]);
  });
}
