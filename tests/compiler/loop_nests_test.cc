// Kernels, products and solves at the sizes where their code changes, against the interpreter's kernels.

#include <array>
#include <cmath>
#include <thread>

#include "gtest/gtest.h"
#include "loopgrad/compiler/support/threads.h"
#include "tests/compiler/compiling.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

TEST(Kernels, ReduceColumnsInStrips) {
  const Program program = [](const Tensors& x) {
    const Tensor sums = x[0] + ExpandDims(x[1], 1);
    return Tensors{Max(sums, 0),       Sum(sums * x[0], 0),      sums,
                   Any(x[0] > 0.9, 0), Min(Roll(x[0], 1, 1), 0), Max(Log(x[0] + 0.99), 0)};
  };
  for (const auto& [rows, columns] :
       {std::pair(9, 11), std::pair(50, 37), std::pair(300, 70), std::pair(21, 1000), std::pair(40, 123)}) {
    for (const DType dtype : {kFloat32, kFloat64})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({rows, columns}, dtype), Noise({rows}, dtype)}))) << rows;
  }
}

TEST(Kernels, CutUpAnOddLastStepThatMayBranch) {
  const Program program = [](const Tensors& x) {
    const Tensor waves = Sin(x[0] - Roll(x[0], 1, 1)) * Pow(Abs(x[0]), x[1]);
    return Tensors{waves, Sum(waves, 1), Sum(Cos(x[0]), 0)};
  };
  for (const int columns : {13, 27, 59, 251}) {
    for (const DType dtype : {kFloat32, kFloat64})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({14, columns}, dtype), Constant(0.7, dtype)}))) << columns;
  }
}

TEST(Kernels, WriteOutAFewComponents) {
  const Program program = [](const Tensors& x) {
    const Tensor weights = ExpandDims(Cast(Range(Size(x[0](kAll, 0))) % 3 - 1, x[0].dtype()), 1);
    const Tensor shares = Exp(x[0] - Max(x[0], 0));
    const Tensor flows = Roll(shares, 1, 0) / Sum(shares, 0) + Roll(x[0], 1, 1) * Sum(weights * x[0], 0);
    return Tensors{flows, Sum(flows, 1), Min(flows), Any(flows > 1, 0), Sum(Cast(x[0] > Mean(x[0], 0), kInt32), 0)};
  };
  for (const auto& [count, length] : {std::pair(2, 64), std::pair(5, 101), std::pair(12, 77), std::pair(9, 20'011)}) {
    for (const DType dtype : {kFloat32, kFloat64})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({count, length}, dtype)}))) << count;
  }
}

TEST(Kernels, ReduceShortRowsInBands) {
  const Program program = [](const Tensors& x) {
    const Tensor sums = x[0] + x[1];
    return Tensors{Max(sums, 1), Sum(Roll(x[0], 1, 0) * x[1], 1) + Min(Log(x[0] + 0.99), 1), Any(Flip(x[0]) > 0.9, 1)};
  };
  for (const auto& [rows, columns] : {std::pair(32, 11), std::pair(33, 40), std::pair(103, 100), std::pair(70, 17)}) {
    for (const DType dtype : {kFloat32, kFloat64}) {
      const Tensors inputs = {Noise({rows, columns}, dtype), Noise({columns}, dtype)};
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs))) << rows;
    }
  }
}

TEST(Kernels, ScatterShortRowsInBands) {
  const Program program = [](const Tensors& x) {
    const Tensor sorted = Sort(x[1]);
    const Tensor column = x[0](kAll, 0);
    return Tensors{SegmentSum(x[0], sorted, 9) - SegmentSum(x[0], x[1], 9), SegmentSum(column, x[1], 9),
                   SegmentMax(x[0], sorted, 9), SegmentMin(column, x[1], 9)};
  };
  for (const auto& [rows, columns] : {std::pair(32, 3), std::pair(101, 2), std::pair(70, 8), std::pair(67, 1)}) {
    const Tensor labels = Cast(4 * Noise({rows}) + 4, kInt32);
    for (const DType dtype : {kFloat32, kFloat64})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({rows, columns}, dtype), labels}))) << rows;
  }
}

TEST(Kernels, ScatterIntoASmallTableAndKeepItsNegativeZeros) {
  const Program program = [](const Tensors& x) { return Tensors{ScatterAdd(x[0], x[1], x[2])}; };
  const Tensors inputs = {Constant({1.0, 2.0, -0.0}, {3}), Cast(Noise({301, 1}) > 0, kInt32), Noise({301})};
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
  EXPECT_TRUE(std::signbit(ElementsOf(RunNatively(program, inputs).value()[0])[2]));
}

TEST(Kernels, ReduceTheGatheredNeighboursOfEachRow) {
  const Program program = [](const Tensors& x) {
    const Tensor ways = Take(x[0], x[1]) + x[2];
    const Tensor best = Min(ways, 1, {.keep_dims = true});
    return Tensors{best, Sum(Exp(best - ways), 1), Sum(ways * x[2], 0), Log(1 + Exp(Take(x[0], x[1](kAll, 0))))};
  };
  const Program with_ways = [&](const Tensors& x) { return Tensors{program(x)[0], Take(x[0], x[1])}; };
  for (const auto& [rows, neighbours] : {std::pair(17, 5), std::pair(100, 6), std::pair(77, 7), std::pair(64, 8)}) {
    const Tensor indices = Cast(10 * Noise({rows, neighbours}) + 10, kInt32);
    for (const DType dtype : {kFloat32, kFloat64}) {
      const Tensors inputs = {Noise({21}, dtype), indices, Noise({rows, neighbours}, dtype)};
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs))) << neighbours;
      EXPECT_TRUE(Succeeds(AgreesWithKernels(with_ways, inputs))) << neighbours;
    }
  }
}

TEST(Kernels, HaveStencilsAtTheEdgesAndInTheInterior) {
  const Program program = [](const Tensors& x) {
    const Tensor& u = x[0];
    const Tensor walled = Pad(u, {{2, 1}, {0, 0}, {0, 0}}, 3.0);
    const Tensor around =
        Roll(u, 1, 0) + Roll(u, -2, 1) * Roll(u, 1, 2) - walled(Slice(3, kOpen)) * walled(Slice(kOpen, -3));
    return Tensors{around, Sum(around), Sum(around, 0), Max(around, 2), Sum(Roll(u, -1, 1), 1)};
  };
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{4, 8, 9}, {13, 9, 20}, {8, 30, 5}, {41, 40, 50}})
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise(shape)}))) << shape[0];
}

TEST(Kernels, ShareOutTheFewLongRowsOfAStencil) {
  const Program program = [](const Tensors& x) {
    const Tensor around = x[0] * (Roll(x[0], 1, 0) + Roll(x[0], -1, 0));
    return Tensors{Sum(around), around};
  };
  const Program sum_alone = [&](const Tensors& x) { return Tensors{program(x)[0]}; };
  for (const int64_t columns : {20'000, 30'001}) {
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({8, columns})}))) << columns;
    EXPECT_TRUE(Succeeds(AgreesWithKernels(sum_alone, {Noise({8, columns})}))) << columns;
  }
}

TEST(Kernels, TakeTwoVectorsAtOnceThroughALongChain) {
  const Program program = [](const Tensors& x) {
    const Tensor chain = Sqrt(Exp(x[0] / (2 + Roll(x[0], 1, 1))) + Roll(x[0], -1, 0) * x[0] + 1) / (3 + x[0]);
    return Tensors{chain, Sum(chain, 1), Max(chain)};
  };
  for (const auto& [rows, columns] : {std::pair(9, 32), std::pair(10, 41), std::pair(3, 79), std::pair(1, 1000)}) {
    for (const DType dtype : {kFloat32, kFloat64})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({rows, columns}, dtype)}))) << columns;
  }
}

TEST(Products, OfMatricesThatAreTransposedInRegisters) {
  const Program program = [](const Tensors& x) {
    const Tensor a = Sin(x[0]);
    const Tensor square = MatMul(a, a * x[0], {.transpose_b = true});
    return Tensors{MatMul(a, square, {.transpose_a = true}), Transpose(Tril(square, -1)) + square, Transpose(a) * 2};
  };
  for (const auto& [rows, columns] :
       {std::pair(3, 3), std::pair(3, 8), std::pair(7, 3), std::pair(5, 11), std::pair(7, 7), std::pair(8, 5)}) {
    for (const DType dtype : {kFloat32, kFloat64})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({rows, columns}, dtype)}))) << rows << " by " << columns;
  }
}

TEST(Products, OfEveryShapeAndOrder) {
  const std::vector<std::array<int64_t, 3>> extents = {
      {1, 9, 1},      {6, 6, 6},    {7, 1, 33},  {1, 40, 70}, {70, 40, 1}, {2, 33, 9},  {13, 17, 19}, {9, 700, 35},
      {230, 65, 100}, {11, 11, 11}, {5, 22, 23}, {40, 3, 37}, {3, 4, 90},  {50, 2, 3},  {45, 33, 3},  {33, 400, 2},
      {1, 52, 75},    {1, 9, 90},   {2, 9, 45},  {3, 70, 3},  {1, 17, 4},  {4, 301, 2}, {2, 4000, 1}};
  for (const auto& [rows, depth, columns] : extents) {
    const DType dtype = depth % 2 == 0 ? kFloat32 : kFloat64;
    const Program program = [](const Tensors& x) {
      return Tensors{MatMul(x[0], x[1]) + x[4], MatMul(x[2], x[1], {.transpose_a = true}),
                     MatMul(x[0], x[3], {.transpose_b = true})};
    };
    const Tensors inputs = {Noise({rows, depth}, dtype), Noise({depth, columns}, dtype), Noise({depth, rows}, dtype),
                            Noise({columns, depth}, dtype), Noise({columns}, dtype)};
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs))) << rows << "x" << depth << "x" << columns;
  }
}

TEST(Products, HaveOneValueWhateverTheyAreAddedTo) {
  const Program program = [](const Tensors& x) {
    return Tensors{Sqrt(MatMul(x[0], x[1]) + MatMul(x[2], x[1])), 1 / MatMul(x[3], -Abs(x[1]))};
  };
  for (const int64_t n : {4, 50}) {
    const Tensor left = Noise({n, 3});
    const Tensors results = RunNatively(program, {left, Noise({3, n}), -left, ZerosLike(left)}).value();
    EXPECT_EQ(ElementsOf(results[0]), std::vector<double>(n * n, 0));
    EXPECT_EQ(ElementsOf(results[1]), std::vector<double>(n * n, HUGE_VAL));
  }
}

TEST(Products, OfBatchesAndIntegers) {
  const Program program = [](const Tensors& x) {
    return Tensors{MatMul(x[0], x[1]), MatMul(Cast(x[0] * 9, kInt32), Cast(x[1] * 9, kInt32))};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({4, 1, 30, 40}), Noise({3, 40, 50})})));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({2, 3, 3}), Noise({3, 2})})));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({50, 2, 3}), Noise({50, 3, 4})})));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({2, 1, 40, 3}), Noise({3, 3, 35})})));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({2, 1, 40, 35}), Noise({3, 35, 2})})));
}

TEST(Products, WithAnOperandPackedBeforeTheLoop) {
  const Program program = [](const Tensors& x) {
    return Tensors{
        For(0, 3, [&](const Tensor&, const Tensor& h) { return Tanh(MatMul(h, x[1], {.transpose_b = true})); }, x[0])};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({5, 75}), Noise({75, 75})})));
}

TEST(Products, WithAnInvariantOfAnOddSizeOnEitherSide) {
  const Program program = [](const Tensors& x) {
    const auto step = [&](const Tensor&, const Tensor& rows, const Tensor& columns) {
      return std::tuple(Sin(MatMul(rows, x[2])),
                        Sin(MatMul(x[2], columns) + MatMul(x[2], columns, {.transpose_a = true})));
    };
    const auto [rows, columns] = For(0, 2, step, std::tuple(x[0], x[1]));
    return Tensors{rows, columns};
  };
  for (const int64_t n : {13, 39, 50, 135})
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({1, n}), Noise({n, 3}), Noise({n, n}) / 4}))) << n;
}

// The trip counts lie below, at and above the number that is collected for one product.
TEST(Products, SummedOverManyTrips) {
  const Program program = [](const Tensors& x) {
    const auto add_row = [&](const Tensor& i, const Tensor& sum) {
      const Tensor rows = Sin(x[0] * Cast(i, kFloat64));
      return sum + MatMul(rows, rows + 1, {.transpose_a = true}) + 0.5;
    };
    return Tensors{For(0, x[2], add_row, x[1])};
  };
  for (const int trips : {0, 5, 24, 61}) {
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({2, 30}), Noise({30, 30}), Constant(trips)}))) << trips;
  }
}

TEST(Kernels, ReduceAlongAnyAxes) {
  const Program program = [](const Tensors& x) {
    return Tensors{Sum(Exp(x[0]), 0), Max(x[0], 1), Min(x[0], 2), Sum(x[0] * x[0]), Sum(x[0], {0, 2}), ArgMax(x[0], 1)};
  };
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{3, 5, 7}, {33, 41, 3}, {2, 3, 131}, {61, 50, 37}}) {
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise(sizes)}))) << sizes[0];
  }
}

TEST(Kernels, FoldWholeAndPartGroupsOfRows) {
  const Program program = [](const Tensors& x) {
    const Tensor counts = Cast(9 * x[0], kInt32);
    return Tensors{Sum(x[0], 2),   Max(x[0], 2),       Min(x[0] * x[1], {1, 2}),           Sum(x[0] * x[1]),
                   Sum(counts, 2), Any(counts > 7, 2), Sum(Transpose(x[0], {1, 0, 2}), 2), Sum(x[1]) + Max(x[1])};
  };
  for (const auto [rows, length] :
       std::vector<std::array<int64_t, 2>>{{8, 16}, {13, 33}, {41, 50}, {16, 100}, {9, 21}}) {
    for (const DType dtype : {kFloat32, kFloat64}) {
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({3, rows, length}, dtype), Noise({length}, dtype)})))
          << rows << "x" << length;
    }
  }
}

TEST(Kernels, KeepTheirSumsWhileTheyCallTheLibrary) {
  const Program program = [](const Tensors& x) { return Tensors{Sum(Sin(x[0]), 1)}; };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {1e7 * Noise({24, 40})})));
}

TEST(Kernels, GatherAndStoreWholePoints) {
  const Program program = [](const Tensors& x) {
    const Tensor ends = Cast(14 * (x[1] + 1), kInt32);
    const Tensor spring = Take(x[0], ends(kAll, 0)) - Take(x[0], ends(kAll, 1));
    const Tensor pull = spring * Sqrt(Sum(Square(spring), 1, {.keep_dims = true}));
    return Tensors{pull, SegmentSum(pull, ends(kAll, 0), 30), x[0] / Sum(Exp(Flip(x[0], 0)), 1, {.keep_dims = true})};
  };
  for (const int64_t width : {2, 3, 4, 5}) {
    for (const DType dtype : {kFloat32, kFloat64})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({30, width}, dtype), Noise({77, 2})}))) << width;
  }
}

TEST(Kernels, TakeAFewKnownPartsAsSlices) {
  const Program program = [](const Tensors& x) {
    const auto turned = [](const Tensor& points) { return Sin(Take(points * points, {1, 2, 1}, 1)); };
    return Tensors{turned(x[0]), Grad(turned)(x[0]), Take(Transpose(x[0]), Constant<int32_t>({2, 0, 0, 1}, {2, 2}))};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({53, 3})})));
  const Program beyond = [](const Tensors& x) { return Tensors{Take(x[0], {1, 3}, 1)}; };
  EXPECT_TRUE(Fails(RunNatively(beyond, {Noise({53, 3})}).status(), "out of range"));
}

TEST(Kernels, CastToIntegersThatSaturate) {
  const Program program = [](const Tensors& x) { return Tensors{Cast(x[0], kInt32), Cast(x[0], kInt64)}; };
  const Tensor edges = Constant<double>({-2.7, 0.9, NAN, HUGE_VAL, -HUGE_VAL, 0x1p31, 0x1p31 - 0.5, -0x1p31,
                                         -0x1p31 - 1, 0x1p63, -0x1p63, 0x1p62, -1e300},
                                        {13});
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const int copies : {1, 9})
      EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Tile(Cast(edges, dtype), {copies})}))) << copies;
  }
}

TEST(Kernels, AccumulateAlongAnAxis) {
  const Program program = [](const Tensors& x) {
    return Tensors{Cumsum(x[0], 0), Cumsum(Sin(x[0]), 1, {.exclusive = true}), Cumsum(x[0] + 1, 1, {.reverse = true}),
                   Cumsum(x[0] + 1, 0, {.exclusive = true, .reverse = true})};
  };
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{1, 7}, {5, 6}, {37, 11}, {8, 50}, {41, 3}}) {
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise(sizes)}))) << sizes[0];
  }
}

TEST(Kernels, ReadThroughPadsSlicesAndFlips) {
  const Program program = [](const Tensors& x) {
    const Tensor padded = Pad(x[0], {{2, 1}, {1, 19}});
    return Tensors{padded(Slice(1, kOpen), Slice(kOpen, -1)) * padded(Slice(kOpen, -1), Slice(1, kOpen)),
                   Transpose(padded) + 1,
                   Flip(padded, 1)(Slice(kOpen, kOpen, 2), Slice(3, kOpen, 3)),
                   Sum(padded, 0),
                   Pad(x[0] > 0, {{0, 1}, {3, 0}}, false),
                   Pad(x[0], {{1, 0}, {0, 1}}, 2.5)};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({9, 37})})));
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({130, 128}, kFloat32)})));
}

TEST(Kernels, GiveEqualElementsEqualResultsFromTheLibrary) {
  const Program program = [](const Tensors& x) { return Tensors{Pow(x[0], x[1]) + Log1p(x[0]) + Tan(x[0])}; };
  for (const int64_t size : {3, 9, 17, 65, 203}) {
    const Tensors inputs = {Full({size}, 0.7310585), Constant(1.37)};
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, inputs)));
    const std::vector<double> results = ElementsOf(RunNatively(program, inputs).value()[0]);
    EXPECT_EQ(results, std::vector(size, results[0]));
  }
}

TEST(Kernels, LetAStencilsStatesChangePlaces) {
  const Program program = [](const Tensors& x) {
    const auto step = [](const Tensor& /*i*/, const Tensor& u, const Tensor& before) {
      return std::tuple(Sin(Roll(u, 1, 0) + Roll(u * u, -1, 1)) - 0.5 * before, u);
    };
    const auto twice = [&](const Tensor& i, const Tensor& u) {
      const auto [now, before] = For(0, x[1] + i, step, std::tuple(u, x[0]));
      return Roll(now, 2, 1) + before;
    };
    return Tensors{Sum(For(0, 2, twice, x[0]), 0)};
  };
  for (const int trips : {0, 1, 4})
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({9, 13}), Constant(trips)})));
}

TEST(Kernels, OverPairsOfPoints) {
  const Program program = [](const Tensors& x) {
    const Tensor apart = x[0](kNewAxis) - x[0](kAll, kNewAxis);
    const Tensor pull = apart * Exp(-Sum(apart * apart, 2, {.keep_dims = true}));
    return Tensors{Sum(pull, 0), Sum(pull * pull, 1)};
  };
  EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({45, 3})})));
}

TEST(Kernels, KeepALongFloat32SumGrowing) {
  const Tensors sum =
      RunNatively([](const Tensors& x) { return Tensors{Sum(Full({1 << 26}, x[0]))}; }, {Constant(1.0F)}).value();
  EXPECT_EQ(sum[0].Item<float>().value(), 1 << 26);
}

TEST(Systems, AreSolvedWithAndWithoutPivoting) {
  const Program program = [](const Tensors& x) {
    const Tensor positive = MatMul(x[0], x[0], {.transpose_b = true}) + x[2];
    const Tensor factor = Cholesky(positive);
    return Tensors{Solve(x[0], x[1]), Solve(positive + 9 * x[2], x[1]), Solve(Flip(x[2]), x[1]),
                   CholeskySolve(factor, x[1]), Cholesky(-positive)};
  };
  for (const int64_t order : {1, 2, 5, 8, 13}) {
    EXPECT_TRUE(Succeeds(AgreesWithKernels(program, {Noise({order, order}), Noise({order, 3}), Eye(order)}))) << order;
  }
}

// A seeded matrix in which one row repeats another.
Tensor WithEqualRows(int64_t order, DType dtype, int trial) {
  const int64_t first = trial % order;
  const int64_t second = (first + 1 + trial / order % (order - 1)) % order;
  // With a heavy diagonal, no row need be exchanged before the two meet.
  const Tensor a = Noise({order, order}, dtype) + trial % 2 * order * Eye(order, dtype);
  return SetRow(a, second, a[first]);
}

TEST(Systems, OfFewRowsGoAlongTheirBatch) {
  const Program program = [](const Tensors& x) {
    const Tensor positive = MatMul(x[0], x[0], {.transpose_b = true}) + x[2];
    return Tensors{Solve(x[0], x[1]), Inverse(x[0]),   Det(x[0]), Cholesky(positive), SolveTriangular(positive, x[1]),
                   Cholesky(x[0]),    Det(Floor(x[0]))};
  };
  for (const int64_t order : {1, 2, 3, 4}) {
    for (const int64_t count : {9, 70})
      EXPECT_TRUE(
          Succeeds(AgreesWithKernels(program, {Noise({count, order, order}), Noise({count, order, 2}), Eye(order)})))
          << count << "x" << order;
  }
  const Program inverse = [](const Tensors& x) { return Tensors{Inverse(x[0])}; };
  EXPECT_TRUE(Fails(RunNatively(inverse, {SetRow(Noise({70, 3, 3}), 41, Ones({3, 3}))}).status(), "not invertible"));
}

TEST(Systems, RefuseEqualRowsAtEverySize) {
  for (const int64_t order : {2, 3, 5, 8, 9, 20, 48, 70}) {
    for (const DType dtype : {kFloat32, kFloat64}) {
      if (order > 48 && dtype == kFloat32) continue;  // The blocked kernel's error may then pass for a pivot.
      const Tensor side = Ones({order, 1}, dtype);
      const Graph graph = TraceProgram([](const Tensors& x) { return Tensors{Solve(x[0], x[1]), Inverse(x[0])}; },
                                       {Eye(order, dtype), side});
      for (const Engine engine : kEngines) {
        Session session(graph, {.engine = engine});
        for (int trial = 0; trial < 100; ++trial) {
          const Feeds feeds = NumberedFeeds("x", {WithEqualRows(order, dtype, trial), side});
          ASSERT_TRUE(Fails(session.Run(feeds, {trial % 3 == 0 ? "y1" : "y0"}).status(), "not invertible"))
              << order << " " << engine << " " << trial;
        }
      }
    }
  }
}

// Rounding decides whether the last pivot of such a matrix is positive, and must do so alike.
TEST(Systems, FactorASingularMatrixAsTheInterpreterDoes) {
  const Program program = [](const Tensors& x) { return Tensors{Cholesky(x[0])}; };
  for (const int64_t order : {2, 3, 5, 8, 20, 40}) {
    for (const DType dtype : {kFloat32, kFloat64}) {
      const Graph graph = TraceProgram(program, {Eye(order, dtype)});
      Session session(graph, {.engine = Engine::kNative});
      for (int trial = 0; trial < 100; ++trial) {
        const Tensor root = WithEqualRows(order, dtype, trial);
        const Tensor a = MatMul(root, root, {.transpose_b = true});
        const Tensor factor = session.Run({{"x0", a}}, {"y0"}).value()[0];
        ASSERT_TRUE(Succeeds(Compare(factor, Cholesky(a), Tolerance{0, 0}))) << order << " " << trial;
      }
    }
  }
  const Tensor factor = RunNatively(program, {Full({2, 2}, 49.0)}).value()[0];
  EXPECT_TRUE(IsNan(factor(1, 1)).Item<bool>().value());
}

TEST(Threads, RunEachPartOnceForAnyNumberOfCallers) {
  const auto call_often = [] {
    std::array<int, 3> runs = {};
    int* const counts = runs.data();
    for (int round = 0; round < 2000; ++round) {
      internal::native::LoopgradRunParts(
          [](const void* inputs, int64_t part) { ++(*static_cast<int* const*>(inputs))[part]; },
          static_cast<const void*>(&counts), runs.size());
    }
    EXPECT_EQ(runs, (std::array{2000, 2000, 2000}));
  };
  const std::jthread other(call_often);
  call_often();
}

}  // namespace
}  // namespace loopgrad::testing
