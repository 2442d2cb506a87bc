#include "loopgrad/ops/array/array_rules.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {

absl::Status CheckRank(const Type& type, int rank, std::string_view what) {
  if (!type.has_rank() || type.rank() == rank) return absl::OkStatus();
  const std::string wanted = rank == 0 ? "a scalar" : (rank == 1 ? "a vector" : Text("of rank ", rank));
  return InvalidArgument(what, " must be ", wanted, ", but has shape ", type.shape());
}

std::optional<Dims> PeekInts(const Type& type) {
  if (const std::vector<Dim>* values = type.values()) return Dims(values->begin(), values->end());
  const Dim count = type.element_count();
  if (!count.known() || count.value() > kMaxRank) return std::nullopt;
  return Dims(count.value());
}

absl::StatusOr<Type> TypeFromShape(ShapeContext& c, int i, DType dtype) {
  LG_RETURN_IF_ERROR(CheckRank(c.input(i), 1, "the shape"));
  std::optional<Dims> dims = c.PartialInts(i);
  if (!dims) return Type::Any(dtype);
  Sizes known;
  for (Dim dim : *dims) known.push_back(dim.known() ? dim.value() : 1);
  LG_RETURN_IF_ERROR(CountElements(known).status());
  return Type::Tensor(dtype, *std::move(dims));
}

absl::StatusOr<std::optional<int64_t>> SingleInt(ShapeContext& c, int i, std::string_view what) {
  if (c.input(i).element_count().Contradicts(1)) {
    return InvalidArgument(what, " must be one number, but has shape ", c.input(i).shape());
  }
  const std::optional<Sizes> values = c.Ints(i);
  return values ? std::optional(values->front()) : std::nullopt;
}

Type OfRank(DType dtype, int rank) { return rank < 0 ? Type::Any(dtype) : Type::Tensor(dtype, Dims(rank)); }

absl::StatusOr<DType> IndexTypeAttr(const Attrs& attrs, std::string_view name) {
  const DType dtype = attrs.Get<DType>(name);
  if (IsInteger(dtype)) return dtype;
  return Unimplemented("attribute '", name, "' must be int32 or int64, but is ", dtype);
}

std::function<Tensors(const ExpandContext&)> OnceFixed(ShapeRule rule, FixedExpansion expand) {
  return [rule, expand](const ExpandContext& c) -> Tensors {
    const std::vector<Type> inputs = TypesOf(c.inputs());
    Attrs attrs = c.attrs();
    ShapeContext shapes(inputs, {}, attrs);
    absl::Status status = rule(shapes);
    const bool settled = !shapes.asked_in_vain() && std::ranges::all_of(inputs, &Type::is_fixed) &&
                         std::ranges::all_of(shapes.outputs(), &Type::is_fixed);
    if (status.ok() && !settled) status = NotKnownYet("the shapes of its inputs and results");
    return status.ok() ? expand(c, shapes.outputs()) : Tensors{Tensor(status)};
  };
}

Dim CountAlong(const Type& type, int first, int last) {
  Dim count = 1;
  for (int axis = first; axis < last; ++axis) count *= type.dim(axis);
  return count;
}

Tensor IntVector(absl::Span<const int64_t> values, DType dtype) {
  return EagerTensor(Array::FromInts(dtype, {std::ssize(values)}, values));
}

Tensor IntScalar(int64_t value, DType dtype) { return EagerTensor(Array::FromInts(dtype, {}, {value})); }

Tensor DimVector(absl::Span<const Dim> values, DType dtype) {
  if (const std::optional<Sizes> known = KnownSizes(values)) return IntVector(*known, dtype);
  return ApplyToTensors(SizesOp(), {}, SizesAttrs(Type::Tensor(dtype, {std::ssize(values)}), values), "sizes", {})[0];
}

Tensor DimScalar(Dim value, DType dtype) {
  if (value.known()) return IntScalar(value.value(), dtype);
  return ApplyToTensors(SizesOp(), {}, SizesAttrs(Type::Scalar(dtype), {value}), "size", {})[0];
}

Tensor FixedShape(const Type& type) {
  return DimVector(type.dims(), std::ranges::all_of(type.dims(), FitsInInt32) ? kInt32 : kInt64);
}

Tensor PackInts(absl::Span<const Tensor> scalars) {
  Sizes values;
  for (const Tensor& scalar : scalars) {
    const Array* constant = ConstantOf(scalar);
    if (constant == nullptr || constant->rank() != 0) return Op("Pack", AsOperands(scalars));
    values.push_back(constant->IntAt(0));
  }
  return IntVector(values, scalars.empty() ? kInt32 : scalars[0].dtype());
}

Tensor ElementOf(const Tensor& vector, int index) {
  const Type type = TypeOf(vector);
  if (const std::vector<Dim>* values = type.values(); values && index < std::ssize(*values)) {
    if (const Dim value = (*values)[index]; value.known()) return IntScalar(value.value(), type.dtype());
  }
  return Op("StridedSlice", {vector, {index}, {index + 1}, {1}}, {{"shrink_axis_mask", int64_t{1}}});
}

Tensor ElementsFrom(const Tensor& vector, const Tensor& first) {
  return Op("StridedSlice", {vector, PackInts({first}), {0}, {1}}, {{"end_mask", int64_t{1}}});
}

Tensor CastTo(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : Op("Cast", {x}, {{"DstT", dtype}}); }

Tensor Iota(const Tensor& count) { return Op("Range", {0, count, 1}); }

Tensor AlongAxis(const Tensor& vector, int trailing) {
  if (trailing == 0) return vector;
  Sizes shape(trailing + 1, 1);
  shape[0] = -1;
  return Op("Reshape", {vector, IntVector(shape)});
}

Tensor SumOfAll(const Tensor& x) { return Op("Sum", {TypeOf(x).rank() == 1 ? x : Op("Reshape", {x, {-1}}), 0}); }

Tensor IndexGrid(absl::Span<const Tensor> coordinates, absl::Span<const Tensor> grid) {
  if (grid.empty()) return PackInts(coordinates);
  const Tensor shape = PackInts(grid);
  Tensors planes;
  for (const Tensor& coordinate : coordinates) planes.push_back(Op("BroadcastTo", {coordinate, shape}));
  return Op("Pack", AsOperands(planes), {{"axis", int64_t{-1}}});
}

Tensor Scatter(std::string_view op, const Operand& tensor, const Tensor& indices, const Tensor& updates) {
  if (TypeOf(indices).rank() >= 2) return Op(op, {tensor, indices, updates});
  return Op(op, {tensor, Op("ExpandDims", {indices, 0}), Op("ExpandDims", {updates, 0})});
}

void AddGradientAt(VjpContext& c, int i, const Tensor& indices, const Tensor& updates) {
  c.Update(i, [indices, updates](const Tensor& sum) { return Scatter("TensorScatterAdd", sum, indices, updates); });
}

}  // namespace loopgrad::internal
