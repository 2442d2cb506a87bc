// Decompositions, sparse matrices and sorting, against what defines them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

Tensor Wavy(const Shape& shape) { return Sin(Square(Counting(shape))); }

TEST(Decompositions, MultiplyBackToTheMatrix) {
  for (const Shape& shape : {Shape{4, 3}, Shape{2, 3, 5}}) {
    const Tensor a = Wavy(shape);
    const auto [q, r] = Qr(a);
    EXPECT_TRUE(Succeeds(Compare(MatMul(q, Triu(r)), a)));
    const auto [u, s, v] = Svd(a);
    EXPECT_TRUE(Succeeds(Compare(MatMul(MatMul(u, Diag(s)), v, {.transpose_b = true}), a)));
    const Tensor gram = MatMul(a, a, {.transpose_b = true});
    const auto [values, vectors] = Eigh(Tril(gram));
    EXPECT_TRUE(Succeeds(Compare(MatMul(gram, vectors), vectors * ExpandDims(values, -2))));
  }
  EXPECT_TRUE(Is(Svd(Of({2, 2}, {1, kNan, 0, 1})).s, {kNan, kNan}));
}

TEST(Decompositions, HaveTheSlopesOfSmoothFunctionsAtRepeatedValues) {
  const Program rotation = [](const Tensors& x) {
    const auto [u, s, v] = Svd(x[0]);
    return Tensors{MatMul(u, v, {.transpose_b = true}), Sum(Log(s))};
  };
  EXPECT_TRUE(Succeeds(Trial(rotation, {Eye(3)}).CheckReverseMode()));
  const Program projector = [](const Tensors& x) {
    const auto [values, vectors] = Eigh(x[0]);
    const Tensor lowest = vectors(kAll, Slice(0, 2));
    return Tensors{MatMul(lowest, lowest, {.transpose_b = true}), Sum(Exp(values))};
  };
  EXPECT_TRUE(Succeeds(Trial(projector, {Eye(3) + Ones({3, 3})}).CheckReverseMode()));
}

Tensors Full(std::string_view op, const Tensor& a) {
  return internal::ApplyOp(op, {a}, {{"full_matrices", true}}).all();
}

TEST(Decompositions, WithFullBasesHaveTheDerivativesOfEveryColumn) {
  for (const char* op : {"Qr", "Svd"}) {
    const Program factors = [&](const Tensors& x) { return Full(op, x[0]); };
    for (const Shape& shape : {Shape{5, 2}, Shape{2, 3, 5}})
      EXPECT_TRUE(Succeeds(Trial(factors, {Wavy(shape)}).CheckDerivatives())) << op;
    for (const Shape& shape : {Shape{4, 2}, Shape{2, 4}})
      EXPECT_TRUE(Succeeds(Trial(factors, {Wavy(shape)}, Declared::kRanks).CheckReverseMode())) << op;
    const Program of_complex = [&](const Tensors& x) {
      const Tensors complex = Full(op, Complex(x[0], Cos(3 * x[0])));
      return Tensors{Real(complex[0]), Imag(complex[1]), Imag(complex.back())};
    };
    for (const Shape& shape : {Shape{4, 2}, Shape{2, 4}}) {
      Trial trial(of_complex, {Wavy(shape)});
      EXPECT_TRUE(Succeeds(trial.CheckReverseMode())) << op;
      EXPECT_TRUE(Succeeds(trial.CheckForwardMode())) << op;
    }
  }
}

// No column needs a reflection, and all pivots and singular values tie.
TEST(Decompositions, WithFullBasesGiveTheSlopeOfANullSpaceAtTheAxes) {
  const Program projectors = [](const Tensors& x) {
    Tensors results;
    for (const Tensor& basis : {Full("Qr", x[0])[0], Full("Svd", x[0])[1]})
      results.push_back(MatMul(basis(kAll, Slice(2, 4)), basis(kAll, Slice(2, 4)), {.transpose_b = true}));
    return results;
  };
  Trial trial(projectors, {Eye(4)(kAll, Slice(0, 2))});
  EXPECT_TRUE(Succeeds(trial.CheckReverseMode()));
  EXPECT_TRUE(Succeeds(trial.CheckForwardMode()));
}

TEST(Decompositions, WithFullBasesFollowAMatrixWhoseFirstColumnStaysAnAxis) {
  const Program basis = [](const Tensors& x) {
    return Tensors{Full("Qr", Concatenate({Eye(5)(kAll, Slice(0, 1)), x[0]}, 1))[0]};
  };
  EXPECT_TRUE(Succeeds(Trial(basis, {Wavy({5, 2})}).CheckDerivatives()));
}

TEST(Determinants, OfSmallMatricesHaveDerivativesWhereThoseAreSingular) {
  const Program program = [](const Tensors& x) { return Tensors{Det(x[0]), Det(x[1])}; };
  EXPECT_TRUE(Succeeds(Trial(program, {Ones({2, 2}), Stack({Ones({3, 3}), Counting({3, 3})})}).CheckDerivatives()));
}

TEST(Decompositions, RunInCompiledLoopsAndOnLanes) {
  const Program program = [](const Tensors& x) {
    const auto iterate = [](const Tensor& a) {
      const auto step = [](const Tensor&, const Tensor& b) { return MatMul(Qr(b).r, Qr(b).q); };
      return Svd(For(0, 3, step, a)).s;
    };
    return Tensors{Map(iterate, x[0])};
  };
  const Tensor matrices = Wavy({37, 2, 2});
  EXPECT_TRUE(
      Succeeds(Compare(EveryWay([&](const Tensors& x) { return program(x)[0]; }, {matrices}), Svd(matrices).s)));
  EXPECT_TRUE(IsCompiledInLoops(program, {matrices}));
}

TEST(MatrixExp, TurnsByAnyAngle) {
  const auto turn = [](const Tensors& x) { return MatrixExp(Reshape(x[0], {-1, 1, 1}) * Of({2, 2}, {0, -1, 1, 0})); };
  const Tensor angles = Vector({0, 0.3, 40});
  EXPECT_TRUE(Succeeds(Compare(EveryWay(turn, {angles})(kAll, kAll, 0), Stack({Cos(angles), Sin(angles)}, 1))));
  EXPECT_TRUE(Succeeds(Trial([](const Tensors& x) { return Tensors{MatrixExp(4 * x[0]) / 100}; }, {Wavy({2, 3, 3})})
                           .CheckDerivatives()));
  EXPECT_TRUE(Is(MatrixExp(Of({1, 1}, {kInf})), {1, 1}, {kNan}));
}

TEST(SparseMatrices, AgreeWithDenseOnes) {
  const Tridiagonal a = {Vector({kNan, 5, 1, -2}), Vector({0, 1, 0.1, 3}), Vector({2, -1, 4, kNan})};
  const Tensor dense = Diag(a.lower[Slice(1, kOpen)], -1) + Diag(a.main) + Diag(a.upper[Slice(kOpen, -1)], 1);
  const Tensor b = Counting({4});
  EXPECT_TRUE(Succeeds(Compare(TridiagonalMatMul(a, b), MatMul(dense, b))));
  EXPECT_TRUE(Succeeds(Compare(TridiagonalSolve(a, b), Solve(dense, b))));
  const Tensor places = ArgWhere(dense);
  EXPECT_TRUE(Succeeds(Compare(SparseMatMul(places, Gather(dense, places), 4, b), MatMul(dense, b))));
  EXPECT_TRUE(Is(TridiagonalSolve({Vector({0, 1}), Vector({1, 1}), Vector({1, 0})}, Vector({1, 2})), {kNan, kNan}));
}

TEST(Sorting, IsStableAndPutsNanLast) {
  const Tensor x = Vector({2, kNan, -1, 2, 0});
  EXPECT_TRUE(Is(Sort(x), {-1, 0, 2, 2, kNan}));
  EXPECT_TRUE(Is(ArgSort(x), {2, 4, 0, 3, 1}));
  EXPECT_TRUE(Is(SearchSorted(Vector({1, 2, 2, 5}), Vector({2, 6}), Side::kRight), {3, 4}));
  EXPECT_TRUE(Is(SearchSorted(Sort(x), Vector({2, 6, kNan}), Side::kRight), {4, 4, 5}));
  EXPECT_TRUE(Is(Unique(x).values, {2, kNan, -1, 0}));
  EXPECT_TRUE(Is(Unique(x).indices, {0, 1, 2, 0, 3}));
  EXPECT_TRUE(Is(SetDifference(x, Vector({0, 2, kNan})).indices, {1, 2}));
}

TEST(CumulativeLogSumExp, NeitherOverflowsNorMindsMinusInfinity) {
  const Tensor x = Vector({-kInf, 1000, 1000, -kInf});
  EXPECT_TRUE(Is(CumulativeLogSumExp(x) - 1000, {-kInf, 0, std::log(2), std::log(2)}));
  const auto of_last = [](const Tensor& y) { return CumulativeLogSumExp(y, 0, {.exclusive = true})[3]; };
  EXPECT_TRUE(Is(Grad(of_last)(x), {0, 0.5, 0.5, 0}));
}

}  // namespace
}  // namespace loopgrad::testing
