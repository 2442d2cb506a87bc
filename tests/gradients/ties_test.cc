// Derivatives of smooth functions of a matrix at repeated eigenvalues and singular values.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numbers>

#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

Tensor Wavy(int rows, int columns) { return Sin(Square(Reshape(Range(1.0, 1.0 + rows * columns), {rows, columns}))); }

// With these singular values, and vectors that are not the axes.
Tensor WithValues(const std::vector<double>& values, int rows, int columns) {
  const int count = static_cast<int>(values.size());
  return MatMul(Qr(Wavy(rows, count)).q * Constant(values, {count}), Qr(Wavy(columns, count)).q, {.transpose_b = true});
}

Tensor OfSymmetric(const Function& f, const Tensor& a) {
  const auto [values, vectors] = Eigh(a);
  return MatMul(vectors * ExpandDims(f(values), -2), vectors, {.transpose_b = true});
}

Tensor OfAny(const Function& f, const Tensor& a) {
  const auto [u, s, v] = Svd(a);
  return MatMul(MatMul(u, Diag(f(s))), v, {.transpose_b = true});
}

Tensor Logarithm(const Tensor& a) {
  return OfSymmetric([](const Tensor& x) { return Log(x); }, a);
}

::testing::AssertionResult HasRightSlopes(const Program& program, const Tensors& inputs,
                                          Declared declared = Declared::kSizes) {
  Trial trial(program, inputs, declared);
  absl::Status status = trial.CheckReverseMode();
  if (status.ok()) status = trial.CheckForwardMode();
  if (status.ok()) status = trial.CheckReloaded();
  return Succeeds(status);
}

TEST(Ties, KeepTheSlopesOfFunctionsOfASymmetricMatrix) {
  const Program logarithm = [](const Tensors& x) { return Tensors{Logarithm(x[0])}; };
  EXPECT_TRUE(HasRightSlopes(logarithm, {Eye(3)}));
  EXPECT_TRUE(HasRightSlopes(logarithm, {Stack({WithValues({3, 3, 1, 1}, 4, 4), WithValues({4, 3, 2, 1}, 4, 4)})}));
  EXPECT_TRUE(HasRightSlopes(logarithm, {WithValues({2, 2, 1}, 3, 3)}, Declared::kRanks));
}

TEST(Ties, KeepTheSlopesOfOtherWaysToUseTheVectors) {
  const Program program = [](const Tensors& x) {
    const auto [values, vectors] = Eigh(x[0]);
    const Tensor turned = MatMul(vectors, MatMul(x[1], vectors), {.transpose_a = true});
    const Tensor lyapunov = MatMul(vectors, turned / (values + ExpandDims(values, 1)));
    const Tensor likelihood = Sum(Square(MatMul(x[1], vectors)) / (values + x[2])) + Sum(Log(values + x[2]));
    return Tensors{MatMul(lyapunov, vectors, {.transpose_b = true}), likelihood};
  };
  EXPECT_TRUE(HasRightSlopes(program, {WithValues({2, 2, 1}, 3, 3), Wavy(3, 3), Constant(0.5)}));
}

TEST(Ties, KeepTheSlopesWhereTheValuesComeAnotherWay) {
  const Program twice = [](const Tensors& x) {
    return Tensors{MatMul(Eigh(x[0]).vectors * Exp(Eigh(x[0]).values), Eigh(x[0]).vectors, {.transpose_b = true})};
  };
  EXPECT_TRUE(HasRightSlopes(twice, {Eye(3)}));
  const Program built_twice = [](const Tensors& x) {
    const auto pairs = [&] { return Eigh((x[0] + Transpose(x[0])) / 2); };
    return Tensors{MatMul(pairs().vectors * Log(pairs().values), pairs().vectors, {.transpose_b = true})};
  };
  EXPECT_TRUE(HasRightSlopes(built_twice, {Eye(3)}));
  const Program without_vectors = [](const Tensors& x) {
    return Tensors{Sum(Exp(internal::Op("SelfAdjointEigV2", {x[0]}, {{"compute_v", false}})))};
  };
  EXPECT_TRUE(Succeeds(Trial(without_vectors, {Eye(3)}).CheckDerivatives()));
  const Program quotients = [](const Tensors& x) {
    const Tensor a = x[0] + Transpose(x[0]);
    const Tensor vectors = Eigh(a).vectors;
    return Tensors{MatMul(vectors * Exp(Sum(vectors * MatMul(a, vectors), 0)), vectors, {.transpose_b = true})};
  };
  EXPECT_TRUE(HasRightSlopes(quotients, {Eye(3)}));
}

TEST(Ties, KeepTheSlopesAtRepeatedAndZeroSingularValues) {
  const Program ridge = [](const Tensors& x) {
    return Tensors{OfAny([](const Tensor& s) { return s / (s * s + 1); }, x[0])};
  };
  EXPECT_TRUE(HasRightSlopes(ridge, {Eye(3)}));
  EXPECT_TRUE(HasRightSlopes(ridge, {WithValues({2, 2, 0}, 4, 3)}));
  EXPECT_TRUE(HasRightSlopes(ridge, {WithValues({2, 0, 0}, 3, 4)}));
  EXPECT_TRUE(HasRightSlopes(ridge, {Zeros({3, 2})}));
}

TEST(Ties, KeepTheSlopesInLoopsAndAroundThem) {
  const Program inside = [](const Tensors& x) {
    const auto clamp = [](const Tensor& s) { return Clip(s, 0.5, 1.25); };
    const auto step = [&](const Tensor&, const Tensor& f) { return OfAny(clamp, f + MatMul(x[1], f)); };
    return Tensors{Logarithm(For(0, 3, step, x[0]))};
  };
  EXPECT_TRUE(HasRightSlopes(inside, {Eye(2), 0.03 * Eye(2)}));
  const Program around = [](const Tensors& x) {
    const Eigenpairs pairs = Eigh(x[0]);
    const auto step = [&](const Tensor&, const Tensor& u) {
      return Tanh(MatMul(MatMul(u, pairs.vectors) * Exp(-pairs.values), pairs.vectors, {.transpose_b = true}));
    };
    return Tensors{For(0, 3, step, x[1])};
  };
  EXPECT_TRUE(HasRightSlopes(around, {WithValues({1, 1, 0.5}, 3, 3), Wavy(1, 3)}));
  const Program mapped = [](const Tensors& x) { return Tensors{Map(Logarithm, x[0])}; };
  EXPECT_TRUE(HasRightSlopes(mapped, {Stack({Eye(2), WithValues({2, 1}, 2, 2), 3 * Eye(2)})}));
}

TEST(Ties, LetALoopOnTheResultDecideWhatComesNext) {
  const Program program = [](const Tensors& x) {
    const Tensor logarithm = Logarithm(x[0]);
    const Tensor waves = For(0, 2, [](const Tensor&, const Tensor& a) { return Cos(a); }, logarithm);
    return Tensors{Where(waves > 0.8, logarithm, waves)};
  };
  EXPECT_TRUE(HasRightSlopes(program, {WithValues({3, 3, 1}, 3, 3)}));
}

TEST(Ties, KeepTheHessiansOfFunctionsOfTheValuesOrTheVectors) {
  const Program program = [](const Tensors& x) {
    const auto [u, s, v] = Svd(x[1]);
    return Tensors{Sum(Log(Eigh(x[0]).values)), MatMul(u, v, {.transpose_b = true})};
  };
  EXPECT_TRUE(Succeeds(Trial(program, {WithValues({2, 2, 1}, 3, 3), Eye(2)}).CheckDerivatives()));
}

TEST(Ties, KeepTheHessiansOfFunctionsOfBoth) {
  const Program logarithm = [](const Tensors& x) { return Tensors{Logarithm(x[0])}; };
  EXPECT_TRUE(Succeeds(Trial(logarithm, {WithValues({2, 2, 1}, 3, 3)}).CheckDerivatives()));
  const Program ridge = [](const Tensors& x) {
    return Tensors{OfAny([](const Tensor& s) { return s / (s * s + 1); }, x[0])};
  };
  EXPECT_TRUE(Succeeds(Trial(ridge, {WithValues({2, 2, 0}, 4, 3)}).CheckDerivatives()));
}

// At the identity, the corner of exp(p a) moves with that of `a` by p e^p.
TEST(Ties, KeepTheSlopeOfASlopeByAnotherArgument) {
  const auto slope = [](const Tensor& p) {
    const auto corner = [&](const Tensor& a) {
      return OfSymmetric([&](const Tensor& values) { return Exp(p * values); }, a)(1, 0);
    };
    return Grad(corner)(Eye(2) + ZerosLike(p))(1, 0);
  };
  const Tensor expected = Constant(2 * std::numbers::e);
  EXPECT_TRUE(Succeeds(Compare(Jit(Grad(slope))(Constant(1.0)), expected)));
  const auto tangent = [&](const Tensor& p) { return std::get<1>(Jvp(slope)(p, OnesLike(p))); };
  EXPECT_TRUE(Succeeds(Compare(Jit(tangent)(Constant(1.0)), expected)));
}

// Along `d` at the identity, the logarithm is d - d^2 / 2 + d^3 / 3 and so on.
TEST(Ties, GiveTheCurvatureOfALogarithmInEveryMixOfModesAndRefuseMore) {
  const Tensor d = Wavy(3, 3) + Transpose(Wavy(3, 3));
  const auto forward = [&](const Function& f) -> Function {
    return [=](const Tensor& a) { return std::get<1>(Jvp(f)(a, d)); };
  };
  const auto reverse = [&](const Function& f) -> Function {
    return [=](const Tensor& a) { return Sum(d * Grad(f)(a)); };
  };
  const Function corner = [](const Tensor& a) { return Logarithm(a)(2, 0); };
  for (const Function& second : {forward(forward(corner)), forward(reverse(corner)), reverse(forward(corner))})
    EXPECT_TRUE(Succeeds(Compare(Jit(second)(Eye(3)), -MatMul(d, d)(2, 0))));
  EXPECT_TRUE(Fails(Jit(forward(forward(forward(corner))))(Eye(3)).status(), "no derivative at these repeated"));
  const Function long_way = [](const Tensor& a) {
    const auto repeatedly = [](Tensor x) {
      for (int i = 0; i < 30; ++i) x = Sin(x);
      return x;
    };
    return OfSymmetric(repeatedly, a)(2, 0);
  };
  EXPECT_TRUE(Fails(Jit(forward(forward(long_way)))(Eye(3)).status(), "no derivative at these repeated"));
}

// Along `d` at the identity, the second derivative of a log-determinant is minus the trace of the square of `d`.
TEST(Ties, GiveTheCurvatureOfALogDeterminantInEveryMixOfModesOrRefuseIt) {
  const Tensor d = Wavy(3, 3) + Transpose(Wavy(3, 3));
  using Mode = std::function<Function(Function)>;
  const Mode forward = [&](const Function& f) -> Function {
    return [=](const Tensor& a) { return std::get<1>(Jvp(f)(a, d)); };
  };
  const Mode reverse = [&](const Function& f) -> Function {
    return [=](const Tensor& a) { return Sum(d * Grad(f)(a)); };
  };
  const Function values = [](const Tensor& a) { return Eigh(a).values; };
  const Function together = [&](const Tensor& a) { return Sum(Log(values(a))); };
  const Function apart = [compiled = Jit(values)](const Tensor& a) { return Sum(Log(compiled(a))); };
  for (const Mode& first : {forward, reverse}) {
    for (const Mode& second : {forward, reverse}) {
      EXPECT_TRUE(Succeeds(Compare(Jit(second(first(together)))(Eye(3)), -Sum(d * d))));
      EXPECT_TRUE(Succeeds(Compare(Jit(second(first(apart)))(Eye(3)), -Sum(d * d))));
      EXPECT_TRUE(Fails(second(first(apart))(Eye(3)).status(), "no derivative at these repeated eigenvalues"));
    }
  }
}

TEST(Ties, LoseFewDigitsAtAnyGap) {
  const auto slope = [](const Function& exponential) {
    return Jit(Grad([=](const Tensor& a) { return Sum(Wavy(3, 3) * exponential(a + Transpose(a))); }));
  };
  const auto by_vectors = slope([](const Tensor& a) { return OfSymmetric([](const Tensor& x) { return Exp(x); }, a); });
  const auto by_series = slope([](const Tensor& a) { return MatrixExp(a); });
  for (int digits = 3; digits <= 17; ++digits) {
    const Tensor a = WithValues({1 + std::pow(0.1, digits), 1, 0.2}, 3, 3);
    EXPECT_TRUE(Succeeds(Compare(by_vectors(a), by_series(a), Tolerance{1e-4, 1e-4}))) << digits;
  }
}

TEST(Ties, OfOneTensorInTwoArgumentsStayApart) {
  const auto slopes = [](const Tensor& a) {
    const Tensors copies = {Identity(a), Identity(a)};
    return Stack(Gradients(Logarithm(copies[0])(1, 0) + 2 * Logarithm(copies[1])(1, 0), copies))(kAll, 1, 0);
  };
  EXPECT_TRUE(Succeeds(Compare(Jit(slopes)(Eye(2)), Constant({1.0, 2.0}, {2}))));
}

// Most of its eigenvalues are rounding errors, on which the loss still depends.
TEST(Ties, DoNoHarmToAGaussianProcess) {
  const auto slope = [](DType dtype, bool by_vectors) {
    const auto loss = [=](const Tensor& width) {
      const Tensor t = Cast(LinSpace(0.0, 1.0, 60), dtype);
      const Tensor y = Sin(6 * t) + 0.1 * Cast(Wavy(60, 1)(kAll, 0), dtype);
      const Tensor kernel = Exp(-Square((t - ExpandDims(t, 1)) / width)) + 1e-3 * Eye(60, dtype);
      if (!by_vectors) return Sum(y * Solve(kernel, y)) + LogAbsDet(kernel);
      const auto [values, vectors] = Eigh(kernel);
      return Sum(Square(MatMul(y, vectors)) / values + Log(values));
    };
    return Cast(Jit(Grad(loss))(Constant(0.2, dtype)), kFloat64).Item<double>().value();
  };
  const double exact = slope(kFloat64, false);
  EXPECT_NEAR(slope(kFloat64, true) / exact, 1, 1e-7);
  EXPECT_NEAR(slope(kFloat32, true) / exact, 1, 0.02);
}

TEST(Ties, ThatAreOnlyNearBesideAHugeValueKeepTheirQuotients) {
  const auto slope = [](double largest) {
    const auto loss = [](const Tensor& a) {
      const auto [values, vectors] = Eigh(a);
      return Sum(values) + Square(vectors(0, 0));
    };
    return Jit(Grad(loss))(Constant({1.0, 0.0, 0.0, 0.3, 2.0, 0.0, 0.0, 0.0, largest}, {3, 3}))(1, 0);
  };
  EXPECT_TRUE(Succeeds(Compare(slope(1e11), slope(5), Tolerance{1e-4, 1e-4})));
}

TEST(Ties, AreRefusedWhereTheValuesComeUnseen) {
  const auto whitened = [](const Tensor& x) {
    const Tensor vectors = Eigh(MatMul(x, x, {.transpose_a = true})).vectors;
    const Tensor scores = MatMul(x, vectors);
    return Sum(Wavy(4, 2) * MatMul(scores / Norm(scores, 0), vectors, {.transpose_b = true}));
  };
  EXPECT_TRUE(Fails(Jit(Grad(whitened))(Qr(Wavy(4, 2)).q).status(), "no derivative at these repeated eigenvalues"));
}

TEST(Ties, AreRefusedWhereAnotherDecompositionGivesTheValues) {
  for (const double shift : {0.5, 1.0}) {
    const Function shifted = [=](const Tensor& a) {
      const Tensor vectors = Eigh(a).vectors;
      return Sum(Wavy(2, 2) * MatMul(vectors * Eigh(a - shift * Eye(2)).values, vectors, {.transpose_b = true}));
    };
    EXPECT_TRUE(Fails(Jit(Grad(shifted))(Eye(2)).status(), "no derivative at these repeated eigenvalues"));
  }
}

TEST(Ties, AreRefusedWhereTheUnseenValuesHaveACotangentOfZero) {
  const Function values = [](const Tensor& a) {
    const auto decompose = [&] { return Eigh(a).values; };
    return If(a(0, 0) > 0, decompose, decompose);
  };
  const Function penalty = [&](const Tensor& a) { return Sum(Square(values(a) - 1)); };
  EXPECT_TRUE(Fails(Jit(Hessian(penalty))(Eye(2)).status(), "no derivative at these repeated eigenvalues"));
}

TEST(Ties, AreRefusedUnlessValuesAndVectorsAreSortedTogether) {
  const auto rebuilt = [](const Tensor& values, const Tensor& vectors) {
    return MatMul(vectors * Exp(values), vectors, {.transpose_b = true});
  };
  const Program together = [&](const Tensors& x) {
    const auto [values, vectors] = Eigh(x[0]);
    const Tensor order = ArgSort(-values);
    return Tensors{rebuilt(Take(values, order), Take(vectors, order, 1)),
                   rebuilt(Sort(values), Take(vectors, ArgSort(values), 1))};
  };
  EXPECT_TRUE(HasRightSlopes(together, {Eye(3)}));
  const std::vector<std::function<Tensor(const Eigenpairs&)>> apart = {
      [&](const Eigenpairs& x) { return rebuilt(-Sort(-x.values), Flip(x.vectors, 1)); },
      [&](const Eigenpairs& x) { return rebuilt(Take(x.values, ArgSort(-x.values)), Flip(x.vectors, 1)); },
      [&](const Eigenpairs& x) { return rebuilt(Flip(x.values, 0), Take(x.vectors, ArgSort(-x.values), 1)); },
      [&](const Eigenpairs& x) { return rebuilt(Stack({Min(x.values), x.values[1], Max(x.values)}), x.vectors); },
      [&](const Eigenpairs& x) {
        return rebuilt(Stack({x.values[0], x.values[1], Maximum(x.values[1], x.values[2])}), x.vectors);
      }};
  const auto slope = [](const Function& f) {
    return Jit(Grad([=](const Tensor& a) { return f(a + Transpose(a))(0, 0); }));
  };
  const Tensor untied = WithValues({3, 2, 1}, 3, 3);
  for (const auto& form : apart) {
    const auto of_form = slope([&](const Tensor& a) { return form(Eigh(a)); });
    EXPECT_TRUE(Succeeds(Compare(of_form(untied), slope([](const Tensor& a) { return MatrixExp(a); })(untied))));
    EXPECT_TRUE(Fails(of_form(Eye(3)).status(), "no derivative at these repeated eigenvalues"));
  }
}

TEST(Ties, KeepTheSlopesWhereAnExtremeOnlyShiftsOrBoundsTheValues) {
  const Program program = [](const Tensors& x) {
    return Tensors{OfSymmetric([](const Tensor& values) { return Softmax(values - Max(values)); }, x[0]),
                   OfSymmetric([](const Tensor& values) { return Log(Maximum(values, 1e-6 * Max(values))); }, x[0])};
  };
  EXPECT_TRUE(HasRightSlopes(program, {WithValues({2, 2, 1}, 3, 3)}));
}

TEST(Ties, AmongUnusedVectorsDoNoHarm) {
  const Program largest = [](const Tensors& x) {
    const auto [values, vectors] = Eigh(x[0]);
    return Tensors{values[2] * Square(vectors(kAll, 2))};
  };
  EXPECT_TRUE(HasRightSlopes(largest, {WithValues({3, 1, 1}, 3, 3)}));
}

std::pair<Tensor, Tensor> PairsOf(const Tensor& a) {
  const auto [values, vectors] = Eigh(a);
  return {values, vectors};
}

Tensor LogarithmOf(const std::pair<Tensor, Tensor>& pairs) {
  return MatMul(pairs.second * Log(pairs.first), pairs.second, {.transpose_b = true});
}

TEST(Ties, KeepTheSlopesAcrossCalls) {
  const Function by_calls = [](const Tensor& a) {
    const auto nested = [](const Tensor& b) { return Call("decompose", PairsOf, b); };
    const auto [values, vectors] = Call("outer", nested, a);
    return Call(
        "combine", [](const Tensor& x, const Tensor& y) { return LogarithmOf({x, y}); }, std::pair(values, vectors));
  };
  EXPECT_TRUE(Succeeds(Trial([&](const Tensors& x) { return Tensors{by_calls(x[0])}; }, {Eye(2)}).CheckDerivatives()));
  const Program in_loop = [&](const Tensors& x) {
    return Tensors{For(0, 2, [&](const Tensor&, const Tensor& a) { return by_calls(a + Eye(2)); }, x[0])};
  };
  EXPECT_TRUE(HasRightSlopes(in_loop, {Eye(2)}));
}

TEST(Ties, LetACallReadAVariableInItsTurn) {
  const Variable scale("scale", 1.0);
  const auto corner = [&](const Tensor& a) {
    scale.Assign(2.0);
    const auto pairs = Call("decompose", [&](const Tensor& b) { return PairsOf(b + scale.Read() * Eye(2)); }, a);
    scale.Assign(5.0);
    return LogarithmOf(pairs)(1, 0);
  };
  EXPECT_TRUE(Succeeds(Compare(Jit(Grad(corner))(Eye(2))(1, 0), Constant(1.0 / 3))));
}

TEST(Ties, KeepTheSlopesWhereASingularValueDecompositionHasFullBases) {
  const Program ridge = [](const Tensors& x) {
    const Tensors factors = internal::ApplyOp("Svd", {x[0]}, {{"full_matrices", true}}).all();
    const Tensor weights = Concatenate({1 / (Square(factors[0]) + 1), Ones({2})});
    return Tensors{MatMul(factors[1] * weights, factors[1], {.transpose_b = true})};
  };
  EXPECT_TRUE(HasRightSlopes(ridge, {WithValues({2, 2}, 4, 2)}));
}

TEST(Ties, KeepTheSlopesOfOpsThatRunAtOnce) {
  const std::vector<Function> forms = {
      [](const Tensor& a) { return Logarithm(a); },
      [](const Tensor& a) { return LogarithmOf({Eigh(a).values, Eigh(a).vectors}) + a; },
      [](const Tensor& a) {
        const Tensor vectors = Eigh(a).vectors;
        return LogarithmOf({Sum(vectors * MatMul(a, vectors), 0), vectors});
      },
      [](const Tensor& a) {
        const auto [values, vectors] = Eigh(a);
        const Tensor order = ArgSort(StopGradient(-values));
        return LogarithmOf({Take(values, order), Take(vectors, order, 1)}) * Sum(Sin(a));
      },
      [](const Tensor& a) { return OfAny([](const Tensor& s) { return s * s * s; }, Logarithm(a)); }};
  const Tensor a = WithValues({3, 3, 2}, 3, 3) / 2;
  const Tensor d = Wavy(3, 3);
  for (const Function& form : forms) {
    const Function loss = [&](const Tensor& b) { return Sum(d * form(b + Transpose(b))); };
    const Tensor slope = (loss(a + 1e-5 * d) - loss(a - 1e-5 * d)) / 2e-5;
    EXPECT_TRUE(Succeeds(Compare(Sum(d * Grad(loss)(a)), slope, Tolerance{1e-7, 1e-7})));
    EXPECT_TRUE(Succeeds(Compare(std::get<1>(Jvp(loss)(a, d)), slope, Tolerance{1e-7, 1e-7})));
  }
}

TEST(Ties, KeepTheCurvatureOfOpsThatRunAtOnce) {
  const Tensor d = Wavy(3, 3) + Transpose(Wavy(3, 3));
  const Function slope = [&](const Tensor& a) {
    return Sum(d * Grad([](const Tensor& b) { return Logarithm(b)(2, 0); })(a));
  };
  EXPECT_TRUE(Succeeds(Compare(Sum(d * Grad(slope)(Eye(3))), -MatMul(d, d)(2, 0))));
  EXPECT_TRUE(Succeeds(Compare(std::get<1>(Jvp(slope)(Eye(3), d)), -MatMul(d, d)(2, 0))));
  const Function of_values = [&](const Tensor& a) {
    return Sum(d * Grad([](const Tensor& b) { return Sum(Log(Eigh(b).values)); })(a));
  };
  EXPECT_TRUE(Succeeds(Compare(Sum(d * Grad(of_values)(Eye(3))), -Sum(d * d))));
}

TEST(Ties, AreRefusedWhereABodyReturnsTheVectorsAlone) {
  const auto vectors_of = [](const Tensor& a) { return Eigh(a).vectors; };
  const Function by_branch = [&](const Tensor& a) {
    const auto decompose = [&] { return vectors_of(a); };
    return LogarithmOf({Eigh(a).values, If(a(0, 0) > 0, decompose, decompose)})(1, 0);
  };
  const Function by_function = [&](const Tensor& a) { return LogarithmOf({Eigh(a).values, Jit(vectors_of)(a)})(1, 0); };
  const Function slope = [&](const Tensor& a) { return std::get<1>(Jvp(by_branch)(a, Ones({2, 2}))); };
  for (const Tensor& derivative : {Jit(Grad(by_branch))(Eye(2)), Jit(slope)(Eye(2)), Grad(by_function)(Eye(2)),
                                   std::get<1>(Jvp(by_function)(Eye(2), Ones({2, 2})))}) {
    EXPECT_TRUE(Fails(derivative.status(), "no derivative at these repeated eigenvalues"));
  }
}

TEST(Ties, AreRefusedWhereTheDerivativeCannotFollowTheVectors) {
  const auto apart = [](const Tensor& a) {
    const auto decompose = [&] { return PairsOf(a); };
    return LogarithmOf(If(a(0, 0) > 0, decompose, decompose))(1, 0);
  };
  const auto whole = [](const Tensor& a) { return Logarithm(a)(1, 0); };
  const Tensor untied = WithValues({2, 1}, 2, 2);
  EXPECT_TRUE(Succeeds(Compare(Jit(Grad(apart))(untied), Grad(whole)(untied))));
  EXPECT_TRUE(Fails(Jit(Grad(apart))(Eye(2)).status(), "no derivative at these repeated eigenvalues"));
  EXPECT_THAT(ElementsOf(Grad(Jit(whole))(Eye(2))), ::testing::Pointwise(::testing::DoubleNear(1e-12), {0, 0, 1, 0}));

  const auto combine =
      Jit([](const Tensor& values, const Tensor& vectors) { return LogarithmOf({values, vectors})(1, 0); });
  const Function half_compiled = [&](const Tensor& a) { return combine(Eigh(a).values, Eigh(a).vectors); };
  const Function sorted_apart = [](const Tensor& a) {
    const auto [values, vectors] = Eigh(a);
    return LogarithmOf({Take(values, ArgSort(StopGradient(-values))), Flip(vectors, 1)})(1, 0);
  };
  const Function restacked = [](const Tensor& a) {
    const auto [values, vectors] = Eigh(a);
    return LogarithmOf({Stack({values[0], values[1]}), Flip(vectors, 1)})(1, 0);
  };
  const Function permuted = [](const Tensor& a) {
    const auto [values, vectors] = Eigh(a);
    return LogarithmOf({MatMul(ExpandDims(values, 0), Take(Eye(2), ArgSort(-values))), Flip(vectors, 1)})(1, 0);
  };
  for (const Function& loss : {half_compiled, sorted_apart, restacked, permuted}) {
    EXPECT_TRUE(Fails(Grad(loss)(Eye(2)).status(), "put both in one Jit function"));
    EXPECT_TRUE(Fails(std::get<1>(Jvp(loss)(Eye(2), Ones({2, 2}))).status(), "put both in one Jit function"));
  }
}

}  // namespace
}  // namespace loopgrad::testing
