#include "loopgrad/grad.h"

#include <optional>

#include "loopgrad/eager/forward_accumulator.h"
#include "loopgrad/eager/tape.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

using TensorFunction = std::function<Tensor(const Nest&)>;

// While it lives, ops go where those on `xs` would. It replaces each of them by a copy, so that a function's other uses
// of the same tensor do not count.
class OwnArguments {
 public:
  explicit OwnArguments(Nest& xs, std::string_view name) {
    if (GraphBuilder* graph = TargetGraph(xs.tensors); graph != Context::Current().graph()) in_graph_.emplace(graph);
    for (Tensor& x : xs.tensors) {
      const bool fits = !x.ok() || TypeOf(x).is_inexact();
      x = fits ? Identity(x) : Fail(InvalidArgument(name, " differentiates by float tensors, unlike ", x));
    }
  }

 private:
  std::optional<Context> in_graph_;
};

bool IsInGraph() { return Context::Current().graph() != nullptr; }

Tensor CheckFloat(const Tensor& y) {
  if (!y.ok() || TypeOf(y).is_float()) return y;
  return Fail(IsComplex(y.dtype()) ? InvalidArgument("the function must give real numbers, unlike ", y)
                                   : InvalidArgument("only floats have derivatives, unlike ", y));
}

int64_t ElementCountOf(const Tensor& x) { return TypeOf(x).element_count().value(); }

// The tensor like `x` whose element i is one.
Tensor Unit(const Tensor& x, int64_t i) {
  return ReshapeAs(OneHot(static_cast<int>(i), static_cast<int>(ElementCountOf(x)), x.dtype()), x);
}

// Of the rows or the columns of a Jacobian, which are stacked along `axis`.
Tensor AsJacobian(const Tensors& lines, int axis, const Tensor& y, const Tensor& x) {
  if (const absl::Status error = FirstError(lines); !error.ok()) return Tensor(error);
  Sizes sizes = TypeOf(y).sizes();
  for (int64_t size : TypeOf(x).sizes()) sizes.push_back(size);
  return lines.empty() ? Zeros(IntVector(sizes), x.dtype()) : Reshape(Stack(lines, axis), IntVector(sizes));
}

// It calls `function` once for each element of tensor k of `xs`.
Tensor ColumnsAtOnce(const TensorFunction& function, const Nest& xs, size_t k, const Tensor& y) {
  const Tensor& x = xs.tensors[k];
  Tensors columns;
  for (int64_t i = 0; i < ElementCountOf(x); ++i) {
    const ForwardAccumulator accumulator(x, Unit(x, i));
    columns.push_back(accumulator.Jvp(function(xs), Unconnected::kZeros));
  }
  return AsJacobian(columns, -1, y, x);
}

Tensor RowsAtOnce(GradientTape& tape, const Tensor& y, const Tensor& x) {
  Tensors rows;
  for (int64_t i = 0; i < ElementCountOf(y); ++i)
    rows.push_back(tape.Vjp({y}, {x}, {Unit(y, i)}, Unconnected::kZeros)[0]);
  return AsJacobian(rows, 0, y, x);
}

// Forward mode runs the function again for each column, so a tie goes to the tape.
Tensors JacobiansAtOnce(const TensorFunction& function, const Nest& xs, JacobianMode mode) {
  GradientTape tape({.persistent = true, .watch_accessed_variables = false});
  for (const Tensor& x : xs.tensors) tape.Watch(x);
  const Tensor y = CheckFloat(function(xs));
  tape.Stop();
  if (const absl::Status error = FirstError(Joined({y}, xs.tensors)); !error.ok())
    return {xs.tensors.size(), Tensor(error)};
  Tensors jacobians(xs.tensors.size());
  for (size_t k = 0; k < jacobians.size(); ++k) {
    const bool is_tall = ElementCountOf(xs.tensors[k]) < ElementCountOf(y);
    if (mode == JacobianMode::kForward || (mode == JacobianMode::kAuto && is_tall))
      jacobians[k] = ColumnsAtOnce(function, xs, k, y);
    if (mode != JacobianMode::kForward && !jacobians[k].ok()) jacobians[k] = RowsAtOnce(tape, y, xs.tensors[k]);
  }
  return jacobians;
}

}  // namespace

std::pair<Tensor, Nest> FlatValueAndGrad(const TensorFunction& function, Nest xs, const GradientOptions& options) {
  const OwnArguments own(xs, "Grad");
  if (IsInGraph()) {
    const Tensor y = CheckFloat(function(xs));
    return {y, {Gradients(y, xs.tensors, options), xs.lengths}};
  }
  GradientTape tape({.watch_accessed_variables = false});
  for (const Tensor& x : xs.tensors) tape.Watch(x);
  const Tensor y = CheckFloat(function(xs));
  return {y, {tape.Gradients(y, xs.tensors, Unconnected::kZeros), xs.lengths}};
}

std::pair<Nest, Nest> FlatJvp(const std::function<Nest(const Nest&)>& function, Nest xs, const Tensors& tangents,
                              const GradientOptions& options) {
  const OwnArguments own(xs, "Jvp");
  std::optional<ForwardAccumulator> accumulator;
  if (!IsInGraph()) accumulator.emplace(xs.tensors, tangents);
  const Nest ys = function(xs);
  Nest changes = ys;
  for (Tensor& y : changes.tensors) {
    if (!IsComplex(y.dtype())) y = CheckFloat(y);
    if (accumulator) y = accumulator->Jvp(y, Unconnected::kZeros);
  }
  if (!accumulator) changes.tensors = Jvp(changes.tensors, xs.tensors, tangents, options);
  return {ys, changes};
}

Nest FlatJacobian(const TensorFunction& function, Nest xs, const GradientOptions& options) {
  const OwnArguments own(xs, "Jacobian");
  if (!IsInGraph()) return {JacobiansAtOnce(function, xs, options.jacobian), xs.lengths};
  const Tensor y = function(xs);
  for (Tensor& x : xs.tensors) x = Jacobian(y, x, options);
  return xs;
}

}  // namespace loopgrad::internal
