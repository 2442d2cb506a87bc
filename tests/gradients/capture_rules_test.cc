// The eight rules by which a backward body gets a forward value. In a For, the index is the argument called "state",
// and the user's variables are "state_1" and so on.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/graph/graph_state.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/control/bodies.h"
#include "tests/gradients/differentiated.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/structure.h"

namespace loopgrad::testing {
namespace {

using internal::Node;
using internal::RootOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

// A start, a weight and a number of trips.
Tensors Inputs(int trips = 3) { return {Vector({0.3, -0.8}), Vector({0.9, 1.2}), Constant(trips)}; }

TEST(Rule1, AValueFromOutsideIsCaptured) {
  const Differentiated d(
      [](const Tensors& x) {
        const Tensor outside = Exp(x[1]);
        return For(0, x[2], [&](const Tensor&, const Tensor& h) { return h * outside; }, x[0]);
      },
      Inputs());
  EXPECT_TRUE(d.BackwardLoopTakes("Exp"));
  EXPECT_EQ(CountOps(d.root(), "Exp"), 1);
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
}

TEST(Rule1, ItIsCapturedThroughAnyDepth) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto inner = [&](const Tensor&, const Tensor& h) {
          return Call("scale", [&](const Tensor& a) { return a * x[1]; }, h);
        };
        return For(0, x[2], [&](const Tensor&, const Tensor& h) { return For(0, 2, inner, h); }, x[0]);
      },
      Inputs());
  EXPECT_TRUE(d.BackwardLoopTakes("x1"));
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
}

TEST(Rule2, IdentitiesLeadToTheirSource) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto body = [&](const Tensor&, const Tensor& h) {
          return Sin(Identity(Identity(h))) + Identity(h) * Identity(x[1]);
        };
        return For(0, x[2], body, x[0]);
      },
      Inputs());
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_EQ(d.How("Identity_1"), "identity");
  EXPECT_TRUE(d.BackwardLoopTakes("x1"));
}

TEST(Rule3, AValueThatSeveralRulesAskForIsResolvedOnce) {
  const Differentiated d(
      [](const Tensors& x) {
        return For(0, x[2], [&](const Tensor&, const Tensor& h) { return Sin(h) + Cos(h) + h * x[1]; }, x[0]);
      },
      Inputs());
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
  EXPECT_EQ(CountOps(d.backward_body(), "TensorListPopBack"), 1);
}

TEST(Rule4, AVariableThatIsReturnedUntouchedIsCaptured) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto body = [](const Tensor&, const Tensor& h, const Tensor& w) {
          return std::tuple(h * w, Identity(w));
        };
        return std::get<0>(For(0, x[2], body, std::tuple(x[0], x[1])));
      },
      Inputs());
  EXPECT_EQ(d.How("state_2"), "invariant");
  EXPECT_TRUE(d.BackwardLoopTakes("x1"));
  EXPECT_THAT(d.stored(), ElementsAre("state_1"));
}

TEST(Rule4, VariablesThatChangePlacesAreNotInvariant) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto body = [](const Tensor&, const Tensor& h, const Tensor& a, const Tensor& b) {
          return std::tuple(h * a, b, a);
        };
        return std::get<0>(For(0, x[2], body, std::tuple(x[0], x[1], Sin(x[1]))));
      },
      Inputs());
  EXPECT_THAT(d.stored(), UnorderedElementsAre("state_1", "state_2"));
}

TEST(Rule5, AConstantIsCopied) {
  const Differentiated d(
      [](const Tensors& x) {
        return For(0, x[2], [](const Tensor&, const Tensor& h) { return h * Vector({2, -3}); }, x[0]);
      },
      Inputs());
  EXPECT_THAT(d.stored(), IsEmpty());
  const internal::Array* factor = d.backward_body().ConstantAt(FirstNode(d.backward_body(), "MulNoNan").inputs[0]);
  ASSERT_NE(factor, nullptr);
  EXPECT_EQ(factor->ToString(), "[2, -3]");
}

class Rule6 : public ::testing::Test {
 protected:
  const internal::FuncGraph& BodyOf(const std::string& loop) const {
    return *internal::WhileOp(RootOf(graph_).node(RootOf(graph_).FindTensor(loop)->node)).body();
  }
  Tensor Run(const Tensor& tensor) const { return Fetch(graph_, tensor, {{"x", 5.0}}, {"v/init"}); }

  Graph graph_;
  GraphScope scope_{graph_};
  Tensor x_ = Placeholder("x", kFloat64, {});
  Variable v_{"v", 2.0};
};

TEST_F(Rule6, AVariableThatTheLoopOnlyReadsIsReadOnceBeforehand) {
  const Tensor y = For(0, 3, [&](const Tensor&, const Tensor& h) { return h * v_.Read(); }, x_);
  // The gradient waits for a write, and must not see it.
  const ControlDependencies after_write({v_.Assign(100.0)});
  const Tensors gradients = Gradients(y, {x_, v_.handle()});
  EXPECT_EQ(CountOps(BodyOf("while"), "TensorListPushBack"), 1);
  EXPECT_EQ(CountOps(BodyOf("while_grad"), "ReadVariableOp"), 0);
  EXPECT_TRUE(IsScalar(Run(gradients[0]), 2 * 2 * 2));
  EXPECT_TRUE(IsScalar(Run(gradients[1]), 5 * 3 * 2 * 2));
}

TEST_F(Rule6, WhatIsReadBetweenWritesIsStoredButNeverTheHandle) {
  const auto body = [&](const Tensor&, const Tensor& h) {
    Tensor next = h * v_.Read();
    v_.AssignAdd(1.0);
    return next;
  };
  const Tensor y = For(0, 3, body, x_);
  const Tensor gradient = Gradient(y, x_);
  const Node& push = FirstNode(BodyOf("while"), "TensorListPushBack");
  EXPECT_EQ(BodyOf("while").node(push.inputs[1].node).op_name(), "ReadVariableOp");
  EXPECT_EQ(CountOps(BodyOf("while"), "TensorListPushBack"), 1);
  EXPECT_EQ(CountOps(BodyOf("while_grad"), "ReadVariableOp"), 0);
  EXPECT_TRUE(IsScalar(Run(gradient), 2 * 3 * 4));
  // The loop was replaced rather than copied, so it writes only three times.
  const ControlDependencies after_both({y, gradient});
  EXPECT_TRUE(IsScalar(Run(v_.Read()), 5));
}

TEST(Rule7, AListThatTheBodyAlreadyFillsIsReused) {
  const Differentiated d(
      [](const Tensors& x) {
        const auto body = [](const Tensor&, const Tensor& h, const Tensor& history) {
          return std::tuple(Sin(h), PushBack(history, h));
        };
        // What the list held before the loop must not be popped.
        const Tensor before = PushBack(EmptyList(kFloat64, {2}), x[1]);
        const auto [last, history] = For(0, x[2], body, std::tuple(x[0], before));
        return last + Sum(StackList(history), 0);
      },
      Inputs());
  EXPECT_EQ(d.How("state_1"), "reused");
  EXPECT_THAT(d.stored(), IsEmpty());
}

TEST(Rule7, ASecondGradientReusesTheAccumulatorOfTheFirst) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {});
  const Tensor y = For(0, 2, [](const Tensor&, const Tensor& h) { return h * h; }, x);
  const Tensor both = Stack({Gradient(y, x), Gradient(y * y, x)});
  EXPECT_EQ(CountOps(RootOf(graph), "EmptyTensorList"), 1);
  EXPECT_TRUE(Is(Fetch(graph, both, {{"x", 2.0}}), {4 * 8, 8 * 128}));
}

Tensor BoundedSines(const Tensors& x) {
  return While([](const Tensor& h) { return Sum(h * h) > 0.4; }, [](const Tensor& h) { return Sin(h); }, x[0],
               {.maximum_iterations = x[2]});
}

TEST(Rule8, AnyOtherValueIsAccumulated) {
  const Differentiated d(BoundedSines, Inputs(20));
  EXPECT_EQ(d.How("state"), "accumulated");
  const Node& list = FirstNode(d.root(), "EmptyTensorList");
  EXPECT_EQ(d.root().ConstantAt(list.inputs[0])->ToString(), "[2]");
  EXPECT_TRUE(d.root().Needed({list.inputs[1].node})[d.root().Find("x2")]);
  // It follows the counter, the limit and the state, which keep their places.
  const Node& loop = d.forward_loop();
  ASSERT_EQ(loop.inputs.size(), 4);
  EXPECT_EQ(&d.root().node(loop.inputs[3].node), &list);
  EXPECT_EQ(internal::WhileOp(loop).cond()->argument_count(), 4);
  const Node& push = d.forward_body().node(d.forward_body().results()[3].node);
  EXPECT_EQ(push.op_name(), "TensorListPushBack");
  EXPECT_THAT(push.inputs, ElementsAre(d.forward_body().argument(3), d.forward_body().argument(2)));
  EXPECT_THAT(d.backward_loop().inputs, Contains(*d.root().FindTensor("while:3")));
  EXPECT_EQ(CountOps(d.backward_body(), "TensorListPopBack"), 1);
}

TEST(Rule8, HoldsForNoTripsAndWhenTheLimitEndsTheLoop) {
  for (int limit : {-1, 0, 1}) EXPECT_THAT(Differentiated(BoundedSines, Inputs(limit)).stored(), ElementsAre("state"));
}

// If the list waited for the loop's result, as the rest of the gradient must, the loop would wait for itself.
TEST(Rule8, TheListIsFreeOfAmbientControlDependencies) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {});
  const Tensor y = Output("y", For(0, 2, [](const Tensor&, const Tensor& h) { return h * h; }, x));
  const ControlDependencies after_loop({y});
  const Tensor gradient = Gradient(y, x);
  const internal::FuncGraph& root = RootOf(graph);
  EXPECT_FALSE(root.Needed({root.Find(FirstNode(root, "EmptyTensorList").name)})[root.Find("y")]);
  EXPECT_THAT(root.node(root.Find("while_grad")).control_inputs, Contains(root.Find("y")));
  EXPECT_TRUE(IsScalar(Fetch(graph, gradient, {{"x", 3.0}}), 4 * 27));
}

}  // namespace
}  // namespace loopgrad::testing
