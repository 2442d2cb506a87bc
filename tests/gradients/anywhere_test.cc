// Each derivative works wherever reverse mode does, and each refuses what reverse mode refuses.

#include <gtest/gtest.h>

#include "loopgrad/graph/attrs.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

// Builds the Jacobian and the Hessian of `f` column by column in a loop, from tensors outside it.
void ExpectColumnsInABody(const Function& f) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Constant<double>({0.4, -0.7}, {2});
  const Tensor y = f(x);
  const Tensor total = Sum(y * y);
  const Tensor jacobian = Transpose(Map([&](const Tensor& v) { return Jvp({y}, {x}, {v})[0]; }, Eye(2)));
  const Tensor hessian = Map([&](const Tensor& v) { return Hvp(total, x, v); }, Eye(2));
  const auto nested = [&](const Tensor& v) {
    return For(0, 2, [&](const Tensor&, const Tensor& sum) { return sum + 0.5 * Jvp({y}, {x}, {v})[0]; }, Zeros({2}));
  };
  const Tensor deeper = Transpose(Map(nested, Eye(2)));
  const Tensor expected = Fetch(graph, Jacobian(y, x));
  ASSERT_TRUE(Succeeds(expected.status()));
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, jacobian), expected)));
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, deeper), expected)));
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, hessian), Fetch(graph, Hessian(total, x)))));
}

Tensor Step(const Tensor& v, const Tensor& x) { return Sin(v * x + Sum(v)); }

TEST(ForwardModeInABody, OfOuterOps) {
  ExpectColumnsInABody([](const Tensor& x) { return Softmax(Exp(x)) * Mean(x); });
}

TEST(ForwardModeInABody, OfOuterLoopsAndBranches) {
  ExpectColumnsInABody([](const Tensor& x) {
    const Tensor y = For(0, 3, [&](const Tensor&, const Tensor& v) { return Step(v, x); }, x);
    return If(y[0] > -2, [&] { return y * x; }, [&] { return x; });
  });
}

TEST(ForwardModeInABody, OfAnOuterFixedPoint) {
  ExpectColumnsInABody([](const Tensor& x) {
    return FixedPoint([&](const Tensor& v) { return 0.2 * Step(v, x) + x; }, x, {.tolerance = 1e-14});
  });
}

TEST(ForwardModeInABody, OfAnOuterLoopThatCannotRunTwice) {
  ExpectColumnsInABody([](const Tensor& x) {
    const Variable state("state", Zeros({2}));
    state.Assign(x);
    const auto step = [&](const Tensor&, const Tensor& v) {
      state.AssignAdd(Step(v, x));
      return v * state.Read();
    };
    const Tensor last = For(0, 3, step, x);
    return last + state.Read();
  });
}

// As gradient_override_map leaves it in a file.
Tensor Overridden(std::string_view op, const Tensor& x) {
  return internal::ApplyOp(op, {x}, {{std::string(internal::kGradientOpTypeAttr), std::string("Identity")}}, "own")[0];
}

TEST(LostGradients, AreRefusedInEveryModeUnlessIgnored) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Constant(0.5);
  const auto step = [](const Tensor&, const Tensor& v) { return Overridden("Sign", Overridden("Sign", v)); };
  const Tensor y = For(0, 2, step, x) + x * x;
  const auto derivatives = [&](const GradientOptions& options) {
    return Tensors{Gradient(y, x, options), Jvp({y}, {x}, {Constant(1.0)}, options)[0], Jacobian(y, x, options),
                   Hvp(y, x, Constant(0.5), options), 0.5 * Hessian(y, x, options)};
  };
  for (const Tensor& derivative : derivatives({.ignore_custom_gradients = true})) {
    EXPECT_TRUE(Succeeds(Compare(Fetch(graph, derivative), Constant(1.0))));
  }
  for (const Tensor& derivative : derivatives({})) {
    for (const char* part : {"Sign 'own", "SavedModel", "--ignore-custom-gradients"}) {
      EXPECT_TRUE(Fails(derivative.status(), part));
    }
  }
}

TEST(LostGradients, DoNotMatterOffTheWay) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Constant(0.5);
  const Tensor y = x * Overridden("Exp", Constant(0.0)) + StopGradient(Overridden("Exp", x));
  EXPECT_TRUE(Succeeds(Compare(Fetch(graph, Gradient(y, x)), Constant(1.0))));
}

}  // namespace
}  // namespace loopgrad::testing
