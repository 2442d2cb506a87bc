// Any constant may be fed another value after a derivative has been built.

#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

using Function = std::function<Tensor(const Tensor& x, const Tensor& constant)>;

Tensor Input() { return Constant<double>({0.5, 1.5, 1.1, 2, 0.7, 1.2, 3, 0.2, 0.9}, {3, 3}); }

// The gradient, a tangent and a second derivative of `f`, with "c" as a constant or a placeholder like `constant`.
Graph Derivatives(const Function& f, const Tensor& constant, bool is_placeholder) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {3, 3});
  const Tensor c = is_placeholder ? Placeholder("c", constant.dtype(), constant.shape()) : Output("c", constant);
  const Tensor y = Sum(Sin(Output("y", f(x, c))));
  const Tensor gradient = Output("gradient", Gradient(y, x));
  Output("tangent", Jvp({y}, {x}, {Cos(x)})[0]);
  Output("second", Gradient(Square(gradient), x));
  return graph;
}

absl::StatusOr<Tensors> RunWith(const Graph& graph, const Tensor& fed) {
  return RunOnEveryEngine(*Reloaded(graph), {{"x", Input()}, {"c", fed}}, {"y", "gradient", "tangent", "second"});
}

void ExpectAsForAPlaceholder(const Function& f, const Tensor& built, const Tensor& fed,
                             std::source_location at = std::source_location::current()) {
  const ::testing::ScopedTrace trace(at.file_name(), static_cast<int>(at.line()), "");
  const absl::StatusOr<Tensors> actual = RunWith(Derivatives(f, built, /*is_placeholder=*/false), fed);
  const absl::StatusOr<Tensors> expected = RunWith(Derivatives(f, built, /*is_placeholder=*/true), fed);
  ASSERT_TRUE(Succeeds(actual.status()));
  ASSERT_TRUE(Succeeds(expected.status()));
  for (size_t i = 0; i < actual->size(); ++i) EXPECT_TRUE(Succeeds(Compare((*actual)[i], (*expected)[i]))) << i;
}

Tensor Ints(const std::vector<int32_t>& values) { return Constant(values, {std::ssize(values)}); }

TEST(FedConstants, Floats) {
  for (const double exponent : {0.0, 1.0, 2.0}) {
    ExpectAsForAPlaceholder([](const Tensor& x, const Tensor& p) { return Pow(x, p); }, Constant(exponent),
                            Constant(2.5));
  }
  ExpectAsForAPlaceholder([](const Tensor& x, const Tensor& a) { return Solve(a, x); }, Eye(3), Input() + Eye(3));
}

TEST(FedConstants, AreDifferentiatedToo) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Constant(2.0);
  const Tensor p = Constant(3.0);
  const Tensor mixed = Gradient(Gradient(Pow(x, p), x), p);
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, mixed), Constant(4 + 12 * std::log(2)))));
}

TEST(FedConstants, TheEndsOfALoop) {
  const auto step = [](const Tensor& i, const Tensor& v) { return Sin(v) * Cast(i + 2, kFloat64); };
  const auto from = [&](const Tensor& x, const Tensor& start) { return For(start, 4, step, x); };
  const auto until = [&](const Tensor& x, const Tensor& end) { return For(0, end, step, x); };
  for (const int fed : {-1, 2, 7}) {
    ExpectAsForAPlaceholder(from, Constant(0), Constant(fed));
    ExpectAsForAPlaceholder(until, Constant(3), Constant(fed));
  }
}

TEST(FedConstants, Indices) {
  ExpectAsForAPlaceholder([](const Tensor& x, const Tensor& i) { return x[i]; }, Constant(0), Constant(2));
  ExpectAsForAPlaceholder([](const Tensor& x, const Tensor& i) { return Window(x, i, 2); }, Constant(0), Constant(1));
  ExpectAsForAPlaceholder([](const Tensor& x, const Tensor& i) { return Take(x, i); }, Ints({0, 1}), Ints({2, 2}));
  ExpectAsForAPlaceholder([](const Tensor& x, const Tensor& by) { return Roll(x, by, 0) * x; }, Constant(0),
                          Constant(1));
  const auto scatter = [](const Tensor& x, const Tensor& i) {
    return ScatterSet(x, ExpandDims(i, 1), Exp(Window(x, 0, 2)));
  };
  ExpectAsForAPlaceholder(scatter, Ints({0, 1}), Ints({2, 2}));
  const auto in_loop = [](const Tensor& x, const Tensor& column) {
    return For(0, 3, [&](const Tensor& i, const Tensor& v) { return Sin(v) * x(i, column); }, x);
  };
  ExpectAsForAPlaceholder(in_loop, Constant(0), Constant(2));
}

TEST(FedConstants, OneThatFixesAnAxisOrAShapeIsRefusedByName) {
  const Function functions[] = {
      [](const Tensor& x, const Tensor& axis) { return Sum(x, axis); },
      [](const Tensor& x, const Tensor& axis) { return Cumprod(x, axis); },
      [](const Tensor& x, const Tensor& n) { return x * Sum(Ones(ExpandDims(n + 1, 0))); },
      [](const Tensor& x, const Tensor& axis) {
        return For(0, 2, [&](const Tensor&, const Tensor& v) { return Sin(v) * Sum(v, axis); }, x);
      },
      [](const Tensor& x, const Tensor& axis) {
        const auto slope = [](const Tensors& in) { return Tensors{Gradient(Sin(Sum(in[0], in[1])), in[0])}; };
        return Call("slope", slope, Tensors{x, axis})[0];
      },
  };
  for (const Function& f : functions) {
    const Graph graph = Derivatives(f, Constant(0), /*is_placeholder=*/false);
    EXPECT_TRUE(Succeeds(RunWith(graph, Constant(0)).status()));
    EXPECT_TRUE(Fails(RunWith(graph, Constant(1)).status(), "'c' fixes a shape or an axis"));
  }
}

TEST(FedConstants, AnAxisCanBeFedUntilADerivativeIsBuilt) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor sums = Sum(Constant<double>({1, 2, 3, 4}, {2, 2}), Output("axis", Constant(0)));
  EXPECT_EQ(ElementsOf(Fetch(graph, sums, {{"axis", 1}})), (std::vector<double>{3, 7}));
}

}  // namespace
}  // namespace loopgrad::testing
