// What a user is told of mistakes made while building a graph.

#include <gtest/gtest.h>

#include <source_location>
#include <string>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

// The caller's line, or one that many lines before it, as messages give it.
std::string Line(int before = 0, std::source_location location = std::source_location::current()) {
  return "errors_test.cc:" + std::to_string(location.line() - before);
}

class Errors : public ::testing::Test {
 protected:
  Graph graph_;
  GraphScope scope_{graph_};
  Tensor two_ = Placeholder("two", kFloat64, {2});
  Tensor three_ = Placeholder("three", kFloat64, {3});
  Tensor flag_ = Placeholder("flag", kBool, {});
};

TEST_F(Errors, NameTheOpTheShapesAndTheLine) {
  const Tensor product = two_ * three_;
  EXPECT_TRUE(Fails(product, Line(1)));
  for (const char* part : {"Mul", "f64[2]", "f64[3]"}) EXPECT_TRUE(Fails(product, part));
}

TEST_F(Errors, NameTheLineThatCalledACompositeBuilder) {
  EXPECT_TRUE(Fails(MatMul(two_, three_), Line()));
  EXPECT_TRUE(Fails(Concatenate({two_, flag_}), Line()));
  EXPECT_TRUE(Fails(Sum(two_, 4), Line()));
  EXPECT_TRUE(Fails(Solve(Ones({2, 2}), three_), Line()));
  EXPECT_TRUE(Fails(SetRow(Ones({2, 2}), 0, three_), Line()));
  EXPECT_TRUE(Fails(ScatterAdd(two_, Integers({1, 1}, {0}), three_), Line()));
}

TEST_F(Errors, TensorsAreNeverPromoted) {
  EXPECT_TRUE(Fails(two_ + Cast(two_, kFloat32), "mixes float64 and float32"));
  EXPECT_TRUE(Fails(Cast(two_, kInt32) + 0.5, "0.5"));
}

TEST_F(Errors, TheFirstReachesAllThatLeavesTheLibrary) {
  const Tensor bad = two_ + three_;
  const std::string line = Line(1);
  const Tensor y = For(0, 2, [&](const Tensor&, const Tensor& h) { return Sin(h) * bad; }, two_);
  Sum(two_, 4);
  EXPECT_TRUE(Fails(Gradient(y, two_), line));
  EXPECT_TRUE(Fails(y.Item<double>().status(), line));
  EXPECT_TRUE(Fails(graph_.status(), line));
  EXPECT_TRUE(Fails(ToGraphDef(graph_).status(), line));
  EXPECT_TRUE(Fails(Session(graph_).Run({}, {"two"}).status(), line));
}

TEST_F(Errors, ALoopVariableThatChangesShapeSaysHowToAllowIt) {
  const auto grow = [](const Tensor& h) { return Concatenate({h, h}); };
  const Tensor y = While([&](const Tensor&) { return flag_; }, grow, two_);
  EXPECT_TRUE(Fails(y, Line(1)));
  EXPECT_TRUE(Fails(y, "loop variable 0 enters as f64[2] but the body returns f64[4]"));
  EXPECT_TRUE(Fails(y, "declare it as f64[?]"));
}

TEST_F(Errors, ForNumbersItsVariablesAsTheUserDoes) {
  const Tensor y = For(0, 2, [&](const Tensor&, const Tensor&) { return three_; }, two_);
  EXPECT_TRUE(Fails(y, "loop variable 0 enters as f64[2]"));
  const auto same = [](const Tensor&, const Tensors& state) { return state; };
  EXPECT_TRUE(Fails(For(0, 2, same, Tensors{two_}, {.shapes = {{2}, {2}}})[0], "has 1 variables but 2 shapes"));
}

TEST_F(Errors, MalformedLoopsAreRefused) {
  const auto go = [&](const auto&) { return flag_; };
  const auto same = [](const auto& state) { return state; };
  EXPECT_TRUE(Fails(While([](const Tensor& h) { return h > 0; }, same, two_), "must be a bool scalar, but is bool[2]"));
  EXPECT_TRUE(Fails(While(go, [](const Tensor& h) { return Cast(h, kFloat32); }, two_), "cast one of them"));
  EXPECT_TRUE(Fails(While(go, [](const Tensors&) { return Tensors(); }, Tensors{two_})[0], "the body returns 0"));
  EXPECT_TRUE(Fails(While(go, same, two_, {.shapes = {{3}}}), "is declared as f64[3]"));
  EXPECT_TRUE(Fails(While(go, same, two_, {.maximum_iterations = 1.5}), "must be an integer scalar"));
  EXPECT_TRUE(Fails(Map(Sin, Sum(two_)), "f64[]"));
}

TEST_F(Errors, MalformedBranchesAreRefused) {
  const auto floats = [&] { return two_; };
  EXPECT_TRUE(Fails(If(two_, floats, floats), Line() + ": needs a bool scalar"));
  EXPECT_TRUE(Fails(Case(flag_, floats, floats), "needs an int32 scalar"));
  EXPECT_TRUE(Fails(If(flag_, floats, [&] { return flag_; }), "bool"));
  EXPECT_TRUE(Fails(If(flag_, [&] { return Tensors{two_}; }, [&] { return Tensors{two_, two_}; })[0], Line()));
}

TEST_F(Errors, ATensorMayNotEscapeItsBody) {
  Tensor escaped;
  For(0, 2, [&](const Tensor&, const Tensor& h) { return escaped = Sin(h); }, two_);
  EXPECT_TRUE(Fails(escaped + 1, "escaped"));
}

TEST_F(Errors, GraphsDoNotMix) {
  Graph other;
  const GraphScope scope(other);
  EXPECT_TRUE(Fails(Sin(two_), "another graph"));
}

TEST_F(Errors, NamesMustBeFreeAndWellFormed) {
  EXPECT_TRUE(Fails(Output("two", two_), "'two' is taken"));
  EXPECT_TRUE(Fails(Output("a b", two_), "cannot be a node's name"));
  EXPECT_TRUE(Fails(graph_.Find("four"), "'four'"));
}

TEST_F(Errors, AGraphsTensorHasNoElementsToRead) { EXPECT_FALSE(two_.Data<double>().ok()); }

TEST(EagerErrors, NameTheOpTheShapesAndTheLine) {
  const Tensor sum = Ones({2}) + Ones({3});
  EXPECT_TRUE(Fails(sum, Line(1)));
  for (const char* part : {"AddV2", "f64[2]", "f64[3]"}) EXPECT_TRUE(Fails(Sin(sum), part));
  EXPECT_TRUE(Fails(Sin(Tensor()), "Sin"));
  EXPECT_TRUE(Fails(Placeholder("x", kFloat64, {}), "GraphScope"));
}

TEST(Scatters, IntoAnEmptyTensorFail) {
  const auto add = [](const Tensor& rows) { return ScatterAdd(Zeros({0}, kInt32), rows, Ones({1}, kInt32)); };
  EXPECT_TRUE(Fails(Jit(add)(Zeros({1, 1}, kInt32)), "out of range"));
}

}  // namespace
}  // namespace loopgrad::testing
