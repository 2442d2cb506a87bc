// Lists and variables.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

TEST(Lists, GrowInALoop) {
  const auto squares = [](const Tensors& x) {
    const auto push = [](const Tensor& i, const Tensor& list) { return PushBack(list, Stack({i, i * i})); };
    return StackList(For(0, x[0], push, EmptyList(kInt32, {2})));
  };
  EXPECT_TRUE(Is(EveryWay(squares, {Constant(3)}), {3, 2}, {0, 0, 1, 1, 2, 4}));
  EXPECT_TRUE(Is(EveryWay(squares, {Constant(0)}), {0, 2}, {}));
}

TEST(Lists, PopInReverseOrderWhateverTheirLength) {
  // Halving the sum at each pop makes it depend on the order.
  const auto drained = [](const Tensors& x) {
    const auto push = [](const Tensor& i, const Tensor& list) { return PushBack(list, Cast(i, kFloat64)); };
    const auto pop = [](const Tensor& list, const Tensor& sum) {
      const auto [rest, last] = PopBack(list);
      return std::tuple(rest, sum / 2 + last);
    };
    const auto has_more = [](const Tensor& list, const Tensor&) { return ListLength(list) > 0; };
    return std::get<1>(While(has_more, pop, std::tuple(For(0, x[0], push, EmptyList(kFloat64, {})), 0.0)));
  };
  EXPECT_TRUE(IsScalar(EveryWay(drained, {Constant(3)}), 1));
  const Graph graph = TraceProgram([&](const Tensors& x) { return Tensors{drained(x)}; }, {Constant(0)});
  EXPECT_TRUE(IsScalar(Fetch(graph, graph.Find("y0"), {{"x0", 100'000}}), 2));
}

TEST(Lists, ReadUnsetSlotsAsZeros) {
  const auto sparse = [](const Tensors& x) {
    const Tensor list = SetItem(ReserveList(3, kFloat64, {}), x[0], 7.0);
    return Concatenate({StackList(list), Stack({GetItem(list, 0)})});
  };
  EXPECT_TRUE(Is(EveryWay(sparse, {Constant(1)}), {0, 7, 0, 0}));
}

TEST(Lists, NeverChangeForThoseWhoStillHoldThem) {
  const auto versions = [](const Tensors& x) {
    const Tensor first = UnstackList(x[0]);
    const auto overwrite = [&](const Tensor& i, const Tensor& list) { return SetItem(list, i, GetItem(first, 1 - i)); };
    const Tensor shorter = PopBack(first).first;
    return Concatenate({StackList(For(0, 2, overwrite, first)), StackList(PushBack(shorter, 8.0)),
                        StackList(PushBack(shorter, 9.0)), StackList(first)});
  };
  EXPECT_TRUE(Is(EveryWay(versions, {Vector({1, 2})}), {2, 1, 1, 8, 1, 9, 1, 2}));
}

TEST(Lists, HoldElementsOfDifferentShapes) {
  const auto ragged = [](const Tensors& x) {
    const auto push = [](const Tensor& i, const Tensor& list) { return PushBack(list, Range(i)); };
    return GetItem(For(0, 4, push, EmptyList(kInt32)), x[0]);
  };
  EXPECT_TRUE(Is(EveryWay(ragged, {Constant(3)}), {0, 1, 2}));
}

TEST(Lists, RefuseWhatIsNotThere) {
  const auto item = [](const Tensors& x) { return GetItem(UnstackList(x[0]), x[1]); };
  const auto replaced = [](const Tensors& x) { return StackList(SetItem(UnstackList(x[0]), x[1], 0.0)); };
  for (int index : {-1, 2}) {
    EXPECT_TRUE(Fails(EveryWay(item, {Vector({1, 2}), Constant(index)}), "TensorListGetItem"));
    EXPECT_TRUE(Fails(EveryWay(replaced, {Vector({1, 2}), Constant(index)}), "TensorListSetItem"));
  }
  EXPECT_TRUE(
      Fails(EveryWay([](const Tensors& x) { return PopBack(UnstackList(x[0])).second; }, {Vector({})}), "empty"));
  EXPECT_TRUE(Fails(PushBack(EmptyList(kFloat64, {2}), Ones({3})), "f64[3]"));
  EXPECT_TRUE(Fails(PushBack(EmptyList(kFloat64), Integers({3})), "i32"));
}

TEST(Variables, AreReadAndWrittenInProgramOrder) {
  const auto history = [](const Tensors& x) {
    const Variable v("v", x[0]);
    v.Assign(x[0]);
    const Tensor before = v.Read();
    const auto step = [&](const Tensor& i, const Tensor& sum) {
      const auto add = [&] {
        v.AssignAdd(10.0);
        return sum;
      };
      const Tensor kept = If(i == 1, add, [&] { return sum; });
      return kept + v.Read();
    };
    const Tensor sum = For(0, 3, step, 0.0);
    v.AssignSub(0.5);
    return Stack({v.Read(), sum, before});
  };
  EXPECT_TRUE(Is(EveryWay(history, {Constant(1.0)}), {10.5, 1 + 11 + 11, 1}));
}

class SessionVariables : public ::testing::TestWithParam<Engine> {};

TEST_P(SessionVariables, LastFromRunToRunInTheirOwnSession) {
  Graph graph;
  {
    const GraphScope scope(graph);
    const Variable total("total", 1.0);
    Output("now", total.Read());
    const auto add = [&](const Tensor&, const Tensor& amount) {
      total.AssignAdd(amount);
      return amount;
    };
    For(0, 3, add, Placeholder("amount", kFloat64, {}), {.name = "add"});
  }
  Session first(graph, {.engine = GetParam()});
  Session second(graph, {.engine = GetParam()});
  ASSERT_TRUE(Succeeds(first.Run({}, {}, {"total/init"}).status()));
  const Tensor at_start = first.Run({}, {"now"})->front();
  for (double amount : {1.0, 10.0}) ASSERT_TRUE(Succeeds(first.Run({{"amount", amount}}, {}, {"add"}).status()));
  EXPECT_TRUE(IsScalar(first.Run({}, {"now"})->front(), 34));
  EXPECT_TRUE(IsScalar(at_start, 1));
  EXPECT_TRUE(Fails(second.Run({}, {"now"}).status(), "'total'"));
}

INSTANTIATE_TEST_SUITE_P(, SessionVariables, ::testing::ValuesIn(kEngines), ::testing::PrintToStringParamName());

TEST(Variables, KeepTheirDTypeAndShape) {
  const Variable v("v", Vector({1, 2}));
  EXPECT_TRUE(Fails(v.Assign(Ones({3})), "f64[3]"));
  EXPECT_TRUE(Fails(v.AssignAdd(Integers({1, 2})), "i32"));
  EXPECT_TRUE(Is(v.Read(), {1, 2}));
}

}  // namespace
}  // namespace loopgrad::testing
