// The derivatives of every op under a tape and an accumulator, against those of the same op in a graph.

#include <algorithm>

#include "loopgrad/eager/scalar_rules.h"
#include "loopgrad/ops/table.h"
#include "tests/eager/fixtures.h"
#include "tests/ops/samples.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

class EveryEagerOp : public NoGarbage {};

// A scalar that depends on each float result of a sample in its own way, as a function of one input.
Tensor Loss(const Sample& sample, int varied, const Tensor& x) {
  Tensors inputs;
  for (const internal::Array& input : sample.inputs) inputs.push_back(internal::EagerTensor(input));
  inputs[varied] = x;
  if (sample.symmetric) inputs[0] = 0.5 * (inputs[0] + MatrixTranspose(inputs[0]));
  Tensor loss = Constant(0.0);
  for (const Tensor& result : internal::ApplyOp(sample.op, internal::AsOperands(inputs), sample.attrs).all()) {
    if (!result.ok() || internal::IsFloat(result.dtype())) loss = 2 * loss + Sum(Sin(Cast(result, kFloat64) + 1));
  }
  return loss;
}

// The gradient, the derivative along `v`, and the Hessian times `v` in three ways.
Tensors Derivatives(const std::function<Tensor(const Tensor&)>& f, const Tensor& x, const Tensor& v) {
  const auto along = [&](const std::function<Tensor(const Tensor&)>& g, const Tensor& at) {
    const Tensor primal = Identity(at);
    const ForwardAccumulator accumulator(primal, v);
    return accumulator.Jvp(g(primal), Unconnected::kZeros);
  };
  return {Grad(f)(x), along(f, x), Grad([&](const Tensor& at) { return Grad(f)(at) * v; })(x),
          Grad([&](const Tensor& at) { return along(f, at); })(x), along(Grad(f), x)};
}

TEST_F(EveryEagerOp, HasTheDerivativesThatItHasInAGraph) {
  int checked = 0;
  for (const Sample& sample : AllSamples()) {
    if (sample.op == "PreventGradient") continue;
    if (std::ranges::any_of(sample.inputs, [](const internal::Array& input) { return input.size() > 1000; })) continue;
    for (int i = 0; i < std::ssize(sample.inputs); ++i) {
      if (i == sample.held_input || sample.inputs[i].dtype() != kFloat64) continue;
      SCOPED_TRACE(sample.op + " by input " + std::to_string(i));
      const Tensor x = internal::EagerTensor(sample.inputs[i]);
      const Tensor v = Cos(3 * x);
      const auto f = [&](const Tensor& at) { return Loss(sample, i, at); };
      const auto in_graph = [&](const Tensor& at) {
        const Tensor y = f(at);
        return std::tuple(Gradient(y, at), Hvp(y, at, v));
      };
      const auto [gradient, curvature] = Jit(in_graph, {.engine = Engine::kInterpreter})(x);
      const Tensors expected = {gradient, Sum(gradient * v), curvature, curvature, curvature};
      const Tensors actual = Derivatives(f, x, v);
      for (size_t k = 0; k < actual.size(); ++k) {
        EXPECT_TRUE(Succeeds(Compare(actual[k], expected[k], Tolerance{1e-6, 1e-6}))) << "derivative " << k;
      }
      ++checked;
    }
  }
  EXPECT_GT(checked, 200);
}

// By both operands and by the result. With any other shape than a scalar's, the rules work on tensors.
Tensors GradientsInShape(const internal::OpDef& op, DType dtype, const Shape& shape, double a, double b) {
  const Tensor x = Cast(Constant({a}, shape), dtype);
  const Tensor y = Cast(Constant({b}, shape), dtype);
  GradientTape tape;
  tape.Watch(x);
  tape.Watch(y);
  const Tensor z = op.signature.inputs().size() == 1 ? internal::Op(op.name, {x * y}) : internal::Op(op.name, {x, y});
  Tensors gradients = tape.Gradients(z * x + Sum(z * y) + z / 7 + x * x, {x, y, z});
  for (Tensor& gradient : gradients) gradient = Sum(gradient);
  return gradients;
}

TEST_F(EveryEagerOp, GivesScalarsTheSameBitsAsVectors) {
  int checked = 0;
  for (const internal::OpDef& op : internal::StandardOps().ops()) {
    if (!internal::ScalarRules::Covers(op)) continue;
    for (const DType dtype : {kFloat32, kFloat64}) {
      for (const auto& [a, b] : {std::pair(0.3, 0.7), {-1.9, 2.0}, {1.3, 1.3}, {0.0, -0.4}}) {
        SCOPED_TRACE(op.name + " at " + std::to_string(a));
        const Tensors actual = GradientsInShape(op, dtype, {}, a, b);
        const Tensors expected = GradientsInShape(op, dtype, {1}, a, b);
        for (size_t k = 0; k < actual.size(); ++k) {
          EXPECT_TRUE(Succeeds(Compare(actual[k], expected[k], Tolerance{0, 0}))) << "gradient " << k;
        }
      }
    }
    checked += internal::ScalarRules().Gradient(op, 0, kFloat64, {}).has_value();
  }
  EXPECT_GT(checked, 15);
}

}  // namespace
}  // namespace loopgrad::testing
