// Which NaN or infinity check_numerics blames. In most tests a reciprocal of zero makes a harmless infinity first, and
// the root of a negative number then makes the NaN that counts.

#include <gtest/gtest.h>

#include <functional>
#include <map>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

absl::Status Check(const Function& f, const Tensor& x) { return Jit(f, {.check_numerics = true})(x).status(); }

// Of {0, -1, 1}: infinity, NaN and 1.
Tensor Spoilt(const Tensor& x) {
  const Tensor reciprocal = Reciprocal(x);
  return Where(x < 0, Sqrt(x), reciprocal);
}

TEST(Blame, SparesWhatReachesNoFetch) {
  const std::map<std::string, Function> cures = {
      {"clipped", [](Tensor x) { return Clip(Reciprocal(x), 0.2, 5); }},
      {"compared", [](Tensor x) { return Cast(Spoilt(x) > 1, kFloat64); }},
      {"masked", [](Tensor x) { return Where(x > 0, Spoilt(x), 0.0); }},
      {"not selected", [](Tensor x) { return Spoilt(x)[2]; }},
      {"multiplied by zero with care", [](Tensor x) { return MulNoNan(Spoilt(x), Maximum(x, 0)); }},
      {"in a softmax", [](Tensor x) { return Softmax(x + Constant<double>({-kInf, 0, 0}, {3})); }},
      {"unused by the branch",
       [](Tensor x) {
         Tensor spoilt = Spoilt(x);
         return If(x[0] > 0, [&] { return spoilt; }, [&] { return x; });
       }},
  };
  for (const auto& [name, cure] : cures) EXPECT_TRUE(Succeeds(Check(cure, Vector({0, -1, 1})))) << name;
}

TEST(Blame, FollowsEachElement) {
  const std::map<std::string, Function> routes = {
      {"arithmetic", [](Tensor v) { return 2 * v + 1; }},
      {"broadcast", [](Tensor v) { return Take(ExpandDims(v, 1) + Ones({3, 4}), 2, 1); }},
      {"moves", [](Tensor v) { return Take(Concatenate({Ones({2}), v}), {2, 3, 4}); }},
      {"cast", [](Tensor v) { return Cast(v, kFloat32); }},
      {"rows of a sum", [](Tensor v) { return Sum(Stack({v, v}), 0); }},
      {"rows of a product", [](Tensor v) { return Sum(MatMul(ExpandDims(v, 1), Ones({1, 2})), 1); }},
      {"scatter", [](Tensor v) { return ScatterAdd(Ones({3}), Integers({3, 1}, {0, 1, 2}), v); }},
      {"list", [](Tensor v) { return StackList(SetItem(UnstackList(v), 2, Constant(0.0))); }},
      {"tape", [](Tensor v) { return PopBack(PushBack(EmptyList(kFloat64, {3}), v)).second; }},
      {"loop", [](Tensor v) { return Map([](Tensor element) { return element + 1; }, v); }},
      {"branch", [](Tensor v) { return If(v[2] > 0, [&] { return v + 1; }, [&] { return -v; }); }},
      {"call", [](Tensor v) { return Jit([](Tensor w) { return w + 1; })(v); }},
      {"gradient", [](Tensor v) { return Grad([&](Tensor w) { return Sum(w * v); })(Ones({3})); }},
      {"variable",
       [kept = Variable("kept", Zeros({3}))](Tensor v) {
         kept.Assign(Ones({3}));
         kept.AssignAdd(v);
         return kept.Read();
       }},
  };
  const Tensor x = Vector({0, -1, 1});
  for (const auto& [name, route] : routes) {
    const auto element = [&route](int i) { return [&route, i](Tensor v) { return route(Spoilt(v))[i]; }; };
    EXPECT_TRUE(Fails(Check(element(0), x), "Reciprocal")) << name;
    EXPECT_TRUE(Fails(Check(element(1), x), "Sqrt")) << name;
    EXPECT_TRUE(Succeeds(Check(element(2), x))) << name;
  }
}

TEST(Blame, SparesAnInfinityThatAnOpWouldHaveCured) {
  const std::map<std::string, Function> mixers = {
      {"softmax", [](Tensor v) { return Softmax(-v); }},   {"log-sum-exp", [](Tensor v) { return LogSumExp(-v); }},
      {"minimum", [](Tensor v) { return Min(v); }},        {"clip", [](Tensor v) { return Minimum(v[0], v[1]); }},
      {"mask", [](Tensor v) { return Exp(v[1] - v[0]); }},
  };
  for (const auto& [name, mixer] : mixers) {
    EXPECT_TRUE(Fails(Check([&mixer](Tensor x) { return mixer(Spoilt(x)); }, Vector({0, -1, 1})), "Sqrt")) << name;
  }
}

TEST(Blame, GoesToAnInfinityThatBecomesANaN) {
  EXPECT_TRUE(Fails(Check([](Tensor x) { return Sin(Exp(x)); }, Constant(1000.0)), "Exp"));
  EXPECT_TRUE(Fails(Check([](Tensor x) { return Softmax(Exp(x)); }, Vector({1, 1000})), "Exp"));
}

TEST(Blame, GoesToTheFirstOfSeveral) { EXPECT_TRUE(Fails(Check(Spoilt, Vector({0, -1, 1})), "Reciprocal")); }

TEST(Blame, TellsAnOpsOwnFaultFromItsInputs) {
  const auto factor = [](int i) { return [i](Tensor m) { return Cholesky(m)[i]; }; };
  const Tensor matrices = Of({2, 2, 2}, {kNan, kNan, kNan, 3, 1, 2, 2, 1});
  EXPECT_TRUE(Fails(Check(factor(0), matrices), "the feed"));
  EXPECT_TRUE(Fails(Check(factor(1), matrices), "Cholesky"));
  EXPECT_TRUE(Fails(Check([](Tensor x) { return Sum(x, 1)[1]; }, Of({2, 2}, {kInf, 1, 1e308, 1e308})), "Sum"));
}

TEST(Blame, NamesTheTripThatCounts) {
  const auto pick = [](Tensor x) { return Map([](Tensor element) { return Sqrt(element); }, x)[6000]; };
  EXPECT_TRUE(Fails(Check(pick, Full({7000}, -1.0)), "iteration 6000: Sqrt"));
}

TEST(Blame, NamesAFeedAConstantOrAVariable) {
  const Feeds nan_first = {{"x", Vector({kNan, 1})}};
  const Feeds both = {{"x", Vector({kInf, kNan})}};
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {2});
  const Variable weights("weights", x);
  Output("fed", x[1] + 1);
  Output("constant", Constant<double>({1, kNan}, {2}) * 2);
  Output("read", weights.Read() * 2);
  Output("checked", CheckNumerics(x + 1, "look"));
  Session session(graph, {.check_numerics = true});
  EXPECT_TRUE(Succeeds(session.Run(nan_first, {"fed"}).status()));
  EXPECT_TRUE(Fails(session.Run(both, {"fed"}).status(), "the feed 'x' holds NaN"));
  EXPECT_TRUE(Fails(session.Run(nan_first, {"x"}).status(), "the feed 'x' holds NaN"));
  EXPECT_TRUE(Fails(session.Run(both, {"checked"}).status(), "the cause: the feed 'x'"));
  EXPECT_TRUE(Fails(session.Run({}, {"constant"}).status(), "Const"));
  ASSERT_TRUE(Succeeds(session.Run(nan_first, {}, {"weights/init"}).status()));
  EXPECT_TRUE(Fails(session.Run({}, {"read"}).status(), "the variable 'weights' holds NaN"));
}

TEST(Blame, WritesAVariableOnlyOnce) {
  const Variable total("total", Zeros({2}));
  const auto add = [&](Tensor x) {
    total.AssignAdd(x);
    return total.Read()[1];
  };
  EXPECT_TRUE(Succeeds(Check(add, Vector({kInf, 1}))));
  EXPECT_TRUE(Is(total.Read(), {kInf, 1}));
}

}  // namespace
}  // namespace loopgrad::testing
