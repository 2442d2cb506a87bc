// What the lanes do where their problems part ways.

#include <gmock/gmock.h>

#include <limits>

#include "loopgrad/ops/table.h"
#include "tests/lanes/problems.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/cpus.h"

namespace loopgrad::testing {
namespace {

using ::testing::HasSubstr;

constexpr int kCount = 101;

Program Mapping(std::function<Tensor(const Tensor&)> one) {
  return WithGradients([one = std::move(one)](const Tensors& x) { return Map(one, x[0]); });
}

TEST(Gangs, NestLoopsAndBranchesThatStoreValues) {
  const auto one = [](const Tensor& a) {
    const auto step = [&](const Tensor& v, const Tensor& n) {
      const auto deep = [&] { return Exp(Sin(SquareRoot(v + a))); };
      const Tensor next =
          If(Sin(5 * v) > 0, deep, [&] { return Case(n % 3, [&] { return Log(v + 2); }, deep, [&] { return v; }); });
      return std::tuple(next + 0.1, n + 1);
    };
    return std::get<0>(
        While([&](const Tensor&, const Tensor& n) { return Cast(n, kFloat64) < a; }, step, std::tuple(a, 0)));
  };
  EXPECT_TRUE(Problems(Mapping(one), {Between(0.1, 9, {kCount})}).RunOnLanes({1e-8, 1e-10}));
}

TEST(Gangs, HaveSecondDerivativesInEitherOrder) {
  const auto both = [](const Tensors& x) {
    const Tensor slope = Gradient(Map(SquareRoot, x[0]), x[0]);
    return Tensors{Gradient(slope, x[0]), Jvp({slope}, {x[0]}, {0 * x[0] + 1})[0]};
  };
  const Tensor a = Between(0.1, 90, {kCount});
  const Problems problems(both, {a});
  EXPECT_TRUE(problems.RunOnLanes({1e-7, 1e-9}));
  for (const Tensor& curvature : Tensors(problems.Run().value())) {
    EXPECT_TRUE(Succeeds(Compare(curvature, -0.25 * Pow(a, -1.5), Tolerance{1e-4, 0})));
  }
}

TEST(Gangs, KeepAStackForEachLane) {
  const auto one = [](const Tensor& a) {
    const auto split = [](const Tensor& stack, const Tensor& sum) {
      const auto [rest, top] = PopBack(stack);
      const auto deeper = [rest = rest, top = top] { return PushBack(PushBack(rest, 0.3 * top), 0.6 * top); };
      return std::tuple(If(top > 1, deeper, [rest = rest] { return rest; }), sum + Sin(top));
    };
    const auto has_work = [](const Tensor& stack, const Tensor&) { return ListLength(stack) > 0; };
    return std::get<1>(While(has_work, split, std::tuple(PushBack(EmptyList(kFloat64, {}), a), 0.0)));
  };
  EXPECT_TRUE(Problems(Mapping(one), {Between(0.1, 12, {kCount})}).RunOnLanes());
}

TEST(Gangs, FactorMatricesThatDoNotFitInRegisters) {
  const auto one = [](const Tensor& m) {
    const Tensor lower = Cholesky(m * Transpose(m) + 11 * Eye(11));
    return Solve(m, Sin(m[0])) + SolveTriangular(lower, m[1], {.transpose = true}) + LogAbsDet(m);
  };
  EXPECT_TRUE(Problems(Mapping(one), {Between(-1, 1, {21, 11, 11})}).RunOnLanes({1e-7, 1e-7}));
}

TEST(Gangs, FindTheSameMatricesSingularAsTheInterpreter) {
  const Tensor is_third = Reshape(Range(21) == 2, {21, 1, 1});
  const Tensor some = Between(-1, 1, {21, 9, 9}) + 4 * Eye(9);
  const Tensor matrices = Where(is_third && Range(9) == 4, 0, some);
  const auto each = [](std::function<Tensor(const Tensor&)> one) -> Program {
    return [one = std::move(one)](const Tensors& x) { return Tensors{Map(one, x[0])}; };
  };
  EXPECT_TRUE(Problems(each([](const Tensor& m) { return Det(m) + Cholesky(m); }), {matrices}).RunOnLanes());
  EXPECT_THAT(Problems(each([](const Tensor& m) { return Solve(m, m[0]); }), {matrices}).Run().status().message(),
              HasSubstr("not invertible"));
}

TEST(Gangs, MultiplyMatricesThatDoNotFitInRegisters) {
  const Program filter = WithGradients([](const Tensors& x) {
    const auto one = [&](const Tensor& start) {
      const auto step = [&](const Tensor& c) {
        return 0.5 * (MatMul(MatMul(x[1], c), Transpose(x[1])) + MatMul(c, c));
      };
      return MatMul(While([](const Tensor& c) { return Sum(Square(c)) > 1e-3; }, step, start), x[1][0]);
    };
    return Map(one, x[0]);
  });
  const Problems problems(filter, {Between(-0.3, 0.3, {37, 9, 9}), Between(-0.4, 0.4, {9, 9})});
  EXPECT_TRUE(problems.AgreeWithTheInterpreter());
  EXPECT_GT(problems.Loops()[0].lanes, 1) << problems.Loops()[0].reason;
}

TEST(Gangs, AddToProductsOfIntegers) {
  const Program program = [](const Tensors& x) {
    return Tensors{Map([](const Tensor& m) { return MatMul(m, m) + m; }, Cast(x[0], kInt32))};
  };
  EXPECT_TRUE(Problems(program, {Between(-9, 9, {kCount, 9, 9})}).AgreeWithTheInterpreter());
}

TEST(Gangs, TakeWhatEachProblemSelects) {
  const auto one = [](const Tensor& row) { return Sum(Log(Gather(row, ArgWhere(row > 0)))); };
  EXPECT_TRUE(Problems(Mapping(one), {Between(-1, 1, {kCount, 5})}).RunOnLanes());
}

TEST(Gangs, SolveSystemsThatNeedPivots) {
  const auto one = [](const Tensor& m) {
    return Solve(m, Sin(m)) + Cholesky(MatMul(m, m, {.transpose_b = true}) + Eye(3));
  };
  EXPECT_TRUE(Problems(Mapping(one), {Between(-1, 1, {kCount, 3, 3})}).RunOnLanes({1e-7, 1e-7}));
}

TEST(Gangs, FindFixedPointsAndUseCustomGradients) {
  const auto one = [](const Tensor& a) {
    const Tensor root = FixedPoint([&](const Tensor& r) { return (r + a / r) / 2; }, 1.0);
    return CustomGradient([](const Tensor& u) { return Floor(u); }, [](Tensor, Tensor, Tensor dy) { return dy; }, root);
  };
  const Tensor a = Between(0.1, 90, {kCount});
  const Problems problems(Mapping(one), {a});
  EXPECT_TRUE(problems.RunOnLanes());
  EXPECT_EQ(problems.Loops().size(), 1);
  EXPECT_TRUE(Succeeds(Compare(problems.Run().value()[1], 0.5 / Sqrt(a), Tolerance{1e-8, 0})));
}

TEST(Gangs, DrawTheInterpretersRandomNumbers) {
  const auto draws = [](const Tensors& x) {
    const auto one = [](const Tensor& i) {
      const Tensor seed = Stack({i, 7 - i});
      return Tensors{RandomUniform(seed, {3}), Cast(RandomUniform(seed, {5}, kFloat32), kFloat64),
                     RandomInt(seed, {6}, -3, 10), RandomNormal(seed, {3}),
                     RandomNormal(Cast(seed, kInt64) * 12345678901, std::vector<int64_t>{})};
    };
    return Map(one, x[0]);
  };
  EXPECT_TRUE(Problems(draws, {Range(kCount)}).RunOnLanes({1e-13, 1e-14}));
}

// As TensorFlow writes tf.random.stateless_normal.
TEST(Gangs, DrawByAKeyAndACounter) {
  const auto draws = [](const Tensors& x) {
    const auto one = [&](const Tensor& i) {
      const internal::Results key = internal::ApplyOp("StatelessRandomGetKeyCounter", {Stack({i, 3})});
      return x[1] * internal::Op("StatelessRandomNormalV2", {{2}, key[0], key[1], 3}, {{"dtype", kFloat64}});
    };
    return Map(one, x[0]);
  };
  EXPECT_TRUE(Problems(WithGradients(draws), {Range(kCount), Constant(2.0)}).RunOnLanes());
}

TEST(IdleLanes, NeitherFailNorLeakANaN) {
  const auto one = [](const Tensors& x) {
    const auto guarded = [&](const Tensor& i) {
      const auto inside = [&] {
        Assert(i > 0, "an idle lane asserts");
        return Log(x[1][i] * Cast(100 / i, kFloat64));
      };
      return SquareRoot(2 + If(i > 0 && i < 8, inside, [] { return Constant(0.0); }));
    };
    return Map(guarded, x[0]);
  };
  const Tensor indices = (Range(kCount) % 13 - 2) * Where(Range(kCount) % 7 == 0, 100'000'000, 1);
  EXPECT_TRUE(Problems(WithGradients(one), {indices, Between(1, 2, {8})}).RunOnLanes());
}

TEST(IdleLanes, LeaveANaNToItsOwnProblem) {
  const Tensor a = Where(Range(kCount) == 41, std::numeric_limits<double>::quiet_NaN(), Between(1, 9, {kCount}));
  const Problems problems(Mapping([](const Tensor& v) { return Sin(SquareRoot(v)); }), {a});
  EXPECT_TRUE(problems.RunOnLanes());
  EXPECT_TRUE(IsScalar(Sum(Cast(IsNan(problems.Run().value()[1]), kInt32)), 1));
}

// The rows 1234, 1237 and 3000 fail, and the second does so first.
TEST(Failures, NameTheFirstRowAndWhatItHeld) {
  const auto program = [](const Tensors& x) {
    const auto one = [&](const Tensor& i) {
      Assert(i != 1237 && i != 3000, "too early");
      const auto read = [&](const Tensor& t, const Tensor& sum) {
        return Sin(sum) + x[1][Where(i == 1234 && t == 2, 99, t)];
      };
      return For(0, 5 + i % 3, read, 0.0, {.name = "inner"});
    };
    return Tensors{Map(one, x[0])};
  };
  const Problems problems(program, {Range(5000), Between(0, 1, {8})});
  EXPECT_GT(problems.Loops().at(0).lanes, 1);
  for (const std::string& name : RunnableCpus()) {
    const ForCpu cpu(name);
    const std::string message(problems.Run().status().message());
    EXPECT_THAT(message, HasSubstr("'map', iteration 1234: While 'inner', iteration 2"));
    EXPECT_THAT(message, HasSubstr("index 99 is out of range"));
  }
}

TEST(Failures, OfAssertionsHaveTheirWords) {
  const auto diverge = [](const Tensor& a) {
    return FixedPoint([&](const Tensor& r) { return a * r + 1; }, 0.0, {.maximum_iterations = 99});
  };
  const Problems problems([&](const Tensors& x) { return Tensors{Map(diverge, x[0])}; },
                          {Where(Range(kCount) == 60, 1.0, 0.5)});
  EXPECT_GT(problems.Loops().at(0).lanes, 1);
  EXPECT_EQ(problems.Run().status(), problems.Run({.engine = Engine::kInterpreter}).status());
  EXPECT_TRUE(Fails(problems.Run().status(), "iteration 60"));
}

TEST(Failures, StopTheProblemsThatTheLoopWouldNotReach) {
  const auto one = [](const Tensor& i) {
    Assert(i != 3, "the fourth fails");
    return While([&](const Tensor& v) { return i >= 100 && v < 2; }, [](const Tensor& v) { return Sin(v); }, 1.0);
  };
  const Problems problems([&](const Tensors& x) { return Tensors{Map(one, x[0])}; }, {Range(50'000)});
  EXPECT_TRUE(Fails(problems.Run().status(), "the fourth fails"));
}

TEST(Failures, OfAGuardComeBeforeTheLoopThatItGuards) {
  const auto program = [](const Tensors& x) {
    const Tensor roots = Map(SquareRoot, x[0]);
    Assert(All(roots > 1), "a root is too small");
    const auto both = [](const Tensor& a, const Tensor& root) {
      return std::tuple(SquareRoot(a),
                        While([](const Tensor& v) { return v < 9; }, [](const Tensor& v) { return v * v; }, root));
    };
    const auto [again, grown] = Map(both, std::tuple(x[0], roots));
    return Tensors{again + grown};
  };
  EXPECT_TRUE(
      Fails(Jit(program, {.timeout = absl::Minutes(1)})(Tensors{Where(Range(kCount) == 17, 0.25, 4.0)})[0].status(),
            "too small"));
}

TEST(Limits, EndTheRunOfAGang) {
  const auto endless = [](const Tensor& a) {
    return While([](const Tensor& v) { return v < 2; }, [&](const Tensor& v) { return Sin(v * a); }, a);
  };
  const Problems problems(Mapping(endless), {Between(0.9, 1, {5000})});
  EXPECT_TRUE(Fails(problems.Run({.engine = Engine::kNative, .memory_limit = 1 << 23}).status(), "memory limit"));
  const Problems forward([&](const Tensors& x) { return Tensors{Map(endless, x[0])}; }, {Between(0.9, 1, {5000})});
  EXPECT_TRUE(Fails(forward.Run({.engine = Engine::kNative, .timeout = absl::Seconds(1)}).status(), "timeout"));
}

TEST(Limits, NeedRoomForTheTapesOfOneGangOnly) {
  const auto one = [](const Tensor& a) {
    return For(0, 300, [&](const Tensor&, const Tensor& v) { return Sin(v) + a * v / 9; }, a);
  };
  // The tapes of all would take 100 MB.
  const Problems problems(Mapping(one), {Between(0, 1, {20'000})});
  EXPECT_TRUE(Succeeds(problems.Run({.engine = Engine::kNative, .threads = 2, .memory_limit = 4 << 20}).status()));
}

TEST(Threads, DoNotChangeTheBits) {
  const auto loss = [](const Tensors& x) {
    const auto one = [&](const Tensor& a) {
      return For(0, Cast(a, kInt32), [&](Tensor, Tensor v) { return Sin(v * x[1]) + a; }, a);
    };
    return Sum(Exp(Sin(Map(one, x[0]))));
  };
  const Problems problems(WithGradients(loss), {Between(0, 9, {120'000}, kFloat32), Constant(0.7F)});
  const Tensors expected = problems.Run({.engine = Engine::kNative, .threads = 1}).value();
  for (const int threads : {2, 2, 3}) {
    const Tensors actual = problems.Run({.engine = Engine::kNative, .threads = threads}).value();
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(Succeeds(Compare(actual[i], expected[i], Tolerance{0, 0})));
  }
}

TEST(Totals, OfFloat32GradientsDoNotDrift) {
  const auto loss = [](const Tensors& x) { return Sum(Map([&](const Tensor& a) { return a * x[1]; }, x[0])); };
  const Problems problems(WithGradients(loss), {Zeros({400'000}, kFloat32) + 0.1F, Constant(1.0F)});
  for (const Engine engine : kEngines) {
    EXPECT_TRUE(
        Succeeds(Compare(problems.Run({.engine = engine}).value()[2], Constant(40'000.0F), Tolerance{1e-6, 0})));
  }
}

}  // namespace
}  // namespace loopgrad::testing
