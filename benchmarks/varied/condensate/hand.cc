// Stores the wave function and one norm per step. A row is a few vectors, so it wraps round in registers.
#include "benchmarks/harness/hand.h"

#include <utility>

#include "benchmarks/harness/lane_math.h"
#include "benchmarks/harness/lanes.h"

namespace {

constexpr int kRows = 45, kColumns = 40, kBlocks = kColumns / kLanes;
static_assert(kColumns % kLanes == 0);

struct Grid {
  Lanes at[kRows][kBlocks];
};

Grid ToGrid(const std::vector<double>& values) {
  Grid grid;
  std::memcpy(&grid, values.data(), sizeof grid);
  return grid;
}

// The lanes from Skip on of a and then b.
template <int Skip, int... Lane>
Lanes Slide(Lanes a, Lanes b, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(a, b, (Skip + Lane)...);
}

Lanes Neighbours(const Grid& grid, int i, int j) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes>();
  const Lanes* row = grid.at[i];
  return grid.at[i > 0 ? i - 1 : kRows - 1][j] + grid.at[i + 1 < kRows ? i + 1 : 0][j] +
         (Slide<kLanes - 1>(row[(j + kBlocks - 1) % kBlocks], row[j], kAll) +
          Slide<1>(row[j], row[(j + 1) % kBlocks], kAll));
}

// Unrolled along a row, so that each j may have accumulators of its own.
template <class Visit>
void ForEach(Visit visit) {
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 20
    for (int j = 0; j < kBlocks; ++j) visit(i, j);
  }
}

template <class Term>
double Total(Term term) {
  Lanes sums[kBlocks] = {};
  ForEach([&](int i, int j) { sums[j] += term(i, j); });
  for (int j = 1; j < kBlocks; ++j) sums[0] += sums[j];
  return Sum(sums[0]);
}

struct Step {
  Grid psi;
  double inverse_norm;
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const Grid potential = ToGrid(bench.Input<double>("potential"));
  const Grid target = ToGrid(bench.Input<double>("target"));
  const double coupling = bench.Input<double>("coupling")[0];
  const double dt = bench.Input<double>("dt")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_potential = bench.Output<double>("grad_potential", {kRows, kColumns});
  auto* grad_coupling = bench.Output<double>("grad_coupling");
  std::vector<Step> tape(1);

  return bench.Run([&]() __attribute__((flatten)) {
    const double hop = dt / 2;
    const double crowding = dt * coupling;
    Grid keep;  // What a step leaves of each value, but for the crowding.
    Grid raw;
    ForEach([&](int i, int j) {
      keep.at[i][j] = 1 - dt * (2 + potential.at[i][j]);
      tape[0].psi.at[i][j] = 1 / std::sqrt(kRows * kColumns) - Lanes{};
    });
    size_t n = 0;
    for (double change = 1; change > tolerance; ++n) {
      if (n + 1 == tape.size()) tape.emplace_back();
      const Grid& psi = tape[n].psi;
      Grid& next = tape[n + 1].psi;
      const double square = Total([&](int i, int j) {
        const Lanes p = psi.at[i][j];
        raw.at[i][j] = hop * Neighbours(psi, i, j) + (keep.at[i][j] - crowding * p * p) * p;
        return raw.at[i][j] * raw.at[i][j];
      });
      const double inverse = tape[n].inverse_norm = 1 / std::sqrt(square);
      Lanes most[kBlocks] = {};
      ForEach([&](int i, int j) {
        const Lanes scaled = inverse * raw.at[i][j];
        const Lanes d = scaled - psi.at[i][j];
        next.at[i][j] = scaled;
        most[j] = Max(most[j], Max(d, -d));
      });
      for (int j = 1; j < kBlocks; ++j) most[0] = Max(most[0], most[j]);
      change = 0;
      for (int lane = 0; lane < kLanes; ++lane) change = std::max(change, most[0][lane]);
    }
    Grid dpsi;
    *value = Total([&](int i, int j) {
      const Lanes p = tape[n].psi.at[i][j];
      const Lanes miss = p * p - target.at[i][j];
      dpsi.at[i][j] = 4 * miss * p;
      return miss * miss;
    });

    Grid dkeep = {};
    Lanes dcrowding[kBlocks] = {};
    double along = Total([&](int i, int j) { return dpsi.at[i][j] * tape[n].psi.at[i][j]; });
    while (n-- > 0) {
      const Grid& psi = tape[n].psi;
      const Grid& next = tape[n + 1].psi;
      const double inverse = tape[n].inverse_norm;
      Grid& draw = raw;
      ForEach([&](int i, int j) { draw.at[i][j] = inverse * (dpsi.at[i][j] - along * next.at[i][j]); });
      along = Total([&](int i, int j) {
        const Lanes p = psi.at[i][j];
        const Lanes d = draw.at[i][j];
        dkeep.at[i][j] += d * p;
        dcrowding[j] -= d * p * (p * p);
        dpsi.at[i][j] = hop * Neighbours(draw, i, j) + (keep.at[i][j] - 3 * crowding * (p * p)) * d;
        return dpsi.at[i][j] * p;
      });
    }
    ForEach([&](int i, int j) { Store(grad_potential + i * kColumns + j * kLanes, -dt * dkeep.at[i][j]); });
    *grad_coupling = 0;
    for (const Lanes& part : dcrowding) *grad_coupling += dt * Sum(part);
  });
}
