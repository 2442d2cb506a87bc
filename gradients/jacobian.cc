// The derivatives that are made of others: Hessian-vector products, Jacobians and Hessians.

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/lists/lists.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {

using namespace internal;  // NOLINT(google-build-using-namespace)

namespace {

// Calls `derive`, which builds derivatives of its own, and leaves the graph as it was if a later one fails.
Tensors AllOrNothing(const Tensors& ys, const Tensors& xs, absl::FunctionRef<absl::StatusOr<Tensors>()> derive) {
  const Derivation outline{ys, xs, {.ignore_custom_gradients = true}, /*watching=*/nullptr, /*is_prepared=*/true};
  return DeriveInGraph(outline, xs.size(), [&](std::vector<Layer>&, const Derivation&) { return derive(); });
}

// `derivative` of each tensor like `seeded` that has a single one among zeros, stacked. The loop is independent, so its
// trips go on the lanes.
Tensor StackOverBasis(const Tensor& seeded, const Tensor& like, absl::FunctionRef<Tensor(const Tensor&)> derivative) {
  const DType dtype = DerivativeType(TypeOf(seeded)).dtype();
  const Tensor shape = ShapeOf(seeded);
  const Tensor count = Op("Prod", {shape, 0});
  const Tensor reserved =
      Op("TensorListReserve", {ShapeOf(like), count}, OfElements(DerivativeType(TypeOf(like)).dtype()));
  const auto set_row = [&](const Tensor& i, const Tensor& rows) {
    return SetItem(rows, i, derivative(Reshape(OneHot(i, count, dtype), shape)));
  };
  return StackList(For(0, count, set_row, reserved, {.name = "jacobian"}));
}

// One backward pass for each element of `y`. The forward pass, and its tapes, serve them all.
Tensor ByRows(const Tensor& y, const Tensor& x, const GradientOptions& options) {
  if (TypeOf(y).rank() == 0) return Gradient(y, x, options);
  const Tensor rows = StackOverBasis(y, x, [&](const Tensor& seed) { return Vjp({y}, {x}, {seed}, options)[0]; });
  return Reshape(rows, Concatenate({ShapeOf(y), ShapeOf(x)}));
}

Tensor ByColumns(const Tensor& y, const Tensor& x, const GradientOptions& options) {
  const Tensor columns = StackOverBasis(x, y, [&](const Tensor& seed) { return Jvp({y}, {x}, {seed}, options)[0]; });
  const Tensor sizes = Op("Pack", {Op("Prod", {ShapeOf(x), 0}), Size(y)});
  return Reshape(Op("Transpose", {Reshape(columns, sizes), {1, 0}}), Concatenate({ShapeOf(y), ShapeOf(x)}));
}

// Whether `x` is sure to have no more elements than `y`. A scalar has the fewest that make a difference.
bool IsNoLarger(const Tensor& x, const Tensor& y) {
  const Type input = DerivativeType(TypeOf(x));
  const Dim inputs = input.element_count();
  const Dim outputs = TypeOf(y).element_count();
  return inputs == 1 || input.SameShape(TypeOf(y)) ||
         (inputs.known() && outputs.known() && inputs.value() <= outputs.value());
}

}  // namespace

Tensor Hvp(const Tensor& y, const Tensor& x, const Tensor& v, const GradientOptions& options) {
  return Hvps(y, {x}, {v}, options)[0];
}

std::vector<Tensor> Hvps(const Tensor& y, const std::vector<Tensor>& xs, const std::vector<Tensor>& vs,
                         const GradientOptions& options) {
  return AllOrNothing({y}, xs, [&] { return Jvp(Gradients(y, xs, options), xs, vs, options); });
}

Tensor Jacobian(const Tensor& y, const Tensor& x, const GradientOptions& options) {
  const auto attempt = [&](Tensor (*stack)(const Tensor&, const Tensor&, const GradientOptions&)) {
    return AllOrNothing({y}, {x}, [&]() -> absl::StatusOr<Tensors> {
      if (TypeOf(y).is_float() && DerivativeType(TypeOf(x)).is_float()) return Tensors{stack(y, x, options)};
      return InvalidArgument("a Jacobian is of a float tensor by a float tensor or a variable, not of ", y, " by ", x);
    })[0];
  };
  if (options.jacobian == JacobianMode::kForward) return attempt(ByColumns);
  if (options.jacobian == JacobianMode::kAuto && IsNoLarger(x, y)) {
    if (Tensor jacobian = attempt(ByColumns); jacobian.ok()) return jacobian;
  }
  return attempt(ByRows);
}

Tensor Hessian(const Tensor& y, const Tensor& x, const GradientOptions& options) {
  return AllOrNothing({y}, {x}, [&] { return Tensors{Jacobian(Gradient(y, x, options), x, options)}; })[0];
}

}  // namespace loopgrad
