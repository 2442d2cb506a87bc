// What the passes make of a program, read from its text.

#include "gmock/gmock.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

// `step` repeated x[0] times on x[1], and the gradients of that by all the inputs after x[0].
Program LoopAndGradients(const std::function<Tensor(const Tensor& i, const Tensor& state, const Tensors& x)>& step) {
  return [step](const Tensors& x) {
    const Tensor last = For(0, x[0], [&](const Tensor& i, const Tensor& state) { return step(i, state, x); }, x[1]);
    Tensors results = Gradients(last, Tensors(x.begin() + 1, x.end()));
    results.push_back(last);
    return results;
  };
}

void ExpectEnginesAgree(const Program& program, const Tensors& inputs) {
  const Tensors expected = RunOn(Engine::kInterpreter, program, inputs).value();
  const Tensors actual = RunNatively(program, inputs).value();
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(Succeeds(Compare(actual[i], expected[i]))) << i;
}

TEST(Plan, KeepsSmallTensorsOutOfMemory) {
  const Program program = LoopAndGradients([](auto&, auto& h, auto& x) { return Sin(h * x[2]) + Sum(h); });
  const Tensors inputs = {Constant(3), Noise({6}), Noise({6})};
  for (const char* word : {"kernel", "host", "copy", "store buffer"})
    EXPECT_THAT(InLoops(program, inputs, word), IsEmpty());
}

TEST(Plan, StoresTheMaskOfAMaximumRatherThanASumBeforeIt) {
  const Program program = LoopAndGradients([](auto&, auto& h, auto& x) { return Maximum(MatMul(x[2], h), Sin(h)); });
  const Tensors inputs = {Constant(3), Noise({100}), Noise({100, 100})};
  Graph graph;
  const GraphScope scope(graph);
  const Tensor h = Placeholder("h", kFloat64, {100});
  const Tensor last =
      For(0, 3, [&](const Tensor&, const Tensor& v) { return Maximum(MatMul(inputs[2], v), Sin(v)); }, h);
  EXPECT_EQ(Explain(last, {h})->loops[0].bytes_per_iteration, 100 * (sizeof(double) + sizeof(bool)));
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, WritesOutASumOfGatheredElementsUnderSeveralAxes) {
  const Program program = LoopAndGradients([](auto&, auto& h, auto& x) {
    const Tensor routes = Reshape(Range(50 * 3 * 6) * 7 % 150, {50, 3, 6});
    return Reshape(Sin(Sum(Take(h, routes), 2)), {150}) * x[2];
  });
  const Tensors inputs = {Constant(3), Noise({150}), Noise({150})};
  EXPECT_THAT(InLoops(program, inputs, "kernel [150,6]"), IsEmpty());
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, ReducesColumnsOfAnyNumberTogether) {
  const Program program = [](const Tensors& x) { return Tensors{Max(x[0] + x[1], 0), Sum(x[0] * x[1], 0)}; };
  for (const int64_t columns : {7, 13, 32, 45, 63, 77, 131})
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({45, columns}), Noise({45, 1})}))) << columns;
}

TEST(Plan, MovesAFewRowsOfATableInRegisters) {
  const Program program = LoopAndGradients([](auto& i, auto& table, auto& x) {
    const Tensor picks = Stack({i, 7 * i % 3, i});
    return ScatterAdd(table, ExpandDims(picks, 1), Sin(Take(table, picks)) * x[2]);
  });
  for (const int64_t width : {2, 11}) {
    const Tensors inputs = {Constant(5), Noise({200, width}), Noise({width})};
    EXPECT_THAT(InLoops(program, inputs, "kernel"), IsEmpty());
    ExpectEnginesAgree(program, inputs);
  }
}

TEST(Plan, UpdatesOneElementOfASmallTensorInItsRegisters) {
  const Program program = LoopAndGradients([](auto& i, auto& h, auto& x) {
    const Tensor place = Reshape(Stack({i % 2, 2 * i % 5}), {1, 2});
    const Tensor value = ExpandDims(Sum(h * x[2]), 0);
    return ScatterAdd(Sin(h), place, value) * ScatterSet(Cos(h), place, value);
  });
  const Tensors inputs = {Constant(4), Noise({2, 5}), Noise({5})};
  ExpectEnginesAgree(program, inputs);
  EXPECT_THAT(InLoops(program, inputs, "kernel"), IsEmpty());
}

TEST(Plan, StartsTheRowsOfAGridAndItsTapeOnWholeVectors) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto& x) {
    return Sin(Roll(u, 1, 0) - u * Roll(u, -1, 1)) * x[2] + u(3, 5) + Sum(u[7]) / 50;
  });
  const Tensors inputs = {Constant(3), Noise({21, 43}), Noise({43})};
  EXPECT_THAT(InLoops(program, inputs, "list", "haswell"), Contains(HasSubstr("[44,1]")));
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, KeepsAFewShortRowsInRegistersThatHaveRoom) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto& x) { return u * x[2] / Sum(Exp(u), 0); });
  const Tensors inputs = {Constant(3), Noise({10, 10}), Noise({10, 10})};
  EXPECT_THAT(InLoops(program, inputs, "kernel", "skylake-avx512"), IsEmpty());
  EXPECT_THAT(InLoops(program, inputs, "kernel", "haswell"), Not(IsEmpty()));
  const Program update = LoopAndGradients([](auto&, auto& p, auto& x) {
    const Tensor gain = MatMul(p, x[2]);
    return p - MatMul(gain, Transpose(gain)) / (50 + StopGradient(Trace(p)));
  });
  EXPECT_THAT(InLoops(update, {Constant(3), Noise({10, 10}), Noise({10, 1})}, "kernel", "skylake-avx512"), IsEmpty());
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, KeepsAFewRowsTimesASmallMatrixInRegisters) {
  const Program program = LoopAndGradients([](auto&, auto& members, auto&) {
    const Tensor moved = MatMul(members, Noise({7, 7}));
    return moved - 0.5 * Mean(moved * moved, 0);
  });
  const Tensors inputs = {Constant(3), Noise({12, 7})};
  EXPECT_THAT(InLoops(program, inputs, "kernel", "skylake-avx512"), IsEmpty());
  ExpectEnginesAgree(LoopAndGradients([](auto&, auto& x, auto& all) { return Sin(MatMul(x, all[2])); }),
                     {Constant(3), Noise({14, 7}), Noise({7, 7})});
}

TEST(Plan, NeitherCopiesTheStateOfAStencilNorItsRolls) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor&, const Tensor& u) { return u * Roll(u, 1, 0) + Roll(u, -1, 0); };
    return Tensors{Sum(For(0, x[0], step, x[1]))};
  };
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({7, 20})}, "kernel"), SizeIs(1));
}

TEST(Plan, KnowsTheShapeThatAConstantMaskGives) {
  const Program program = LoopAndGradients(
      [](auto&, auto& u, auto&) { return u * Sum(Gather(u, ArgWhere(Constant({true, false, true}, {3})))); });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({3})}, "host"), IsEmpty());
}

TEST(Plan, CompilesTheGradientOfAScalarThatGetsAnAxis) {
  const Program program = LoopAndGradients(
      [](auto&, auto& u, auto& x) { return Concatenate({Sum(u * x[2])(kNewAxis), u[Slice(kOpen, -1)]}); });
  const Tensors inputs = {Constant(3), Noise({70}), Noise({70})};
  EXPECT_THAT(InLoops(program, inputs, "host"), IsEmpty());
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, PrefetchesTheItemsOfATapeThatFillACacheLine) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto& x) {
    const Tensor mixed = u - 0.1 * Mean(u) + Roll(u, 1);
    return mixed + x[2] * Sin(mixed);
  });
  const auto prefetches = [&](int64_t size, const char* start) {
    const Tensors inputs = {Constant(3), Noise({size}), Noise({})};
    ExpectEnginesAgree(program, inputs);
    return std::ranges::count_if(InLoops(program, inputs, start), [](const std::string& term) {
      return term.find("prefetch list") != std::string::npos;
    });
  };
  const char* const kInKernels = "t";
  const char* const kBetweenKernels = "%";
  EXPECT_EQ(prefetches(5, kInKernels) + prefetches(5, kBetweenKernels), 0);
  EXPECT_EQ(prefetches(500, kInKernels), 0);
  EXPECT_GT(prefetches(500, kBetweenKernels), 1);
  for (const int64_t size : {2003, 5003}) {
    EXPECT_GT(prefetches(size, kInKernels), 0);
    EXPECT_EQ(prefetches(size, kBetweenKernels), 0);
  }
}

TEST(Plan, FusesAChainWithItsPushAndItsReduction) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto& x) { return u + Tanh(u * x[2]) * u; });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({20, 30}), Noise({})}, "kernel"), SizeIs(2));
}

TEST(Plan, MakesNoCopyOfAPaddedField) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto&) {
    const Tensor padded = Pad(Sin(u), {{1, 1}});
    return u + padded(Slice(2, kOpen)) + padded(Slice(kOpen, -2));
  });
  const Names kernels = InLoops(program, {Constant(3), Noise({500})}, "kernel");
  EXPECT_THAT(kernels, Contains(HasSubstr("[502]")).Times(::testing::Le(1)));
  EXPECT_LE(kernels.size(), 4);
}

TEST(Plan, MakesNoCopyForARollAndJoinsAShorterKernel) {
  const Tensors inputs = {Constant(3), Noise({500})};
  const Program rolls = LoopAndGradients([](auto&, auto& u, auto&) { return u * (Roll(u, 1) - Roll(u, -1)); });
  const Program pads = LoopAndGradients(
      [](auto&, auto& u, auto&) { return u + Pad(Sin(u(Slice(1, kOpen)) * u(Slice(kOpen, -1))), {{1, 0}}, 2.0); });
  EXPECT_THAT(InLoops(rolls, inputs, "kernel"), Each(Not(HasSubstr("[499]"))));
  EXPECT_THAT(InLoops(pads, inputs, "kernel").front(), HasSubstr("[500]"));
}

TEST(Plan, MakesNoCopyOfAGridThatIsPaddedWithANumber) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor&, const Tensor& u) {
      const Tensor padded = Pad(u, {{1, 1}, {0, 0}}, 5.0);
      return Minimum(padded(Slice(2, kOpen)), padded(Slice(kOpen, -2))) + u;
    };
    return Tensors{Sum(For(0, x[0], step, x[1]))};
  };
  const Tensors inputs = {Constant(3), Noise({30, 20})};
  EXPECT_THAT(InLoops(program, inputs, "kernel"), SizeIs(1));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
}

TEST(Plan, HandsOnASumRatherThanItsTerms) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor&, const Tensor& u) {
      const Tensor a = Sin(u);
      const Tensor b = Cos(u);
      const Tensor c = Exp(u);
      const Tensor total = Sum(a * b * c);
      return (a + b * u + c) / (1 + total * total);
    };
    return Tensors{For(0, x[0], step, x[1])};
  };
  const Tensors inputs = {Constant(3), Noise({500})};
  EXPECT_THAT(InLoops(program, inputs, "buffer"), Contains(HasSubstr("[1] =")).Times(::testing::Le(2)));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
}

TEST(Plan, ReadsNoRowBeforeItsIndexIsChecked) {
  const Program program = [](const Tensors& x) {
    const Tensor a = Sin(x[0]);
    const Tensor b = Cos(x[0]);
    const Tensor total = Sum(a * b);
    const Tensor row = Take(x[1], Cast(Abs(total) + 1e9, kInt32));
    return Tensors{(a * row + b) * total};
  };
  EXPECT_THAT(RunNatively(program, {Noise({500}), Noise({3, 500})}).status().message(), HasSubstr("out of range"));
}

TEST(Plan, AddsToScatteredPlacesInOneLoop) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor&, const Tensor& p) {
      const Tensor pull = Sin(Take(p, x[2]) - Take(p, x[3]));
      return p + SegmentSum(pull, x[2], 50) - SegmentSum(pull, x[3], 50);
    };
    return Tensors{Grad([&](const Tensor& start) { return Square(For(0, x[0], step, start)); })(x[1])};
  };
  const auto ends = [](const Tensor& noise) { return Cast(Abs(noise) * 49, kInt32); };
  const Tensor noise = Noise({2, 90});
  const Tensors inputs = {Constant(3), Noise({50, 3}) / 10, ends(noise[0]), ends(noise[1])};
  EXPECT_THAT(InLoops(program, inputs, "kernel"), Contains(HasSubstr("[22,3]")).Times(2));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
}

TEST(Plan, SumsThinProductsManyTripsAtATimeAcrossTheRunsOfAnInnerLoop) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor&, const Tensor& h) { return Sin(MatMul(h, x[0]) + h); };
    const auto run = [&](const Tensor& i, const Tensor& h) { return For(0, i % 7, step, step(i, h)); };
    return Tensors{For(0, 20, run, x[1])};
  };
  const Program slopes = [&](const Tensors& x) { return Gradients(program(x)[0], x); };
  const Tensors inputs = {Noise({24, 24}) / 30, Noise({1, 24})};
  EXPECT_THAT(InLoops(slopes, inputs, "product"), Contains(HasSubstr("[24,48,24]")).Times(2));
  EXPECT_TRUE(Succeeds(Trial(program, inputs).CheckReverseMode()));
}

TEST(Plan, TakesAPowerOfAnInvariantOutOfBothLoops) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto& x) { return u * Pow(x[2], x[3]); });
  const Tensors inputs = {Constant(3), Noise({200}), Noise({200}) + 2, Constant(1.7)};
  EXPECT_THAT(InLoops(program, inputs, "t"), Each(Not(HasSubstr("libm"))));
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, JoinsKernelsAroundTheEndOfABlockOfSums) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto& x) { return Sin(u * x[2]); });
  const Tensors inputs = {Constant(130), Noise({200}, kFloat32), Noise({200}, kFloat32) / 4 + 1};
  // One for each loop, and one in the branch.
  EXPECT_THAT(InLoops(program, inputs, "kernel"), SizeIs(3));
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, GoesAlongTheLongAxisOfATallMatrixThatProductsUse) {
  const Program program = LoopAndGradients([](auto&, auto& centres, auto& x) {
    const Tensor closeness = 1 / (1 + Sum(Square(ExpandDims(x[2], 1) - centres), 2));
    const Tensor shares = closeness / Sum(closeness, 1, {.keep_dims = true});
    return MatMul(shares, x[2], {.transpose_a = true}) / ExpandDims(Sum(shares, 0), 1);
  });
  for (const auto& [centres, dtype] : {std::pair(11, kFloat64), std::pair(23, kFloat32)}) {
    const Tensors inputs = {Constant(2), Noise({centres, 3}, dtype), Noise({150, 3}, dtype)};
    EXPECT_THAT(InLoops(program, inputs, "kernel"), Each(Not(HasSubstr("[150,"))));
    ExpectEnginesAgree(program, inputs);
  }
}

TEST(Plan, AddsTheGradientsOfStackedRowsInPlace) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor&, const Tensor& u) {
      Tensors rows;
      for (int row = 0; row < 6; ++row) rows.push_back(Sin(Roll(u[row], row, 0)) * u[(row + 1) % 6]);
      return Stack(rows);
    };
    return Tensors{For(0, 2, step, x[0])};
  };
  const Program slopes = [&](const Tensors& x) { return Gradients(program(x)[0], x); };
  EXPECT_THAT(InLoops(slopes, {Noise({6, 70})}, "t"), Each(Not(HasSubstr(" 5:6 "))));
  EXPECT_TRUE(Succeeds(Trial(program, {Noise({6, 70})}).CheckDerivatives()));
}

TEST(Plan, GathersNothingOnTheWayToAMaximum) {
  const Program program = LoopAndGradients([](auto&, auto& v, auto& x) { return Max(x[2] + v(kNewAxis), 1); });
  const Tensors inputs = {Constant(3), Noise({100}), Noise({100, 100})};
  EXPECT_THAT(InLoops(program, inputs, "t"), Each(Not(::testing::ContainsRegex("load .* t[0-9]+$"))));
}

TEST(Plan, GoesOverPointsOnceAndByColumns) {
  const Program program = LoopAndGradients([](auto&, auto& p, auto& x) {
    const Tensor moved = p + Cross(p, x[2]);
    return moved / Norm(moved, 1, {.keep_dims = true});
  });
  const Tensors inputs = {Constant(3), Noise({500, 3}), Noise({500, 3})};
  EXPECT_THAT(InLoops(program, inputs, "t"), Each(Not(HasSubstr("[3]"))));
  EXPECT_THAT(InLoops(program, inputs, "kernel"), Each(Not(HasSubstr(",500]"))));
  EXPECT_TRUE(Succeeds(Trial(program, inputs).CheckReverseMode()));
}

TEST(Plan, KeepsFewPointsAndSmallGridsByColumns) {
  const Program program = LoopAndGradients([](auto&, auto& p, auto& x) {
    return (p + x[2] * Roll(p, 1, 0)) / Sqrt(1 + Sum(Square(p), -1, {.keep_dims = true}));
  });
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{20, 3}, {20, 6}, {9, 9, 3}}) {
    const Tensors inputs = {Constant(3), Noise(shape), Noise(shape)};
    EXPECT_THAT(InLoops(program, inputs, "kernel"), Contains(::testing::ContainsRegex("(20|81).$")));
    ExpectEnginesAgree(program, inputs);
  }
}

TEST(Plan, GoesOverAFewComponentsOnceWithTheirSums) {
  const Program program = LoopAndGradients([](auto&, auto& f, auto& x) {
    const Tensor weights = Constant({1.0, -1.0, 0.0, 0.5, 0.5, 2.0, 1.0}, {7, 1});
    const Tensor total = Sum(Square(f), 0) + 1;
    return f * x[2] / total + weights * Sum(weights * f, 0) - Max(f, 0);
  });
  const Tensors inputs = {Constant(3), Noise({7, 101}), Noise({7, 101})};
  EXPECT_THAT(InLoops(program, inputs, "kernel"), Each(Not(HasSubstr("[7,101]"))));
  EXPECT_THAT(InLoops(program, inputs, "t"), Each(Not(HasSubstr("load constant"))));
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, LeavesTheComponentsOfALongOrCostlyBodyInLoops) {
  const auto repeated = [](int steps, Tensor (*function)(const Operand&)) {
    return LoopAndGradients([=](auto&, Tensor f, auto&) {
      for (int step = 0; step < steps; ++step) f = function(f - Mean(f, 0));
      return f;
    });
  };
  for (const Program& program : {repeated(1, Sin), repeated(7, Tanh)})
    EXPECT_THAT(InLoops(program, {Constant(3), Noise({12, 83})}, "kernel"), Contains(HasSubstr("[12,83]")));
}

TEST(Plan, StoresNothingForEachPairOfPoints) {
  const Program program = LoopAndGradients([](auto&, auto& p, auto&) {
    const Tensor gaps = p(kNewAxis) - p(kAll, kNewAxis);
    return p + Sum(gaps * Exp(-Sum(gaps * gaps, 2, {.keep_dims = true})), 1);
  });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({200, 3})}, "buffer"), Each(Not(HasSubstr("[200,1]"))));
}

TEST(Plan, GoesOverThePairsOfPointsAndFewSourcesOnceEachWay) {
  const Program program = LoopAndGradients([](auto& i, auto& p, auto& x) {
    const Tensor gaps = p(kAll, kNewAxis) - x[2];
    return p + Sum(ExpandDims(x[3][i], 1) * gaps / (1 + Sum(Square(gaps), 2, {.keep_dims = true})), 1);
  });
  const Tensors inputs = {Constant(3), Noise({256, 2}, kFloat32), Noise({14, 2}, kFloat32), Noise({3, 14}, kFloat32)};
  EXPECT_THAT(InLoops(program, inputs, "kernel [14,256]", "skylake-avx512"), SizeIs(2));
}

TEST(Plan, JoinsNarrowProductsWithTheWorkOnPairs) {
  const Program program = LoopAndGradients(
      [](auto&, auto& p, auto&) { return p + MatMul(Sin(MatMul(p, p, {.transpose_b = true})), p) / 100; });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({100, 2})}, "product"), IsEmpty());
}

TEST(Plan, SumsANarrowAndDeepProductWithTheWorkThatMakesIt) {
  const Program program = LoopAndGradients([](auto&, auto& p, auto& x) {
    const Tensor apart = ExpandDims(p, 1) - p;
    const Tensor weights = 1 / (1 + Sum(apart * apart, -1));
    return MatMul(p, x[2]) + Squeeze(MatMul(ExpandDims(weights, 1), apart), 1) / 100;
  });
  const Tensors inputs = {Constant(3), Noise({53, 3}), Noise({3, 3})};
  EXPECT_THAT(InLoops(program, inputs, "product"), IsEmpty());
  ExpectEnginesAgree(program, inputs);
}

TEST(Plan, KnowsTheShapeThatALargeMaskOfConstantsGives) {
  const Tensor x = Noise({40});
  const auto over_pairs = [](const Tensor& u, const Tensor& mask) {
    return Mean(Gather(ExpandDims(u, 1) * u, ArgWhere(mask)));
  };
  const Program program =
      LoopAndGradients([&](auto&, auto& u, auto&) { return u + over_pairs(u, ExpandDims(Range(40), 1) < Range(40)); });
  EXPECT_THAT(InLoops(program, {Constant(3), x}, "host"), IsEmpty());
  const Tensor mean = (Square(Sum(x)) - Sum(x * x)) / (40 * 39);
  EXPECT_TRUE(Succeeds(Compare(RunNatively(program, {Constant(1), x}).value().back(), x + mean)));
}

TEST(Plan, ChecksTheIndicesOfAMeshBeforeItsLoop) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor&, const Tensor& p) {
      return p + SegmentSum(Sin(Take(p, x[2](kAll, 0))), x[2](kAll, 1), 50);
    };
    return Tensors{Grad([&](const Tensor& start) { return Square(For(0, x[0], step, start)); })(x[1])};
  };
  const Tensors inputs = {Constant(3), Noise({50, 3}), Cast(Abs(Noise({90, 2})) * 49, kInt32)};
  EXPECT_THAT(InLoops(program, inputs, "buffer"), Each(Not(HasSubstr("min="))));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
}

TEST(Plan, LeavesSteadyWorkInTheBranchThatAsksForIt) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensor& h) {
      return If(i == 7, [&] { return h + Take(x[1], x[2])[i]; }, [&] { return h / 2; });
    };
    return Tensors{For(0, x[0], step, x[1][0])};
  };
  const Tensors inputs = {Constant(3), Noise({10, 8}), Cast(Abs(Noise({900})) * 9, kInt32)};
  EXPECT_THAT(InLoops(program, inputs, "kernel"), Contains(HasSubstr("[900,8]")));
}

TEST(Plan, ReadsTheColumnsOfATableAsRows) {
  const Program program =
      LoopAndGradients([](auto& i, auto& h, auto& x) { return h * Take(x[2], i, 1) + x[2](kAll, i); });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({100}), Noise({100, 7})}, "t"), Each(Not(HasSubstr("[7]"))));
}

TEST(Plan, TakesASoftmaxAFewRowsAtATime) {
  const Program program = LoopAndGradients([](auto&, auto& u, auto& x) { return Softmax(u * x[2]); });
  const Tensors inputs = {Constant(3), Noise({301, 200}), Noise({200})};
  EXPECT_THAT(InLoops(program, inputs, "tiles"), Contains(HasSubstr("window")));
  EXPECT_TRUE(Succeeds(Trial(program, inputs).CheckReverseMode()));
}

// A pass over all 5000 rows in each trip would make the loop quadratic.
TEST(Plan, AddsIntoOneRowOfAnInvariant) {
  const Program program = LoopAndGradients([](auto& i, auto& h, auto& x) {
    return If(i % 2 == 0, [&] { return Sin(h) * x[2][i]; }, [&] { return h + Take(x[2], i * 3); });
  });
  const Tensors inputs = {Constant(3), Noise({100}), Noise({5000, 100})};
  EXPECT_THAT(InLoops(program, inputs, "kernel"), Each(HasSubstr("[100]")));
  EXPECT_THAT(InLoops(program, inputs, "copy"), IsEmpty());
}

TEST(Plan, TakesFunctionsOfATableOutOfTheBackwardLoop) {
  const Program program = LoopAndGradients([](auto& i, auto& h, auto& x) {
    const auto inner = [&](const Tensor& j, const Tensor& v) { return Sin(v) * Exp(x[2])[i + j] + x[2][7]; };
    const auto flat = [&] { return h * Reshape(Transpose(x[2]), {5000, 100})[i]; };
    return If(i % 2 == 0, [&] { return For(0, i, inner, h); }, flat);
  });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({100}), Noise({5000, 100})}, "kernel"), Each(HasSubstr("[100]")));
}

TEST(Plan, ReadsATableBeforeItIsUpdatedWhicheverWasTracedFirst) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor& i, const Tensor& h, const Tensor& table, const Tensor& list) {
      const Tensor next_table = SetRow(table, i, h);
      const Tensor next_list = PushBack(list, h);
      return std::tuple(Sin(table[i / 2]) + GetItem(list, i / 2), next_table, next_list);
    };
    return Tensors{std::get<0>(For(0, x[0], step, std::tuple(x[1], x[2], PushBack(EmptyList(kFloat64, {100}), x[1]))))};
  };
  const Tensors inputs = {Constant(9), Noise({100}), Noise({5000, 100})};
  EXPECT_THAT(InLoops(program, inputs, "kernel"), Each(HasSubstr("[100]")));
  EXPECT_THAT(InLoops(program, inputs, "copy"), IsEmpty());
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
}

TEST(Plan, StoresOnlyTheRowsThatAnInnerLoopReads) {
  const Program program = LoopAndGradients([](auto& i, auto& table, auto& x) {
    const auto mix = [&](const Tensor& j, const Tensor& h) { return Sin(h * table[i - j]); };
    return SetRow(table, i + 1, For(0, i, mix, x[2]));
  });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({500, 100}), Noise({100})}, "kernel"), Each(HasSubstr("[100]")));
}

TEST(Plan, AddsIntoASmallTableInMemory) {
  const Program program = LoopAndGradients([](auto& i, auto& h, auto& x) { return Sin(h) * x[2][i]; });
  const Tensors inputs = {Constant(40), Noise({}), Noise({40})};
  EXPECT_THAT(InLoops(program, inputs, "store buffer"), SizeIs(1));
  EXPECT_THAT(InLoops(program, inputs, "kernel"), IsEmpty());
}

TEST(Plan, SharesOutAVectorOfPrimeLength) {
  const Program program = [](const Tensors& x) {
    const Tensor padded = Pad(Sin(x[0]), {{3, 2}});
    return Tensors{Sum(Exp(x[0])), padded(Slice(5, kOpen)) * Cos(padded(Slice(kOpen, -5)))};
  };
  for (const DType dtype : {kFloat32, kFloat64}) {
    const Tensors inputs = {Noise({100'003}, dtype)};
    const auto lowered =
        internal::native::LowerAndPlan(*Optimized(program, inputs), {.threads = 2, .is_standalone = true});
    EXPECT_THAT(lowered.value().program.ToString(), HasSubstr("kernel [100003] in "));
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
  }
}

// No two trips add to the same row, so there is no long sum to keep accurate.
TEST(Plan, AddsIntoEachTripsOwnRowInFloat32) {
  const Program program = LoopAndGradients([](auto& i, auto& h, auto& x) { return Sin(h) * x[2][i]; });
  const Tensors inputs = {Constant(3), Noise({100}, kFloat32), Noise({500, 100}, kFloat32)};
  EXPECT_THAT(InLoops(program, inputs, "kernel"), Each(HasSubstr("[100]")));
}

TEST(Plan, PassesOverASharedTableOnlyAtTheEndOfABlock) {
  const Program program = LoopAndGradients([](auto& i, auto& h, auto& x) { return Sin(h) * x[2][i % 7]; });
  const Tensors inputs = {Constant(3), Noise({100}, kFloat32), Noise({500, 100}, kFloat32)};
  // A pass over the table in the other branch would make the loop quadratic.
  const Names kernels = InLoops(program, inputs, "kernel");
  EXPECT_THAT(kernels, Contains(Not(HasSubstr("[100]"))).Times(1));
}

TEST(Plan, UpdatesRowsOfItsStateInPlace) {
  const Program program =
      LoopAndGradients([](auto& i, auto& rows, auto&) { return SetRow(rows, i + 1, Sin(rows[i])); });
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({5000, 100})}, "kernel"), Each(HasSubstr("[100]")));
}

TEST(Plan, NeverCopiesTheListsOfAScanOrOfANest) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor& row, const Tensor& h) {
      const Tensor next =
          While([](const Tensor& y) { return Sum(y * y) > 1; }, [](const Tensor& y) { return Sin(y) / 2; }, h + row);
      return std::pair(next, next);
    };
    return Gradients(Scan(step, x[0], x[1]).second, x);
  };
  for (const char* word : {"copy", "host"})
    EXPECT_THAT(InLoops(program, {Noise({50, 70}), Noise({70})}, word), IsEmpty());
}

TEST(Plan, KeepsListsRawWhenTheirLengthIsUnknown) {
  const Program program = [](const Tensors& x) {
    const auto record = [](const Tensor&, const Tensor& h, const Tensor& path) {
      return std::tuple(Sin(h), PushBack(path, h));
    };
    const Tensor path = StackList(std::get<1>(For(0, x[0], record, std::tuple(x[1], EmptyList(kFloat64, {3})))));
    return Tensors{Gradient(path * path, x[1])};
  };
  EXPECT_THAT(InLoops(program, {Constant(3), Noise({3})}, "host"), IsEmpty());
  EXPECT_TRUE(Succeeds(Trial(program, {Constant(3), Noise({3})}).CheckReverseMode()));
}

TEST(Plan, SumsAWeightsGradientManyTripsAtATime) {
  const Program program = LoopAndGradients([](auto&, auto& h, auto& x) { return Tanh(MatMul(h, x[2])); });
  const Tensors inputs = {Constant(3), Noise({1, 40}), Noise({40, 40})};
  EXPECT_THAT(InLoops(program, inputs, "product"), Contains(HasSubstr("[40,48,40]")));
  EXPECT_THAT(InLoops(program, inputs, "product"), Each(Not(HasSubstr("packed"))));
  EXPECT_THAT(InLoops(program, inputs, "kernel"), IsEmpty());
}

TEST(Plan, ReadsAVariableOnceUnlessTheLoopWritesIt) {
  for (const bool writes : {false, true}) {
    Graph graph;
    const GraphScope scope(graph);
    const Variable w("w", 2.0);
    const auto step = [&](const Tensor&, const Tensor& y) {
      if (writes) w.AssignAdd(1.0);
      return y * w.Read();
    };
    const Tensor y = Output("y", For(0, 3, step, 1.0));
    const RunPlan plan = Session(graph, {.engine = Engine::kNative}).Prepare({}, {"y"}).value();
    EXPECT_EQ(std::ranges::count(plan.fallbacks, "ReadVariableOp", &RunPlan::Fallback::op), writes ? 0 : 1);
    EXPECT_FALSE(std::ranges::any_of(plan.fallbacks, &RunPlan::Fallback::in_loop));
    EXPECT_EQ(Fetch(graph, y, {}, {"w/init"}).Item<double>().value(), writes ? 3 * 4 * 5 : 8);
  }
}

// Each list is pushed in one branch of an If, but not of the same If.
TEST(Plan, KeepsApartTheLengthsOfListsThatGrowOnDifferentTrips) {
  const Program program = [](const Tensors& x) {
    const auto push_if = [&](const Tensor& wanted, const Tensor& list) {
      return If(wanted, [&] { return PushBack(list, x[1]); }, [&] { return list; });
    };
    const auto step = [&](const Tensor& i, const Tensor& p, const Tensor& q) {
      return std::tuple(push_if(i % 2 == 0, p), push_if(i % 3 == 0, q));
    };
    const auto [p, q] = For(0, x[0], step, std::tuple(EmptyList(kFloat64, {3}), EmptyList(kFloat64, {3})));
    return Tensors{StackList(p), StackList(q)};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Constant(12), Noise({3})})));
}

TEST(Plan, CopiesStateThatIsSwapped) {
  const Program program = [](const Tensors& x) {
    const auto [a, b] = For(
        0, 3, [](const Tensor&, const Tensor& p, const Tensor& q) { return std::tuple(Flip(q), p + q); },
        std::tuple(x[0], x[1]));
    return Tensors{a, b, a, x[0]};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({100}), Noise({100})})));
}

TEST(Compile, RefusesAnUnknownCpu) {
  EXPECT_TRUE(Fails(RunNatively([](const Tensors& x) { return x; }, {Noise({})}, "abacus").status(), "'abacus'"));
}

}  // namespace
}  // namespace loopgrad::testing
