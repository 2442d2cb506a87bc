// Escaping, the listing, the drawing and the verifier.

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "loopgrad/formats/graphviz.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/text/escape.h"
#include "loopgrad/graph/text/listing.h"
#include "loopgrad/graph/text/to_string.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/graph_io.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "tests/graph/text/cube.h"

namespace loopgrad::internal {
namespace {

using testing::HasSubstr;

int Occurrences(const std::string& text, const std::string& part) {
  return static_cast<int>(std::vector<std::string>(absl::StrSplit(text, part)).size()) - 1;
}

Graph Cube() { return FromGraphDef(kCube).value(); }

// Sidesteps the checks that keep a graph well-formed.
Node& Tamper(const FuncGraph& graph, std::string_view name) { return const_cast<Node&>(graph.node(graph.Find(name))); }

// The builder that finished the loop's body.
GraphBuilder& BodyOf(const FuncGraph& root) {
  const FuncGraph& body = *root.node(root.Find("loop")).attrs.Get<Function>("body");
  return static_cast<GraphBuilder&>(const_cast<FuncGraph&>(body));
}

// The cube with a second node that has the first's functions.
Graph TwoLoops() {
  Graph graph = Cube();
  GraphBuilder& root = RootOf(graph);
  const Node loop = root.node(root.Find("loop"));
  const_cast<Node&>(root.node(root.AddOrDefer(loop))).attrs = loop.attrs;
  return graph;
}

TEST(Escape, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(Legible("a\\\"é模😀"), "a\\\"é模😀");
  EXPECT_EQ(Legible(std::string("\0\n\x1b\x7f\xc2\x9b", 6)), R"(\x00\x0a\x1b\x7f\xc2\x9b)");
  // Stray, overlong, a surrogate, past U+10FFFF, and cut short.
  EXPECT_EQ(Legible("\x80|\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xe6\xa8"),
            R"(\x80|\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xe6\xa8)");
  EXPECT_EQ(JsonString("a\"\\\n\xff模"), R"("a\"\\\u000a\ufffd模")");
}

TEST(Listing, NestsBodiesAndInlinesTheirConstants) {
  EXPECT_EQ(loopgrad::ToString(Cube()), R"(x: f64[2] = Placeholder()
n: i64[] = Const(2)
loop: (i64[], f64[2], f64[2]) = While(n, x, x)
  cond more(i: i64[], v: f64[2], k: f64[2]) {
    left: bool[] = NotEqual(i, 0)
    yield left
  }
  body step(i: i64[], v: f64[2], k: f64[2]) {
    next: i64[] = Sub(i, 1)
    product: f64[2] = Mul(v, k)
    yield next, product, k
  }
y: f64[2] = Identity(loop:1)
)");
}

TEST(Listing, ShowsControlInputsAndAttributesThatAreNotDefaults) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor m = Placeholder("m", kFloat32, {kUnknownDim, 3});
  const ControlDependencies after({m});
  Op("MatMul", {m, m}, {{"transpose_a", true}, {"transpose_b", false}});
  EXPECT_THAT(loopgrad::ToString(graph), HasSubstr("MatMul: f32[3,3] = MatMul(m, m, transpose_a=true, ^m)\n"));
}

TEST(Listing, ShowsASharedFunctionOnce) {
  const std::string listing = loopgrad::ToString(TwoLoops());
  EXPECT_EQ(Occurrences(listing, "Mul("), 1);
  EXPECT_THAT(listing, HasSubstr("  body step  # as above\n"));
}

TEST(Listing, QuotesOddNames) {
  const Graph graph = Cube();
  Tamper(RootOf(graph), "x").name = "it's\x1b";
  Tamper(RootOf(graph), "n").name = "7";
  EXPECT_THAT(Listing(RootOf(graph)), HasSubstr(R"(While('7', 'it\'s\x1b', 'it\'s\x1b'))"));
}

TEST(Graphviz, DrawsEachEdgeAndOneClusterPerFunction) {
  const std::string source = GraphvizSource(RootOf(TwoLoops()));
  EXPECT_EQ(Occurrences(source, "subgraph cluster_"), 2);
  EXPECT_EQ(Occurrences(source, "style=dashed"), 4);
  constexpr int kTopLevel = 3 + 3 + 1;
  constexpr int kCondition = 2 + 1;
  constexpr int kBody = 2 + 2 + 3;
  EXPECT_EQ(Occurrences(source, " -> "), kTopLevel + kCondition + kBody + 4);
}

TEST(Graphviz, KeepsNamesInsideTheirLabels) {
  const Graph graph = Cube();
  Tamper(RootOf(graph), "x").name = "a\"];&b\n\\";
  EXPECT_THAT(GraphvizSource(RootOf(graph)), HasSubstr(R"([label="a\"];&amp;b\\x0a\\\nPlaceholder: f64[2]")"));
}

std::string VerdictAfter(const std::function<void(GraphBuilder&)>& damage) {
  const Graph graph = Cube();
  damage(RootOf(graph));
  return std::string(Verify(RootOf(graph)).message());
}

TEST(Verify, AcceptsALoadedGraph) { EXPECT_EQ(Verify(RootOf(Cube())), absl::OkStatus()); }

TEST(Verify, FindsBrokenEdgesAndNames) {
  EXPECT_EQ(VerdictAfter([](GraphBuilder& g) { Tamper(g, "y").inputs[0].index = 3; }),
            "Identity 'y': an input does not exist");
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { g.AddControlInput(0, 99); }),
              HasSubstr("control input does not exist"));
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { g.AddControlInput(g.Find("x"), g.Find("y")); }), HasSubstr("cycle"));
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { Tamper(g, "y").name = "x"; }), HasSubstr("its name is not its own"));
}

TEST(Verify, FindsWrongTypesAndAttributes) {
  EXPECT_EQ(VerdictAfter([](GraphBuilder& g) { Tamper(g, "y").outputs[0] = Type::Scalar(kFloat64); }),
            "Identity 'y': output 0 is f64[], not f64[2]");
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { Tamper(g, "x").attrs.Erase("shape"); }),
              HasSubstr("no attribute 'shape'"));
}

TEST(Verify, LooksIntoBodies) {
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { Tamper(BodyOf(g), "product").outputs[0] = Type::Scalar(kInt32); }),
              HasSubstr("'loop': function 'step': Mul 'product': output 0 is i32[]"));
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { BodyOf(g).set_results({}); }), HasSubstr("0 results, not 3"));
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { BodyOf(g).set_arguments({}); }), HasSubstr("among the arguments"));
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) { BodyOf(g).AddArgument(Type::Scalar(kBool)); }),
              HasSubstr("4 arguments, not 3"));
  EXPECT_THAT(VerdictAfter([](GraphBuilder& g) {
                Tamper(g, "loop").attrs.Set("body", Function(GraphBuilder::CopyOf(BodyOf(g))));
              }),
              HasSubstr("not finished"));
}

TEST(Text, CopesWithALongChain) {
  constexpr int kLength = 50'000;
  Graph graph;
  const GraphScope scope(graph);
  Tensor x = Placeholder("x", kFloat32, {});
  for (int i = 0; i < kLength; ++i) x = Identity(x);
  EXPECT_EQ(Verify(RootOf(graph)), absl::OkStatus());
  EXPECT_EQ(Occurrences(Listing(RootOf(graph)), "\n"), kLength + 1);
  EXPECT_EQ(Occurrences(GraphvizSource(RootOf(graph)), " -> "), kLength);
}

}  // namespace
}  // namespace loopgrad::internal
