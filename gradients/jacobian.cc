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

// One backward pass for each element of `y`, in a loop. The forward pass, and its tapes, serve them all.
absl::StatusOr<Tensors> StackGradients(const Tensor& y, const Tensor& x, const GradientOptions& options) {
  if (!TypeOf(y).is_float() || !DerivativeType(TypeOf(x)).is_float()) {
    return InvalidArgument("a Jacobian is of a float tensor by a float tensor or a variable, not of ", y, " by ", x);
  }
  const Tensor count = Size(y);
  const Tensor reserved = Op("TensorListReserve", {ShapeOf(x), count}, OfElements(DerivativeType(TypeOf(x)).dtype()));
  const auto set_row = [&](const Tensor& i, const Tensor& rows) {
    return SetItem(rows, i, Vjp({y}, {x}, {ReshapeAs(OneHot(i, count, y.dtype()), y)}, options)[0]);
  };
  const Tensor rows = For(0, count, set_row, reserved, {.name = "jacobian"});
  return Tensors{Reshape(StackList(rows), Concatenate({ShapeOf(y), ShapeOf(x)}))};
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
  return AllOrNothing({y}, {x}, [&] { return StackGradients(y, x, options); })[0];
}

Tensor Hessian(const Tensor& y, const Tensor& x, const GradientOptions& options) {
  return AllOrNothing({y}, {x}, [&] { return Tensors{Jacobian(Gradient(y, x, options), x, options)}; })[0];
}

}  // namespace loopgrad
