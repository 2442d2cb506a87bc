#include "loopgrad/ops/array/shapes_of.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/ops/beside.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// The type of the dense value that a tensor or a variable is.
Type DenseType(const Tensor& x) {
  const Type type = TypeOf(x);
  return type.is_resource() ? type.element() : type;
}

}  // namespace

Tensor OpBeside(std::string_view op, const Tensor& x, Attrs attrs) {
  return Beside(x, [&] { return Op(op, {x}, std::move(attrs)); });
}

Tensor ShapeOf(const Tensor& x, DType dtype) {
  const Type type = DenseType(x);
  if (type.is_static()) return EagerTensor(Array::FromInts(dtype, {type.rank()}, type.sizes()));
  return OpBeside(TypeOf(x).is_resource() ? "VariableShape" : "Shape", x, {{"out_type", dtype}});
}

Tensor DimOf(const Tensor& x, int axis, DType dtype) {
  const Type type = DenseType(x);
  if (type.has_rank()) {
    const absl::StatusOr<int> index = NormalizeAxis(axis, type.rank());
    if (!index.ok()) return Fail(index.status());
    if (const Dim dim = type.dim(*index); dim.known()) return EagerTensor(Array::FromInts(dtype, {}, {dim.value()}));
  }
  return Op("StridedSlice", {ShapeOf(x, dtype), {axis}, {axis + 1}, {1}}, {{"shrink_axis_mask", int64_t{1}}});
}

Tensor ZerosOf(const Tensor& x) {
  const Type type = TypeOf(x);
  if (type.is_list() && type.element().is_tensor()) {
    // Unset slots are zeros, and need only the length of `x`.
    const Tensor shape = ElementShapeTensor(type.is_filled() ? type.element().shape() : Shape::UnknownRank());
    return Op("TensorListReserve", {shape, LengthOf(x)}, OfElements(type.element().dtype()));
  }
  return type.dtype() == kVariant ? OpBeside("ZerosLike", x) : FilledAs(x, 0);
}

Tensor FilledAs(const Tensor& x, double value) {
  if (!x.ok()) return x;
  const Type type = DenseType(x);
  if (!type.is_tensor()) return Fail(InvalidArgument("cannot make a tensor like ", x));
  Tensor scalar = EagerTensor(Array::Scalar(type.dtype(), value));
  return type.rank() == 0 ? scalar : Op("Fill", {ShapeOf(x), scalar});
}

Tensor ReshapeAs(const Tensor& value, const Tensor& like) {
  return TypeOf(value).SameShape(TypeOf(like)) ? value : Op("Reshape", {value, ShapeOf(like)});
}

Tensor BroadcastAs(const Tensor& value, const Tensor& like) {
  return TypeOf(value).SameShape(TypeOf(like)) ? value : Op("BroadcastTo", {value, ShapeOf(like)});
}

std::optional<std::vector<int64_t>> StretchedAxes(const Type& input, const Type& output) {
  if (!input.has_rank() || !output.has_rank()) return std::nullopt;
  std::vector<int64_t> axes;
  const int added = output.rank() - input.rank();
  for (int axis = 0; axis < output.rank(); ++axis) {
    const Dim own = axis < added ? Dim(1) : input.dim(axis - added);
    if (axis < added || (own == 1 && output.dim(axis) != 1)) {
      axes.push_back(axis);
    } else if (!own.SameAs(output.dim(axis))) {
      return std::nullopt;
    }
  }
  return axes;
}

Tensor Unbroadcast(const Tensor& gradient, const Tensor& input, const Tensor& output) {
  // A tape asks this for every op, so it is spared the making of types.
  const Value* x = ValueOf(input);
  const Value* y = ValueOf(output);
  if (x && y && x->is_array() && y->is_array() && x->array().sizes() == y->array().sizes()) return gradient;
  const Type from = TypeOf(input);
  const Type to = TypeOf(output);
  if (from.SameShape(to)) return gradient;
  if (const auto axes = StretchedAxes(from, to)) {
    if (axes->empty()) return gradient;
    const int added = to.rank() - from.rank();
    if (added == 0) return Op("Sum", {gradient, *axes}, {{"keep_dims", true}});
    const Tensor sum = Op("Sum", {gradient, *axes});
    return std::ssize(*axes) == added ? sum : ReshapeAs(sum, input);
  }
  const Tensor shape = ShapeOf(input);
  return Op("Reshape", {Op("Sum", {gradient, Op("BroadcastGradientArgs", {shape, ShapeOf(output)})}), shape});
}

absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) return InvalidArgument("axis ", axis, " is out of range for ", rank, " dimensions");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace loopgrad::internal
