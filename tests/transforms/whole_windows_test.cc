// Windows that move, against the same ops run at once on slices of their true sizes.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using Pick = std::function<Tensor(const Tensor& table, const Tensor& i)>;

// A loop from x[2] to x[3] over what `pick` takes from the table x[0].
Tensor Total(const Pick& pick, const Tensors& x) {
  const auto step = [&](const Tensor& i, const Tensor& sum) { return Sin(sum) + Sum(Cos(pick(x[0], i) * sum)) / 30; };
  return For(x[2], x[3], step, x[1]);
}

Tensors InputsFor(int first, int end) {
  return {Sin(Reshape(Range(60.0), {12, 5})), Constant(0.5), Constant(first), Constant(end)};
}

const Pick kPicks[] = {
    [](auto& table, auto& i) { return table[Slice(i, i + 4)]; },
    [](auto& table, auto& i) { return table[Slice(3 * i, (i + 1) * 3)]; },
    [](auto& table, auto& i) { return table(Slice(i + 2 - 1, 6 + i, 2), kNewAxis, i % 5); },
    [](auto& table, auto& i) { return table(Slice(8 - i, 11 - i), Slice(i, i + 2)); },
    [](auto& table, auto& i) { return table(kEllipsis, Slice(Cast(i, kInt64), Cast(i + 1, kInt64))); },
    [](auto& table, auto& i) { return Take(table, Range(i, i + 5, 2) % 12); },
    [](auto& table, auto& i) { return table[Slice(i - 9, i - 6)]; },
    [](auto& table, auto& i) {
      const auto add_patch = [&](const Tensor& j, const Tensor& sum) {
        return sum + Sum(Square(table(Slice(i, i + 3), Slice(2 * j, 2 * j + 2))));
      };
      return For(0, 2, add_patch, Constant(0.0));
    },
};

TEST(WholeWindows, AreCompiledWithTheirGradients) {
  for (const Pick& pick : kPicks) {
    const Program value = [&](const Tensors& x) { return Tensors{Total(pick, x)}; };
    EXPECT_TRUE(Succeeds(Trial(value, InputsFor(0, 4)).CheckDerivatives())) << &pick - kPicks;
    const Program gradient = [&](const Tensors& x) { return Gradients(Total(pick, x), {x[0], x[1]}); };
    Session session(TraceProgram(gradient, InputsFor(0, 4)), {.engine = Engine::kNative});
    const RunPlan plan = session.Prepare(NumberedFeeds("x", InputsFor(0, 4)), {"y0", "y1"}).value();
    EXPECT_TRUE(plan.fallbacks.empty()) << &pick - kPicks << ": " << plan.fallbacks[0].node;
  }
}

TEST(WholeWindows, AreNotAssumedOfOneThatReachesPastAnEnd) {
  for (const Pick& pick : kPicks) {
    const auto both = [&](const Tensors& x) {
      return Total(pick, x) +
             Sum(Square(Grad([&](const Tensor& table) { return Total(pick, {table, x[1], x[2], x[3]}); })(x[0])));
    };
    for (const auto& [first, end] : {std::pair(0, 4), std::pair(2, 14), std::pair(-7, 2)})
      EXPECT_TRUE(Succeeds(EveryWay(both, InputsFor(first, end)).status())) << &pick - kPicks << " from " << first;
  }
}

TEST(WholeWindows, MayBeLongerThanATensorWhoseSizeVaries) {
  const auto total = Jit([](const Tensor& x) {
    return For(0, 2, [&](const Tensor& i, const Tensor& sum) { return sum + Sum(x[Slice(i, i + 40)]); }, Sum(0 * x));
  });
  for (const int n : {90, 70, 80, 30, 40, 41})
    EXPECT_EQ(total(Ones({n})).Item<double>().value(), std::min(n, 40) + std::min(n - 1, 40)) << n;
}

TEST(WholeWindows, AreNotAssumedAfterAnEffect) {
  Graph graph;
  const GraphScope scope(graph);
  const Variable place("place", 3);
  place.AssignAdd(1);
  const Tensor i = place.Read();
  const Tensor y = Sum(Range(6)[Slice(i, i + 3)]);
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, y, {}, {"place/init"}), Constant(4 + 5))));
}

}  // namespace
}  // namespace loopgrad::testing
