// Each pair is visited once, a vector of pairs at a time. Stores the birds' state per step, and the exponentials,
// which cost more to make again than to load.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>
#include <array>

#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 60, kPadded = (N + kLanes - 1) / kLanes * kLanes;
using Field = Eigen::Array<double, 2, kPadded, Eigen::RowMajor>;  // One row per coordinate.
using Rows = Eigen::Array<double, N, 2, Eigen::RowMajor>;

// The block of birds at j meets the birds before this one.
constexpr int End(int j) { return std::min(j + kLanes, N) - 1; }

constexpr int kVisits = [] {
  int visits = 0;
  for (int j = 0; j < N; j += kLanes) visits += End(j);
  return visits;
}();

struct Planar {
  Lanes x, y;
};

Lanes Dot(const Planar& a, const Planar& b) { return a.x * b.x + a.y * b.y; }

// From bird i to the block at j.
Planar Offset(const Field& field, int i, int j) {
  return {Load(&field(0, j)) - field(0, i), Load(&field(1, j)) - field(1, i)};
}

// Adds up terms that a pair's first bird gains and its second loses.
class Exchange {
 public:
  void Add(int i, Lanes x, Lanes y) {
    first_[i].x += x;
    first_[i].y += y;
    second_.x -= x;
    second_.y -= y;
  }

  void EndBlock(int j, Field& total) {
    AddTo(&total(0, j), second_.x);
    AddTo(&total(1, j), second_.y);
    second_ = Planar();
  }

  void Finish(Field& total) const {
    for (int i = 0; i < N; ++i) {
      total(0, i) += Sum(first_[i].x);
      total(1, i) += Sum(first_[i].y);
    }
  }

 private:
  Planar first_[N] = {};
  Planar second_ = {};
};

// 2^x for x up to 0: the whole part goes to the exponent's bits, and a Taylor series gives the rest.
Lanes Exp2(Lanes x) {
  using Bits = unsigned long __attribute__((vector_size(sizeof(Lanes))));
  constexpr int kDegree = 12;
  constexpr auto kSeries = [] {
    std::array<double, kDegree + 1> series = {1};
    for (int k = 1; k <= kDegree; ++k) series[k] = series[k - 1] * M_LN2 / k;
    return series;
  }();
  x = x < -1000 ? -1000 : x;
  const Lanes whole = x + 0x1.8p52;
  const Lanes part = x - (whole - 0x1.8p52);
  Lanes sum = kSeries[kDegree] - Lanes{};
#pragma GCC unroll 12
  for (int k = kDegree - 1; k >= 0; --k) sum = sum * part + kSeries[k];
  return Lanes(Bits(sum) + (Bits(whole) << 52));
}

Field ToField(const std::vector<double>& rows) {
  Field field = Field::Zero();
  field.leftCols<N>() = Rows::Map(rows.data()).transpose();
  return field;
}

struct Step {
  Field x, v;
  Lanes bump[kVisits];
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const Field x0 = ToField(bench.Input<double>("x"));
  const Field v0 = ToField(bench.Input<double>("v"));
  const Field target = ToField(bench.Input<double>("target"));
  const double dt = bench.Input<double>("dt")[0];
  const double reach = bench.Input<double>("reach")[0];
  // The strengths, as changes of velocity per step and pair.
  const double align = dt / N * bench.Input<double>("align")[0];
  const double attract = dt / N * bench.Input<double>("attract")[0];
  const double repel = dt / N * bench.Input<double>("repel")[0];
  const int steps = bench.Input<int>("steps")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_align = bench.Output<double>("grad_align");
  auto* grad_attract = bench.Output<double>("grad_attract");
  auto* grad_repel = bench.Output<double>("grad_repel");
  auto grad_x = Rows::Map(bench.Output<double>("grad_x", {N, 2}));
  auto grad_v = Rows::Map(bench.Output<double>("grad_v", {N, 2}));
  std::vector<Step> storage(steps + 1);

  return bench.Run([=, tape = storage.data(), &grad_x, &grad_v]() __attribute__((flatten)) {
    const double decay = 1 / (reach * reach);
    Lanes counts[kVisits];  // 1 for a pair, and 0 for padding or a pair that is visited the other way round.
    for (int j = 0, n = 0; j < N; j += kLanes)
      for (int i = 0; i < End(j); ++i, ++n)
        for (int k = 0; k < kLanes; ++k) counts[n][k] = i < j + k && j + k < N;
    tape[0].x = x0;
    tape[0].v = v0;
    for (int t = 0; t < steps; ++t) {
      auto& [x, v, bump] = tape[t];
      // The exponentials have a pass of their own, in which more of them overlap.
      for (int j = 0, n = 0; j < N; j += kLanes)
        for (int i = 0; i < End(j); ++i, ++n) {
          const Planar d = Offset(x, i, j);
          bump[n] = counts[n] * Exp2(-decay * M_LOG2E * Dot(d, d));
        }
      Field faster = v;
      Exchange kicks;
      for (int j = 0, n = 0; j < N; j += kLanes) {
        for (int i = 0; i < End(j); ++i, ++n) {
          const Planar d = Offset(x, i, j);
          const Planar slip = Offset(v, i, j);
          const Lanes near = counts[n] / (1 + Dot(d, d));
          const Lanes pull = attract * near - repel * bump[n];
          kicks.Add(i, align * near * slip.x + pull * d.x, align * near * slip.y + pull * d.y);
        }
        kicks.EndBlock(j, faster);
      }
      kicks.Finish(faster);
      tape[t + 1].v = faster;
      tape[t + 1].x = x + dt * faster;
    }
    Field dx = tape[steps].x - target;
    *value = dx.square().sum() / (2 * N);

    dx /= N;
    Field dv = Field::Zero();
    Lanes dalign = {};
    Lanes dattract = {};
    Lanes drepel = {};
    for (int t = steps - 1; t >= 0; --t) {
      const auto& [x, v, bump] = tape[t];
      dv += dt * dx;
      const Field dkick = dv;
      Exchange to_x;
      Exchange to_v;
      for (int j = 0, n = 0; j < N; j += kLanes) {
        for (int i = 0; i < End(j); ++i, ++n) {
          const Planar d = Offset(x, i, j);
          const Planar against = Offset(dkick, i, j);  // Minus the adjoint of the pair's kick.
          const Lanes near = counts[n] / (1 + Dot(d, d));
          const Lanes pull = attract * near - repel * bump[n];
          const Lanes along = Dot(against, d);
          const Lanes aligning = near * Dot(against, Offset(v, i, j));
          const Lanes attracting = near * along;
          const Lanes repelling = bump[n] * along;
          const Lanes radial = 2 * (repel * decay * repelling - near * (align * aligning + attract * attracting));
          dalign -= aligning;
          dattract -= attracting;
          drepel += repelling;
          to_x.Add(i, pull * against.x + radial * d.x, pull * against.y + radial * d.y);
          to_v.Add(i, align * near * against.x, align * near * against.y);
        }
        to_x.EndBlock(j, dx);
        to_v.EndBlock(j, dv);
      }
      to_x.Finish(dx);
      to_v.Finish(dv);
    }
    *grad_align = dt / N * Sum(dalign);
    *grad_attract = dt / N * Sum(dattract);
    *grad_repel = dt / N * Sum(drepel);
    grad_x = dx.leftCols<N>().transpose();
    grad_v = dv.leftCols<N>().transpose();
  });
}
