// Hessians, Jacobians and high derivatives of loops, against closed forms.

#include <gtest/gtest.h>

#include <cmath>

#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

// x to the power n, for n > 0.
Tensor Power(const Tensor& x, const Operand& n) {
  return For(1, n, [&](Tensor, Tensor v) { return v * x; }, x);
}

// Saves and loads the graph before each order: 'r' for reverse mode, 'c' for that with checkpoints, 'f' for forward.
void ExpectDerivatives(const std::function<Tensor(const Tensor&)>& function, const std::string& modes, double at,
                       const std::function<double(int order)>& expected) {
  Graph graph;
  {
    const GraphScope scope(graph);
    Output("d0", function(Placeholder("x", kFloat64, {})));
  }
  for (int order = 1; order <= std::ssize(modes); ++order) {
    graph = Reloaded(graph).value();
    const Tensor before = graph.Find("d" + std::to_string(order - 1));
    const Tensor x = graph.Find("x");
    const char mode = modes[order - 1];
    const Tensor after = Output("d" + std::to_string(order), mode == 'f' ? Jvp({before}, {x}, {Constant(1.0)})[0]
                                                                         : Gradient(before, x, {mode == 'c' ? 2 : 0}));
    EXPECT_TRUE(Succeeds(Compare(Fetch(graph, after, {{"x", at}}), Constant(expected(order))))) << modes << order;
  }
}

double DerivativeOfPower(double x, double exponent, int order) {
  return order == 0 ? std::pow(x, exponent) : exponent * DerivativeOfPower(x, exponent - 1, order - 1);
}

TEST(HighOrders, OfALoopThatEndsByValue) {
  const auto power_past_50 = [](Tensor x) {
    return While([](Tensor v) { return v < 50; }, [&](Tensor v) { return v * x; }, x);
  };
  for (const char* modes : {"rrrr", "ffff", "rfrf", "frfr", "ccc", "rcrf"}) {
    ExpectDerivatives(power_past_50, modes, 1.5, [](int order) { return DerivativeOfPower(1.5, 10, order); });
  }
}

TEST(HighOrders, OfNewtonsSquareRoot) {
  const auto root = [](Tensor a) { return For(0, 9, [&](Tensor, Tensor v) { return (v + a / v) / 2; }, a); };
  ExpectDerivatives(root, "rrrr", 3, [](int order) { return DerivativeOfPower(3, 0.5, order); });
}

TEST(HighOrders, OfANestWithABranch) {
  // Multiplies by x^2, x, x^4 and x.
  const auto nest = [](Tensor x) {
    const auto body = [&](Tensor i, Tensor v) {
      return v * If(i % 2 == 0, [&] { return Power(x, i); }, [&] { return x; });
    };
    return For(2, 6, body, 1.0);
  };
  for (const char* modes : {"rrrr", "crr"}) {
    ExpectDerivatives(nest, modes, 1.1, [](int order) { return DerivativeOfPower(1.1, 8, order); });
  }
}

TEST(HighOrders, OfAScan) {
  // The outputs are exp(x), exp(3 x) and exp(6 x).
  const auto scan = [](Tensor x) {
    const auto step = [](Tensor row, Tensor v) { return std::pair(v * Exp(row), v * Exp(row)); };
    return Sum(Scan(step, x * Range(1.0, 4.0), 1.0).second);
  };
  for (const char* modes : {"rrrr", "cfr"}) {
    ExpectDerivatives(scan, modes, 0.2, [](int order) {
      return std::exp(0.2) + std::pow(3, order) * std::exp(0.6) + std::pow(6, order) * std::exp(1.2);
    });
  }
}

TEST(ForwardMode, UnderAControlDependencyOnItsOwnLoop) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {});
  const Tensor y = Power(2 * x, 3);
  const ControlDependencies after({Assert(y < 100, "too large")});
  const Tensor tangent = Jvp({y}, {x}, {x})[0];
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, tangent, {{"x", 1.0}}), Constant(24.0))));
  EXPECT_TRUE(Fails(Fetch(graph, tangent, {{"x", 5.0}}).status(), "too large"));
}

class Matrices : public ::testing::TestWithParam<std::tuple<Shape, int>> {
 protected:
  ::testing::AssertionResult Is(const Tensor& tensor, const std::vector<double>& elements, const Shape& shape) const {
    return Succeeds(Compare(Fetch(graph_, tensor, feeds_), Constant(elements, shape)));
  }

  const Feeds feeds_ = {{"x", Constant<double>({1, 2}, {2})}};
  const GradientOptions options_ = {.checkpoints = std::get<1>(GetParam())};
  Graph graph_;
  GraphScope scope_{graph_};
  const Tensor x_ = Placeholder("x", kFloat64, std::get<0>(GetParam()));
};

// (x0^2 + x1^2)^3 has the Hessian 6 s^2 I + 24 s x x', with s = 5.
TEST_P(Matrices, Hessian) {
  EXPECT_TRUE(Is(Hessian(Power(Sum(x_ * x_), 3), x_, options_), {270, 240, 240, 630}, {2, 2}));
}

TEST_P(Matrices, Hvp) {
  EXPECT_TRUE(Is(Hvp(Power(Sum(x_ * x_), 3), x_, Constant<double>({1, -1}, {2}), options_), {30, -390}, {2}));
}

TEST_P(Matrices, HvpsCoupleTheirTensors) {
  const Tensor w = Constant(3.0);
  const Tensors products = Hvps(w * Power(x_, 3), {x_, w}, {x_, Constant(1.0)}, options_);
  EXPECT_TRUE(Is(products[0], {18 + 3, 72 + 12}, {2}));
  EXPECT_TRUE(Is(products[1], {3 + 24}, {}));
}

TEST_P(Matrices, JacobianHasTheAxesOfTheResultFirst) {
  const Tensor y = Stack({Power(x_, 3), x_ * Sum(x_), 0 * x_});
  const Tensor jacobian = Jacobian(y, x_, options_);
  EXPECT_TRUE(Is(jacobian, {3, 0, 0, 12, 4, 1, 2, 5, 0, 0, 0, 0}, {3, 2, 2}));
  if (x_.shape().is_static()) {
    EXPECT_EQ(jacobian.shape(), Shape({3, 2, 2}));
  }
}

TEST_P(Matrices, JacobianIsDifferentiatedAgain) {
  const Tensor jacobian = Jacobian(Power(x_, 3), x_, options_);
  EXPECT_TRUE(Is(Jacobian(jacobian, x_, options_), {6, 0, 0, 0, 0, 0, 0, 12}, {2, 2, 2}));
  EXPECT_TRUE(Is(Jvp({jacobian}, {x_}, {x_})[0], {6, 0, 0, 24}, {2, 2}));
}

TEST_P(Matrices, JacobianOfNothingOrOfAScalar) {
  EXPECT_TRUE(Is(Jacobian(x_[Slice(0, 0)], x_, options_), {}, {0, 2}));
  EXPECT_TRUE(Is(Jacobian(Sum(Power(x_, 2)), x_, options_), {2, 4}, {2}));
}

TEST_P(Matrices, NewtonsMethodTakesAHessianInItsLoop) {
  const auto step = [&](Tensor, Tensor v) {
    const Tensor loss = Sum(Power(v, 4) / 4 - x_ * v);
    return Reshape(v - Sum(Gradient(loss, v, options_) * Inverse(Hessian(loss, v, options_)), 1), {2});
  };
  EXPECT_TRUE(Is(For(0, 9, step, Ones({2})), {1, std::cbrt(2)}, {2}));
}

INSTANTIATE_TEST_SUITE_P(Shapes, Matrices,
                         ::testing::Combine(::testing::Values(Shape({2}), Shape({kUnknownDim}), Shape::UnknownRank()),
                                            ::testing::Values(0, 2)));

TEST(Jacobian, ByAVariable) {
  Graph graph;
  const GraphScope scope(graph);
  const Variable w("w", Constant<double>({1, 2}, {2}));
  const Tensor y = For(0, 3, [&](Tensor, Tensor v) { return v * w.Read(); }, Ones({2}));
  EXPECT_TRUE(
      Succeeds(Compare(Fetch(graph, Hessian(y, w.handle()), {}, {"w/init"}), Constant<double>({6, 0, 0, 12}, {2, 2}))));
}

TEST(Jacobian, ChangesNothingIfItFails) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat64, {2});
  const Tensor y = Power(x, 3);
  const Tensor list = UnstackList(y);
  const Tensor misfit = Ones({3});
  const std::string before = ToString(graph);
  EXPECT_TRUE(Fails(Jacobian(list, x).status(), "a Jacobian is of a float tensor"));
  EXPECT_TRUE(Fails(Hvp(y, x, misfit).status(), "must be f64[2]"));
  EXPECT_TRUE(Succeeds(graph.status()));
  EXPECT_EQ(ToString(graph), before);
}

}  // namespace
}  // namespace loopgrad::testing
