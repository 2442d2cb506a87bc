// A lane is a state, so the maximum needs no work across lanes. Stores the values and the best choices per sweep, and
// the way back follows those choices alone.
#include "benchmarks/harness/hand.h"

#include <Eigen/Core>

#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 100, kBlocks = (N + kLanes - 1) / kLanes, kPadded = kBlocks * kLanes;
using Row = Eigen::Array<double, 1, kPadded>;
using Choices = Eigen::Array<int, 1, kPadded>;
using Table = Eigen::Array<double, Eigen::Dynamic, kPadded, Eigen::RowMajor>;

struct Sweep {
  Row v;
  Choices choice;  // What led to v.
};

// Maximises for Count vectors of states, from state `first` on. Several at once hide the latency of the comparison.
template <int Count>
void Choose(const Table& reward, const Row& future, int first, Sweep& next) {
  Lanes best[Count];
  Lanes where[Count] = {};
  std::fill_n(best, Count, -INFINITY - Lanes{});
  Lanes choice = {};
  for (int j = 0; j < N; ++j, choice += 1) {
#pragma GCC unroll 8
    for (int k = 0; k < Count; ++k) {
      const Lanes offer = Load(reward.data() + j * kPadded + first + k * kLanes) + future[j];
      const auto wins = offer > best[k];
      where[k] = wins ? choice : where[k];
      best[k] = wins ? offer : best[k];
    }
  }
  using Indices = int __attribute__((vector_size(kLanes * sizeof(int))));
#pragma GCC unroll 8
  for (int k = 0; k < Count; ++k) {
    const auto indices = __builtin_convertvector(where[k], Indices);
    Store(&next.v[first + k * kLanes], best[k]);
    std::memcpy(&next.choice[first + k * kLanes], &indices, sizeof indices);
  }
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto capital = bench.Input<double>("capital");
  const auto income_in = bench.Input<double>("income");
  const auto weight = bench.Input<double>("weight");
  const double discount = bench.Input<double>("discount")[0];
  const double tolerance = bench.Input<double>("tolerance")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_income = bench.Output<double>("grad_income", {N});
  auto* grad_discount = bench.Output<double>("grad_discount");
  Table reward(N, kPadded);  // A row per choice.
  Table dreward(N, kPadded);
  std::vector<Sweep> tape(1);

  return bench.Run([&]() __attribute__((flatten)) {
    Row income = Row::Constant(income_in.back());  // The padding repeats the last state.
    std::ranges::copy(income_in, income.data());
    for (int j = 0; j < N; ++j) {
      const Row utility = (income - capital[j]).max(1e-12).log();
      for (int i = 0; i < kPadded; ++i) reward(j, i) = income[i] > capital[j] ? utility[i] : -1e9;
    }
    tape[0].v.setZero();
    size_t n = 0;
    for (double change = INFINITY; change > tolerance; ++n) {
      if (n + 1 == tape.size()) tape.emplace_back();
      constexpr int kGroup = 7;
      constexpr int kRest = (kBlocks - 1) % kGroup + 1;
      const Row future = discount * tape[n].v;
      for (int k = 0; k < kBlocks - kRest; k += kGroup) Choose<kGroup>(reward, future, k * kLanes, tape[n + 1]);
      Choose<kRest>(reward, future, (kBlocks - kRest) * kLanes, tape[n + 1]);
      change = (tape[n + 1].v - tape[n].v).abs().maxCoeff();
    }
    Row dv = Row::Zero();
    std::ranges::copy(weight, dv.data());
    *value = (dv * tape[n].v).sum();

    Row ddiscount = Row::Zero();
    dreward.setZero();
    for (; n > 0; --n) {
      Row dfuture = Row::Zero();
      for (int i = 0; i < N; ++i) {
        const int j = tape[n].choice[i];
        dfuture[j] += dv[i];
        dreward(j, i) += dv[i];
      }
      ddiscount += dfuture * tape[n - 1].v;
      dv = discount * dfuture;
    }
    // Every state can afford some choice, so the others have no adjoint.
    Row dincome = Row::Zero();
    for (int j = 0; j < N; ++j) dincome += dreward.row(j) / (income - capital[j]).max(1e-12);
    std::copy_n(dincome.data(), N, grad_income);
    *grad_discount = ddiscount.sum();
  });
}
