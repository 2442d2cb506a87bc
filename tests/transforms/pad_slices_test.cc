// Slices, ranges and states whose sizes change from trip to trip, against the same ops run at once on their true sizes.

#include <gtest/gtest.h>

#include "loopgrad/graph/graph_state.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/passes.h"
#include "loopgrad/runtime/interpreter.h"
#include "loopgrad/transforms/extract.h"
#include "tests/support/any_sizes.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using internal::Joined;
using internal::Op;

constexpr int kTrips = 7;

// The next value of a series `x`, from weights `k` that are longer than it and a square `table`.
using Step = std::function<Tensor(const Tensor& t, const Tensor& x, const Tensor& k, const Tensor& table)>;

Tensors Inputs() { return {Cos(Range(7.0)), Sin(Range(9.0) + 1), Sin(Reshape(Range(49.0), {kTrips, kTrips})) / 2}; }

Tensor Series(const Step& step, const Tensors& x, const Operand& first = 0, const Operand& end = kTrips) {
  const auto next = [&](const Tensor& t, const Tensor& series) {
    return SetRow(series, (t + 3 * kTrips) % kTrips, Sin(step(t, series, x[1], x[2])));
  };
  return For(first, end, next, x[0]);
}

Tensor Before(const Tensor& x, const Tensor& t) { return x[Slice(kOpen, t)]; }
Tensor From(const Tensor& x, const Tensor& t) { return x[Slice(t, kOpen)]; }

// Runs the code that makes the assumptions, with nothing to fall back on.
absl::Status CheckAssumptions(const Program& program, const Tensors& inputs) {
  const Graph graph = TraceProgram(program, inputs);
  const internal::FuncGraph& root = internal::RootOf(graph);
  std::vector<internal::FedTensor> feeds;
  std::vector<internal::Value> arguments;
  for (const Tensor& input : inputs) {
    feeds.push_back({*root.FindTensor(internal::Text("x", feeds.size())), internal::TypeOf(input).WithoutValues()});
    arguments.push_back(*internal::ValueOf(input));
  }
  const internal::Function function = Extract(root, feeds, {*root.FindTensor("y0")}, {}).value();
  internal::SharedState shared;
  internal::RunContext context(shared, {});
  return internal::MakeInterpreter(OptimizeSpeculatively(function).value().function)->Run(arguments, context).status();
}

void ExpectCompiledWithItsGradient(const std::function<Tensor(const Tensors&)>& value) {
  const Program program = [&](const Tensors& x) { return Tensors{value(x)}; };
  EXPECT_TRUE(Succeeds(EveryWay(value, Inputs()).status()));
  EXPECT_TRUE(Succeeds(Trial(program, Inputs()).CheckReverseMode()));
  const Program all = [&](const Tensors& x) {
    Tensor total = Sum(Square(value(x)));
    for (const Tensor& gradient : Gradients(total, x)) total += Sum(gradient);
    return Tensors{total};
  };
  EXPECT_TRUE(IsCompiledInLoops(all, Inputs()));
  EXPECT_TRUE(Succeeds(CheckAssumptions(all, Inputs())));
}

void ExpectCompiled(absl::Span<const Step> steps) {
  for (const Step& step : steps) {
    SCOPED_TRACE(&step - steps.data());
    ExpectCompiledWithItsGradient([&](const Tensors& x) { return Series(step, x); });
  }
}

const Step kSlices[] = {
    [](auto& t, auto& x, auto& k, auto&) { return Sum(Flip(Before(k, t), 0) * Before(x, t)); },
    [](auto& t, auto& x, auto& k, auto&) { return Sum(k[Slice(t, 0, -1)] * Exp(Before(x, t))); },
    [](auto& t, auto& x, auto& k, auto&) { return Sum(k[Slice(t, kOpen, -1)] * Before(x, t + 1)); },
    [](auto& t, auto& x, auto& k, auto&) { return Sum(From(k, -1 - t) * x[Slice(kOpen, -2 - t, -1)]); },
    [](auto& t, auto& x, auto&, auto& table) { return Sum(table(t, Slice(kOpen, t)) * Before(x, t)); },
    [](auto& t, auto& x, auto&, auto& table) { return Sum(table(Slice(t + 1, kOpen), t) * From(x, t + 1)); },
    [](auto& t, auto& x, auto&, auto& table) { return Sum(table(t, kNewAxis, Slice(t, kOpen)) * From(x, t)); },
    [](auto& t, auto& x, auto&, auto& table) { return Sum(Cos(table(Slice(t, kOpen), Slice(kOpen, t)) * x[t])); },
    [](auto& t, auto& x, auto& k, auto&) { return Mean(x[Slice(Maximum(t - 1, 0), t + 1)] * k[t]); },
    [](auto& t, auto& x, auto& k, auto&) {
      return Sum(Square(Before(From(x, Cast(t, kInt64)), t)[Slice(1, kOpen)])) * k[0];
    },
};

TEST(MovingSlices, AreCompiledWithTheirGradients) { ExpectCompiled(kSlices); }

TEST(MovingSlices, MeetInProductsAndReductions) {
  ExpectCompiled({
      [](auto& t, auto& x, auto& k, auto& table) {
        const Tensor keys = Before(table, t + 1);
        return Sum(MatMul(Transpose(keys), Softmax(MatMul(keys, x) + Before(k, t + 1))));
      },
      [](auto& t, auto& x, auto& k, auto&) {
        const Tensor seen = Before(x, t + 1);
        return LogSumExp(seen) + Max(seen) * seen[-1] + k[ArgMax(seen)] + Sum(Square(Cumsum(seen, 0)));
      },
      [](auto& t, auto& x, auto&, auto& table) {
        const Tensor rows = Reshape(Sin(Reshape(Before(table, t), {-1}) * x[t]), {-1, 1, kTrips});
        return Sum(Square(MatMul(rows, Reshape(Before(table, t), Stack({t, kTrips, 1})))));
      },
  });
}

TEST(MovingSlices, AreJoinedAndPaddedToFixedSizes) {
  ExpectCompiled({
      [](auto& t, auto& x, auto& k, auto& table) {
        return Sum(table[t] * Concatenate({Before(x, t), Reshape(k[t], {1}), Square(From(x, t + 1))}));
      },
      [](auto& t, auto& x, auto& k, auto& table) {
        const Tensor margins = Reshape(Stack({kTrips - t, 0 * t}), {1, 2});
        return Sum(table[t] * Op("PadV2", {Exp(Before(x, t)), margins, k[0]}));
      },
      [](auto& t, auto& x, auto& k, auto&) {
        return Sum(Op("Slice", {k, Stack({t / 2}), Stack({kTrips - t})}) * Op("Slice", {x, Stack({t}), {-1}}));
      },
  });
}

TEST(MovingRanges, AreCompiledWithTheirGradients) {
  ExpectCompiled({
      [](auto& t, auto& x, auto& k, auto&) { return Sum(Take(k, t - Range(t)) * Before(x, t)); },
      [](auto& t, auto& x, auto& k, auto&) { return Sum(Pow(Cast(Range(t, 0, -1), kFloat64), k[0]) * Before(x, t)); },
      [](auto& t, auto& x, auto& k, auto&) { return Sum(Cumsum(Ones(Stack({t})) * k[1], 0) * Before(x, t)); },
  });
}

TEST(MovingSlices, TakeLongerSteps) {
  ExpectCompiled({
      [](auto& t, auto& x, auto& k, auto&) { return Sum(x[Slice(kOpen, t + 1, 2)] * k[Slice(t, kOpen, -2)]); },
      [](auto& t, auto&, auto&, auto& table) { return Sum(Cumsum(table(Slice(t, 6, 3), Slice(5, t, -2)), 1)); },
      [](auto& t, auto& x, auto& k, auto&) { return Sum(Take(k, Range(t, -1, -3)) * Before(x, t / 3 + 1)); },
      [](auto& t, auto& x, auto& k, auto&) {
        return Sum(Take(k, Range(t % 4) % (t % 4)) * Roll(Before(x, t % 4), 1, 0));
      },
  });
}

TEST(MovingRanges, MayBeOfFloatsOrOfCopies) {
  ExpectCompiled({
      [](auto& t, auto& x, auto& k, auto&) {
        return Sum(Exp(Range(1.0, Cast(t + 1, kFloat64)) * k[0]) * Before(x, t));
      },
      [](auto& t, auto& x, auto&, auto& table) {
        return Sum(Sin(Op("Tile", {ExpandDims(x, 0), Stack({t, 1})}) * Before(table, t)));
      },
  });
}

TEST(MovingSlices, AreRankedAndMultiplied) {
  ExpectCompiled({
      [](auto& t, auto& x, auto& k, auto&) { return Sum(TopK(Before(k, t + 2) * x[t], 2).values); },
      [](auto& t, auto& x, auto& k, auto&) { return Prod(Before(x, t) + k[0]); },
  });
}

TEST(MovingSlices, AreCompiledInALoopThatMayEndEarly) {
  ExpectCompiledWithItsGradient([](const Tensors& x) {
    const auto goes_on = [](const Tensor& t, const Tensor& seen) { return t < 9 && Sum(Square(seen)) < 3; };
    const auto append = [&](const Tensor& t, const Tensor& seen) {
      return std::tuple(t + 1, Concatenate({seen, Cos(Sum(seen * Take(x[1], Range(t + 1)), 0, {.keep_dims = true}))}));
    };
    const WhileOptions growing{.shapes = {Shape({}), Shape({kUnknownDim})}};
    return Sum(std::get<1>(While(goes_on, append, std::tuple(Constant(0), x[0][Slice(0, 1)]), growing)));
  });
}

TEST(MovingSlices, PassThroughBranchesAndInnerLoops) {
  ExpectCompiled({
      [](auto& t, auto& x, auto& k, auto&) {
        return Sum(Sin(If(t % 2 == 0, [&] { return Before(x, t) * k[0]; }, [&] { return Exp(From(k, t)); })));
      },
      [](auto& t, auto& x, auto& k, auto&) {
        const auto add = [&](const Tensor& j, const Tensor& sum) {
          return Sin(sum) + Sum(Before(x, j) * Before(k, j));
        };
        return For(0, t, add, k[0]);
      },
      [](auto& t, auto& x, auto& k, auto&) {
        return Sum(For(0, 2, [&](const Tensor& j, const Tensor& y) { return Sin(y * k[j]); }, Before(x, t)));
      },
  });
}

TEST(MovingSlices, TakeBoundsThatAreNegativeOrPastAnEnd) {
  const Step steps[] = {
      [](auto& t, auto& x, auto& k, auto&) { return Sum(Exp(Before(x, t))) + Sum(Cumsum(From(k, t), 0)); },
      [](auto& t, auto& x, auto& k, auto&) { return Sum(Cumsum(x[Slice(t, kOpen, -1)], 0)) * Sum(k[Slice(5, t, -1)]); },
      [](auto& t, auto& x, auto& k, auto&) { return Sum(Cumsum(k[Slice(Maximum(t - 2, -5), t)] * x[0], 0)); },
  };
  for (const Step& step : steps) {
    const auto both = [&](const Tensors& x) {
      const auto total = [&](const Tensor& k) { return Sum(Series(step, {x[0], k, x[2]}, x[3], x[4])); };
      return total(x[1]) + Grad(total)(x[1]);
    };
    const auto fixed = [&](const Tensors& x) { return both(Joined(x, {Constant(-12), Constant(12)})); };
    EXPECT_TRUE(Succeeds(EveryWay(both, Joined(Inputs(), {Constant(-12), Constant(12)})).status())) << &step - steps;
    EXPECT_TRUE(Succeeds(EveryWay(fixed, Inputs()).status())) << &step - steps;
  }
}

TEST(MovingSlices, BroadcastOrFailAsTheirTrueSizesDemand) {
  const Step uneven = [](auto& t, auto& x, auto& k, auto&) { return Sum(Before(x, t) * Before(k, Minimum(t, 1))); };
  const auto slope = [&](const Tensors& x) {
    return Grad([&](const Tensor& k) { return Sum(Series(uneven, {x[0], k, x[2]})); })(x[1]);
  };
  EXPECT_TRUE(Succeeds(EveryWay(slope, Inputs()).status()));
  const Step misfit = [](auto& t, auto& x, auto& k, auto&) { return Sum(Before(x, t) * Before(k, t + 1)); };
  EXPECT_TRUE(Fails(EveryWay([&](const Tensors& x) { return Series(misfit, x); }, Inputs()).status(), "broadcast"));
  const Step last = [](auto& t, auto& x, auto&, auto&) { return Before(x, t)[-1]; };
  EXPECT_TRUE(Fails(EveryWay([&](const Tensors& x) { return Series(last, x); }, Inputs()).status(), "out of range"));
}

TEST(MovingSlices, IgnoreWhatLiesBeyondThem) {
  const Step roots = [](auto& t, auto& x, auto& k, auto&) {
    return Sum(Sqrt(Before(x[0] * k - 2 * Range(9.0) + 20, t) - 8));
  };
  ExpectCompiledWithItsGradient([&](const Tensors& x) { return Series(roots, x); });
}

TEST(MovingSlices, HaveEveryDerivativeAndAnySize) {
  for (const Step& step : {kSlices[0], kSlices[5]}) {
    const Program program = [&](const Tensors& x) { return Tensors{Series(step, x)}; };
    Trial trial(program, Inputs());
    EXPECT_TRUE(Succeeds(trial.CheckDerivatives()));
    EXPECT_TRUE(Succeeds(trial.CheckWithOptions({.checkpoints = 3})));
    EXPECT_TRUE(Succeeds(Trial(program, Inputs(), Declared::kNothing).CheckReverseMode()));
    EXPECT_TRUE(Succeeds(CheckRunTimeSizes(WithGradients(program), Inputs())));
  }
}

TEST(ChangingStates, GrowAndShrinkInCompiledLoops) {
  for (const int first : {0, 2}) {
    ExpectCompiledWithItsGradient([&](const Tensors& x) {
      const auto append = [&](const Tensor& t, const Tensor& seen) {
        return Concatenate({seen, Sin(Sum(seen * x[1][t], 0, {.keep_dims = true}) + x[2][t])});
      };
      return Sum(Square(For(0, kTrips, append, x[2][Slice(0, first)] * x[0], {.shapes = {{kUnknownDim, kTrips}}})));
    });
  }
  ExpectCompiledWithItsGradient([](const Tensors& x) {
    const auto mix = [&](const Tensor& t, const Tensor& y) {
      return x[0][t] * y[Slice(1, kOpen)] + Sin(y[Slice(0, -1)]);
    };
    return Sum(For(0, kTrips, mix, x[1], {.shapes = {Shape({kUnknownDim})}}));
  });
}

TEST(ChangingStates, AreNotPaddedToALargeSizeThatTheyLoseAtOnce) {
  const Program first_few = [](const Tensors& x) {
    const auto cut = [](const Tensor& /*t*/, const Tensor& y) { return Sin(y[Slice(0, 3)]); };
    return Tensors{For(0, 5, cut, x[0], {.shapes = {Shape({kUnknownDim})}})};
  };
  EXPECT_TRUE(IsCompiledInLoops(first_few, {Ones({100})}));
  EXPECT_FALSE(IsCompiledInLoops(first_few, {Ones({100'000})}));
}

TEST(ChangingStates, MayGrowFasterAndFaster) {
  const auto doubled = [](const Tensors& x) {
    return For(0, 5, [](const Tensor& /*t*/, const Tensor& y) { return Concatenate({y, Sin(y)}); }, x[0],
               {.shapes = {Shape({kUnknownDim})}});
  };
  EXPECT_EQ(EveryWay(doubled, Inputs()).shape(), Shape({7 * 32}));
}

}  // namespace
}  // namespace loopgrad::testing
