// The rewriter, transactions, and adding to a loop.

#include "loopgrad/graph/rewriter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/structure.h"

namespace loopgrad::testing {
namespace {

using internal::FuncGraph;
using internal::Function;
using internal::GraphBuilder;
using internal::Node;
using internal::NodeId;
using ::testing::Contains;
using ::testing::ElementsAre;

Function Traced(const std::function<Tensor(const Tensor&)>& function) {
  const auto build = [&](const Tensors& x) { return Tensors{function(x[0])}; };
  return internal::Trace("f", nullptr, {internal::Type::Scalar(kFloat64)}, build).value()->Finish();
}

Tensors SubtractForNeg(NodeId id, const Node& node, const Tensors& inputs) {
  return internal::Is(node, "Neg") ? Tensors{0 - inputs[0]} : CopyNode(id, node, inputs);
}

NodeId IdOfFirst(const FuncGraph& graph, std::string_view op) { return graph.Find(FirstNode(graph, op).name); }

TEST(Rewriter, PutsWhatARuleMakesInThePlaceOfItsNode) {
  const Function after = Rebuild(*Traced([](const Tensor& x) { return Square(-x + 1); }), SubtractForNeg).value();
  EXPECT_TRUE(Succeeds(Verify(*after)));
  EXPECT_THAT(OpsOf(*after), ElementsAre("Sub", "AddV2", "Square"));
  EXPECT_TRUE(IsScalar(Inline(*after, {Constant(4.0)})[0], 9));
}

TEST(Rewriter, HandsControlEdgesOnToWhatARuleMakes) {
  const Function before = Traced([](const Tensor& x) {
    const ControlDependencies after_check({Assert(x > 0, "x is positive")});
    const ControlDependencies after_negation({-x});
    return Square(x);
  });
  const Function after = Rebuild(*before, SubtractForNeg).value();
  EXPECT_THAT(FirstNode(*after, "Sub").control_inputs, Contains(IdOfFirst(*after, "Assert")));
  EXPECT_TRUE(after->Needed({IdOfFirst(*after, "Square")})[IdOfFirst(*after, "Sub")]);
}

TEST(Rewriter, KeepsTheCustomGradient) {
  const Function gradient = Traced([](const Tensor& x) { return Exp(x); });
  const Function before = WithCustomGradient(*Traced([](const Tensor& x) { return -x; }), gradient);
  EXPECT_EQ(Rebuild(*before, SubtractForNeg).value()->custom_gradient(), gradient);
}

TEST(Rewriter, StopsAtTheErrorOfARule) {
  const auto refuse = [](NodeId, const Node&, const Tensors&) { return Tensors{Tensor(absl::UnknownError("no way"))}; };
  EXPECT_TRUE(Fails(Rebuild(*Traced([](const Tensor& x) { return -x; }), refuse).status(), "no way"));
}

class Building : public ::testing::Test {
 protected:
  Graph graph_;
  GraphScope scope_{graph_};
  GraphBuilder& root_ = internal::RootOf(graph_);
  Tensor x_ = Placeholder("x", kFloat64, {});
};

TEST_F(Building, ATransactionUndoesAllThatIsNotCommitted) {
  const NodeId negated = internal::PortOf(-x_).node;
  const std::string before = ToString(graph_);
  {
    const GraphBuilder::Transaction outer(root_);
    GraphBuilder::Transaction inner(root_);
    root_.AddControlInput(negated, internal::PortOf(Exp(x_)).node);
    root_.RecordError(absl::UnknownError("lost"));
    inner.Commit();
  }
  EXPECT_EQ(ToString(graph_), before);
  EXPECT_TRUE(Succeeds(root_.status()));
  EXPECT_EQ(root_.Find("Exp"), internal::kNoNode);
}

TEST_F(Building, ALoopTakesOneMoreVariable) {
  const Tensor last = While([](const Tensor& y) { return y < 10; }, [](const Tensor& y) { return y * 2; }, x_);
  const NodeId id = IdOfFirst(root_, "While");
  Tensors initial;
  for (internal::Port input : root_.node(id).inputs) initial.push_back(TensorAt(root_, input));
  internal::LoopBuilder loop(root_, root_.node(id), initial);
  const internal::LoopBuilder::Variable trips = loop.Add(Constant(0.0), internal::Type::Scalar(kFloat64));
  {
    const internal::Context in_body(loop.body());
    loop.SetNext(trips.index, trips.in_body + 1);
  }
  ASSERT_TRUE(Succeeds(loop.Replace(id)));
  EXPECT_TRUE(IsScalar(Fetch(graph_, last, {{"x", 1.0}}), 16));
  EXPECT_TRUE(IsScalar(Fetch(graph_, TensorAt(root_, {id, trips.index}), {{"x", 1.0}}), 4));
}

}  // namespace
}  // namespace loopgrad::testing
