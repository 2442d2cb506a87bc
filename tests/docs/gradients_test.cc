// Keeps docs/gradients.md true. Each piece of C++ on that page is here, line for line, and so is its output.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <set>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "loopgrad/formats/graphviz.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace lg = loopgrad;

namespace loopgrad::testing {
namespace {

std::string Read(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// The pieces of `text` that lie between `open` and `close`.
std::vector<std::string> Between(const std::string& text, const std::string& open, const std::string& close) {
  std::vector<std::string> pieces = absl::StrSplit(text, open);
  pieces.erase(pieces.begin());
  for (std::string& piece : pieces) piece.resize(piece.find(close));
  return pieces;
}

std::string Unindented(const std::string& text) {
  std::string result;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    result += std::string(absl::StripLeadingAsciiWhitespace(line)) + "\n";
  }
  return result;
}

::testing::AssertionResult IsShown(const std::string& output) {
  const bool is_shown = Read("docs/gradients.md").find("```text\n" + output + "```") != std::string::npos;
  return ::testing::AssertionResult(is_shown) << "the page should show:\n" << output << "(end)";
}

TEST(GradientsPage, HasOnlyCodeThatIsCompiledHere) {
  const std::string source = Unindented(Read("tests/docs/gradients_test.cc"));
  const std::vector<std::string> snippets = Between(Read("docs/gradients.md"), "```cpp\n", "\n```");
  ASSERT_FALSE(snippets.empty());
  for (const std::string& snippet : snippets) EXPECT_NE(source.find(Unindented(snippet)), std::string::npos) << snippet;
}

Graph PowerGraph() {
  lg::Graph graph;
  lg::GraphScope scope(graph);
  lg::Tensor x = lg::Placeholder("x", lg::kFloat64, {});
  lg::Tensor y = lg::While([](lg::Tensor v) { return v < 100; }, [&](lg::Tensor v) { return v * x; }, x);
  lg::Output("y", y);

  return graph;
}

class GradientsPageTest : public ::testing::Test {
 protected:
  ::testing::AssertionResult IsAt3(const Tensor& tensor, double expected) const {
    return Succeeds(Compare(Fetch(graph, tensor, {{"x", 3.0}}), Constant(expected), Tolerance{1e-8, 0}));
  }

  Graph graph = PowerGraph();
  GraphScope scope{graph};
  const Tensor x = graph.Find("x");
  const Tensor y = graph.Find("y");
};

TEST_F(GradientsPageTest, Picture) {
  // As the command does it, from one file to the next.
  Graph loaded = Reloaded(graph).value();
  {
    const GraphScope in_loaded(loaded);
    Output("grad_x", Gradient(loaded.Find("y"), loaded.Find("x")));
  }
  loaded = Reloaded(loaded).value();

  // The layout depends on the version of Graphviz, but the words do not.
  std::multiset<std::string> expected;
  for (const std::string& label : Between(internal::GraphvizSource(internal::RootOf(loaded)), "label=\"", "\"")) {
    for (const absl::string_view line : absl::StrSplit(label, "\\n")) expected.emplace(line);
  }
  std::multiset<std::string> drawn;
  for (const std::string& element : Between(Read("docs/loop_gradient.svg"), "<text ", "</text>")) {
    drawn.insert(
        absl::StrReplaceAll(element.substr(element.find('>') + 1), {{"&lt;", "<"}, {"&gt;", ">"}, {"&#45;", "-"}}));
  }
  EXPECT_EQ(drawn, expected);
}

TEST_F(GradientsPageTest, Nest) {
  lg::Tensor rows = lg::Placeholder("rows", lg::kFloat64, {100, 8});
  auto smooth = [&](lg::Tensor i, lg::Tensor h) {
    auto squash = [&](lg::Tensor, lg::Tensor v) { return lg::Tanh(v * lg::Exp(x)); };
    return lg::For(0, i, squash, h * rows[i], {.name = "inner"});
  };
  lg::Tensor last = lg::For(0, 100, smooth, lg::Ones({8}), {.name = "outer"});
  std::string plan = lg::Explain(last, {x, rows})->ToString();

  EXPECT_TRUE(IsShown(plan));
}

// At 3, y is the fifth power of x.
TEST_F(GradientsPageTest, ForwardMode) {
  lg::Tensor tangent = lg::Jvp({y}, {x}, {lg::Constant(1.0)})[0];

  EXPECT_TRUE(IsAt3(tangent, 5 * 81));
}

TEST_F(GradientsPageTest, HigherOrders) {
  lg::Tensor third = lg::Gradient(lg::Gradient(lg::Gradient(y, x), x), x);
  lg::Tensor product = lg::Hvp(y, x, lg::Constant(2.0));
  lg::Tensor hessian = lg::Hessian(y, x);

  EXPECT_TRUE(IsAt3(third, 60 * 9));
  EXPECT_TRUE(IsAt3(product, 2 * 20 * 27));
  EXPECT_TRUE(IsAt3(hessian, 20 * 27));
}

TEST_F(GradientsPageTest, Checkpoints) {
  lg::Tensor for_every_loop = lg::Gradient(y, x, {.checkpoints = 32});
  lg::Tensor for_one = lg::For(0, 1000, [](lg::Tensor, lg::Tensor v) { return lg::Sin(v); }, x, {.checkpoints = 32});

  EXPECT_TRUE(IsAt3(for_every_loop, 5 * 81));
  EXPECT_EQ(Explain(for_one, {x})->loops.at(0).checkpoints, 32);
}

TEST_F(GradientsPageTest, CustomGradient) {
  auto softplus = [](lg::Tensor u) { return lg::Log1p(lg::Exp(u)); };
  auto gradient = [](lg::Tensor u, lg::Tensor /*result*/, lg::Tensor cotangent) { return cotangent * lg::Sigmoid(u); };
  lg::Tensor soft = lg::CustomGradient(softplus, gradient, 1000 * x);

  EXPECT_TRUE(IsAt3(Gradient(soft, x), 1000));
}

TEST_F(GradientsPageTest, FixedPoint) {
  lg::Tensor root = lg::FixedPoint([&](lg::Tensor r) { return (r + x / r) / 2; }, 1.0);

  EXPECT_TRUE(IsAt3(Gradient(root, x), 0.5 / std::sqrt(3.0)));
}

TEST_F(GradientsPageTest, FindingANaN) {
  auto add_root = [&](lg::Tensor i, lg::Tensor sum) { return sum + lg::Sqrt(x - lg::Cast(i, lg::kFloat64)); };
  lg::Output("slope", lg::Gradient(lg::For(0, 4, add_root, 0.0, {.name = "roots"}), x));
  absl::Status status = lg::Session(graph, {.check_numerics = true}).Run({{"x", 3.0}}, {"slope"}).status();

  EXPECT_TRUE(IsShown(std::string(status.message()) + "\n"));
}

}  // namespace
}  // namespace loopgrad::testing
