#include "loopgrad/ops/lists/list_support.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Any dense dtype serves to merge shapes.
Type AsType(const Shape& shape) { return Type::OfShape(kFloat32, shape); }

}  // namespace

absl::StatusOr<Type> DeclaredElement(ShapeContext& c, int i) {
  const DType dtype = ElementDType(c.attrs());
  if (c.input(i).rank() > 1) return InvalidArgument("its element shape must be a vector or -1");
  std::optional<Dims> dims = c.input(i).rank() == 1 && IsDense(dtype) ? c.PartialInts(i) : std::nullopt;
  if (!dims) return Type::Any(dtype);
  for (Dim& dim : *dims) {
    if (dim.known() && dim.value() < kUnknownDim) return InvalidArgument("its element shape has the size ", dim);
    if (dim == kUnknownDim) dim = Dim();
  }
  return Type::Tensor(dtype, *std::move(dims));
}

absl::StatusOr<Type> ElementOf(ShapeContext& c, int shape_input) {
  LG_ASSIGN_OR_RETURN(Type requested, DeclaredElement(c, shape_input));
  if (!c.input(0).is_list()) return requested;
  std::optional<Type> element = Merge(c.input(0).element(), requested);
  if (!element) return InvalidArgument("asks for ", requested, " from a ", c.input(0));
  const std::vector<Dim>* values = c.input(0).element().values();
  return values ? element->WithValues(*values) : *std::move(element);
}

absl::StatusOr<Type> WithItem(const Type& list, const Type& item, Dim length) {
  if (!list.is_list()) return Type::Any(kVariant);
  const bool fits = list.is_filled() ? list.element().dtype() == item.dtype() : Merge(list.element(), item).has_value();
  if (!fits) return InvalidArgument("cannot put ", item, " in a ", list);
  return Type::List(list.is_filled() ? Join(list.element(), item).WithoutValues() : item.WithoutValues(), length,
                    list.declares_shape());
}

Type WithoutElementValues(const Type& type) {
  return type.is_list() && type.is_filled()
             ? Type::List(WithoutElementValues(type.element()), type.length(), type.declares_shape())
             : type.WithoutValues();
}

absl::StatusOr<Type> RowType(const Type& tensor) {
  if (tensor.rank() == 0) return InvalidArgument("a scalar has no rows");
  if (!tensor.has_rank()) return Type::Any(tensor.dtype());
  return Type::Tensor(tensor.dtype(), Dims(tensor.dims().begin() + 1, tensor.dims().end()));
}

Type Stacked(Dim rows, const Type& element) {
  if (!element.has_rank()) return Type::Any(element.dtype());
  Dims dims = {rows};
  dims.insert(dims.end(), element.dims().begin(), element.dims().end());
  return Type::Tensor(element.dtype(), std::move(dims));
}

absl::StatusOr<Dim> ScalarInput(ShapeContext& c, int i) {
  if (c.input(i).rank() > 0) return InvalidArgument("input ", i, " must be a scalar, but is ", c.input(i));
  return c.input(i).values() ? c.input(i).values()->front() : Dim();
}

absl::StatusOr<Shape> ParseElementShape(const Array& array) {
  if (array.rank() == 0 && array.IntAt(0) == kUnknownDim) return Shape::UnknownRank();
  const Sizes sizes = array.Ints();
  if (array.rank() != 1 || std::ranges::any_of(sizes, [](int64_t size) { return size < kUnknownDim; })) {
    return InvalidArgument(array, " is no element shape");
  }
  return Shape(std::vector<int64_t>(sizes.begin(), sizes.end()));
}

absl::StatusOr<const ListValue*> InputList(KernelContext& c) {
  const ListValue* list = c.value(0).list();
  if (list == nullptr) return InvalidArgument("its input is not a list");
  const auto* dtype = c.attrs().FindAs<DType>("element_dtype");
  if (dtype && *dtype != list->element_dtype()) {
    return InvalidArgument("is for lists of ", *dtype, ", but this one holds ", list->element_dtype());
  }
  return list;
}

absl::Status CheckIndex(const ListValue& list, int64_t index) {
  if (index >= 0 && index < list.size()) return absl::OkStatus();
  return InvalidArgument("index ", index, " is out of range for a list of ", list.size(), " elements");
}

absl::Status CheckItem(const ListValue& list, const Value& item) {
  const Shape& declared = list.element_shape();
  if (!item.is_array() || !declared.has_rank()) return absl::OkStatus();
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == kUnknownDim || wanted == size; };
  if (std::ranges::equal(declared.dims(), item.array().sizes(), fits)) return absl::OkStatus();
  return InvalidArgument("cannot put ", item.type(), " in a list of elements of shape ", declared);
}

absl::StatusOr<Sizes> ElementSizes(const ListValue& list, const Shape& requested, const Shape& inferred) {
  std::optional<Type> merged = Merge(AsType(list.element_shape()), AsType(requested));
  if (merged) merged = Merge(*merged, AsType(inferred));
  for (int64_t i = list.size() - 1; merged && !merged->is_static() && i >= 0; --i) {
    if (list[i].is_array()) merged = Merge(*merged, list[i].type().WithDType(kFloat32));
  }
  if (!merged) return InvalidArgument("the list's elements do not have the shape ", requested);
  if (!merged->is_static()) {
    return InvalidArgument("no element is set, and their shape is known only as ", merged->shape());
  }
  return merged->sizes();
}

absl::StatusOr<Array> CopyRows(const Array& x, int64_t first, const Sizes& sizes) {
  const int64_t row_bytes = x.dim(0) == 0 ? 0 : static_cast<int64_t>(x.bytes()) / x.dim(0);
  return Array::Copy(x.dtype(), sizes, x.raw() + first * row_bytes);
}

Tensor ElementShapeTensor(const Shape& shape) {
  return (shape.has_rank() ? Operand(shape.dims()) : Operand(static_cast<int>(kUnknownDim))).tensor();
}

Tensor ElementShapeOf(const Tensor& item) {
  return TypeOf(item).is_tensor() ? ShapeOf(item) : ElementShapeTensor(Shape::UnknownRank());
}

Tensor RowShapeOf(const Tensor& x) {
  if (const absl::StatusOr<Type> row = RowType(TypeOf(x)); row.ok() && row->is_static()) {
    return ElementShapeTensor(row->shape());
  }
  return Op("StridedSlice", {ShapeOf(x), {1}, {0}, {1}}, {{"end_mask", int64_t{1}}});
}

Tensor LengthOf(const Tensor& list) {
  const Dim length = TypeOf(list).length();
  return length.known() ? Operand(static_cast<int>(length.value())).tensor() : OpBeside("TensorListLength", list);
}

}  // namespace loopgrad::internal
