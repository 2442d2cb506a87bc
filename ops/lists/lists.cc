// The list ops that make a list, or read or write one element.
#include "loopgrad/ops/lists/lists.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::StatusOr<int64_t> ScalarOf(const Array& array) {
  if (array.size() != 1) return InvalidArgument("needs one integer, but is given ", array.type());
  return array.IntAt(0);
}

// `item`, or zeros if its slot was never set. `shape_input` is the element shape that the op asks for.
absl::StatusOr<Value> ReadSlot(KernelContext& c, const ListValue& list, Value item, int shape_input, int output) {
  if (!IsDense(list.element_dtype())) {
    if (item.empty()) return InvalidArgument("reads a slot that was never set");
    return item;
  }
  if (!item.empty() && c.input(shape_input).rank() == 0) return item;
  if (!item.empty() && c.input(shape_input).Ints() == item.array().sizes()) return item;
  LG_ASSIGN_OR_RETURN(const Shape requested, ParseElementShape(c.input(shape_input)));
  if (item.empty()) {
    LG_ASSIGN_OR_RETURN(const Sizes sizes, ElementSizes(list, requested, c.output_type(output).shape()));
    LG_ASSIGN_OR_RETURN(item, Array::Zeros(list.element_dtype(), sizes));
  } else if (!Merge(item.type(), Type::OfShape(item.dtype(), requested))) {
    return InvalidArgument("asks for an element of shape ", requested, ", but finds ", item.type());
  }
  return item;
}

absl::Status EmptyShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type element, DeclaredElement(c, 0));
  LG_RETURN_IF_ERROR(ScalarInput(c, 1).status());
  return c.Output(Type::UnfilledList(element, 0));
}

absl::Status EmptyKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(Shape shape, ParseElementShape(c.input(0)));
  LG_ASSIGN_OR_RETURN(const int64_t bound, ScalarOf(c.input(1)));
  return c.SetOutput(0, ListValue(ElementDType(c.attrs()), std::move(shape), std::max(bound, ListValue::kUnbounded)));
}

absl::Status ReserveShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type element, DeclaredElement(c, 0));
  LG_ASSIGN_OR_RETURN(const Dim length, ScalarInput(c, 1));
  if (length.known() && length.value() < 0) return InvalidArgument("a list cannot have ", length, " elements");
  return c.Output(Type::UnfilledList(element, length));
}

absl::Status ReserveKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(Shape shape, ParseElementShape(c.input(0)));
  LG_ASSIGN_OR_RETURN(const int64_t size, ScalarOf(c.input(1)));
  ListValue list(ElementDType(c.attrs()), std::move(shape));
  LG_RETURN_IF_ERROR(list.Resize(size));
  return c.SetOutput(0, std::move(list));
}

absl::Status PushShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(Type list, WithItem(c.input(0), c.input(1), c.input(0).length() + 1));
  // A list that only ever gets one known value keeps it. So the shapes that a gradient stores fold away, with their
  // lists, once the fed shapes are known.
  const Type& before = c.input(0);
  if (before.is_list() && (before.is_filled() || before.length() == 0)) {
    list = Type::List(before.is_filled() ? Join(before.element(), c.input(1)) : c.input(1), list.length(),
                      list.declares_shape());
  }
  return c.Output(std::move(list));
}

absl::Status PushKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* input, InputList(c));
  LG_RETURN_IF_ERROR(CheckItem(*input, c.value(1)));
  if (input->max_size() != ListValue::kUnbounded && input->size() >= input->max_size()) {
    return InvalidArgument("the list is full: it is bounded to ", input->max_size(), " elements");
  }
  LG_ASSIGN_OR_RETURN(ListValue * list, c.value(0).MutableList());
  LG_RETURN_IF_ERROR(list->Resize(list->size() + 1));
  (*list)[list->size() - 1] = std::move(c.value(1));
  return c.SetOutput(0, std::move(c.value(0)));
}

void PushVjp(VjpContext& c) {
  const Results popped = ApplyOp("TensorListPopBack", {c.cotangent(), ElementShapeOf(c.input(1))}, c.attrs());
  c.Add(0, popped[0]);
  c.Add(1, popped[1]);
}

// The type of `list` with another length.
Type Resized(const Type& list, Dim length) {
  if (!list.is_list()) return Type::Any(kVariant);
  return list.is_filled() ? Type::List(list.element(), length, list.declares_shape())
                          : Type::UnfilledList(list.element(), length);
}

absl::Status PopShape(ShapeContext& c) {
  // The shape that it is given only serves an element that is not set, and so may not be that of the list.
  absl::StatusOr<Type> asked = ElementOf(c, 1);
  if (!asked.ok() && c.input(0).is_list() && c.input(0).is_filled() &&
      c.input(0).element().dtype() == ElementDType(c.attrs()))
    asked = c.input(0).element();
  LG_ASSIGN_OR_RETURN(Type element, std::move(asked));

  const Dim length = c.input(0).length();
  c.outputs().push_back(Resized(c.input(0), length.least() < 1 ? Dim() : length - 1));
  return c.Output(std::move(element));
}

absl::Status PopKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* input, InputList(c));
  if (input->size() == 0) return InvalidArgument("pops from an empty list");
  LG_ASSIGN_OR_RETURN(ListValue * list, c.value(0).MutableList());
  Value item = std::exchange((*list)[list->size() - 1], {});
  if (item.empty() || !Merge(item.type(), c.output_type(1))) {
    LG_ASSIGN_OR_RETURN(item, ReadSlot(c, *list, std::move(item), 1, 1));
  }
  LG_RETURN_IF_ERROR(list->Resize(list->size() - 1));
  LG_RETURN_IF_ERROR(c.SetOutput(1, std::move(item)));
  return c.SetOutput(0, std::move(c.value(0)));
}

absl::Status GetShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(ScalarInput(c, 1).status());
  return c.Output(ElementOf(c, 2));
}

absl::Status GetKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* list, InputList(c));
  LG_ASSIGN_OR_RETURN(const int64_t index, ScalarOf(c.input(1)));
  LG_RETURN_IF_ERROR(CheckIndex(*list, index));
  LG_ASSIGN_OR_RETURN(Value item, ReadSlot(c, *list, (*list)[index], 2, 0));
  return c.SetOutput(0, std::move(item));
}

// TensorFlow adds a whole list for each element read, which is quadratic. This adds into the one slot.
void GetVjp(VjpContext& c) {
  c.Update(0, [&](const Tensor& sum) {
    const Tensor before = Op("TensorListGetItem", {sum, c.input(1), ElementShapeOf(c.output())}, c.attrs());
    return Op("TensorListSetItem", {sum, c.input(1), Op("AddN", {before, c.cotangent()})});
  });
}

bool Grows(const Attrs& attrs) { return attrs.Bool("resize_if_index_out_of_bounds"); }

absl::Status SetShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(ScalarInput(c, 1).status());
  return c.Output(WithItem(c.input(0), c.input(2), Grows(c.attrs()) ? Dim() : c.input(0).length()));
}

absl::Status SetKernel(KernelContext& c) {
  LG_RETURN_IF_ERROR(InputList(c).status());
  LG_ASSIGN_OR_RETURN(const int64_t index, ScalarOf(c.input(1)));
  LG_ASSIGN_OR_RETURN(ListValue * list, c.value(0).MutableList());
  if (Grows(c.attrs()) && index >= list->size()) LG_RETURN_IF_ERROR(list->Resize(index + 1));
  LG_RETURN_IF_ERROR(CheckIndex(*list, index));
  LG_RETURN_IF_ERROR(CheckItem(*list, c.value(2)));
  (*list)[index] = std::move(c.value(2));
  return c.SetOutput(0, std::move(c.value(0)));
}

void SetVjp(VjpContext& c) {
  const Tensor& index = c.input(1);
  const Tensor item =
      Op("TensorListGetItem", {c.cotangent(), index, ElementShapeOf(c.input(2))}, OfElements(c.input(2).dtype()));
  c.Add(2, item);
  if (!c.wants(0)) return;
  const Tensor rest = Op("TensorListSetItem", {c.cotangent(), index, Op("ZerosLike", {item})});
  c.Add(0, Grows(c.attrs()) ? Op("TensorListResize", {rest, LengthOf(c.input(0))}) : rest);
}

absl::Status ResizeShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Dim length, ScalarInput(c, 1));
  if (length.known() && length.value() < 0) return InvalidArgument("a list cannot have ", length, " elements");
  return c.Output(Resized(WithoutElementValues(c.input(0)), length));
}

absl::Status ResizeKernel(KernelContext& c) {
  LG_RETURN_IF_ERROR(InputList(c).status());
  LG_ASSIGN_OR_RETURN(const int64_t size, ScalarOf(c.input(1)));
  LG_ASSIGN_OR_RETURN(ListValue * list, c.value(0).MutableList());
  LG_RETURN_IF_ERROR(list->Resize(size));
  return c.SetOutput(0, std::move(c.value(0)));
}

absl::Status LengthKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* list, InputList(c));
  return c.SetOutput(0, Array::FromInts(kInt32, {}, {list->size()}));
}

absl::Status ElementShapeShape(ShapeContext& c) {
  const DType dtype = c.attrs().Get<DType>("shape_type");
  if (!IsInteger(dtype)) return InvalidArgument("attribute 'shape_type' must be int32 or int64");
  const Type& item = c.input(0).element();
  if (!c.input(0).declares_shape() || !item.is_static()) return c.Output(Type::Any(dtype));
  return c.Output(Type::Tensor(dtype, {item.rank()}).WithValues(item.dims()));
}

absl::Status ElementShapeKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* list, InputList(c));
  const Shape& shape = list->element_shape();
  const DType dtype = c.attrs().Get<DType>("shape_type");
  return c.SetOutput(0, shape.has_rank() ? Array::FromInts(dtype, {shape.rank()}, shape.dims())
                                         : Array::FromInts(dtype, {}, {kUnknownDim}));
}

// The dtype of the elements of a list that a builder is given.
absl::StatusOr<DType> DTypeOfElements(const Tensor& list) {
  LG_RETURN_IF_ERROR(list.status());
  if (const Value* value = ValueOf(list); value && value->list()) return value->list()->element_dtype();
  if (TypeOf(list).is_list()) return TypeOf(list).element().dtype();
  return InvalidArgument("needs a list, but is given ", list);
}

// Applies an op that reads `list`, with `operands` and an element shape after it.
Results Read(std::string_view op, const Operand& list, std::vector<Operand> operands) {
  const absl::StatusOr<DType> dtype = DTypeOfElements(list.tensor());
  if (!dtype.ok()) return Results(Fail(list.tensor().ok() ? WithContext(dtype.status(), op) : dtype.status()).status());
  operands.insert(operands.begin(), list);
  operands.emplace_back(ElementShapeTensor(Shape::UnknownRank()));
  return ApplyOp(op, operands, OfElements(*dtype));
}

// Numbers adopt the dtype of the list's elements.
Tensor AsItem(const Operand& list, const Operand& item) {
  return TensorAccess::Materialize(item, DTypeOfElements(list.tensor()).value_or(kNoDType));
}

}  // namespace

void AddListOps(OpTable& table) {
  constexpr uint32_t kMakes = kSelfChecking | kZeroDerivative;
  constexpr uint32_t kMoves = kSelfChecking | kLinear | kMayFail;
  table.Add({.name = "EmptyTensorList",
             .signature = "element_shape: shape_type, max_num_elements: int32 -> handle: variant; "
                          "shape_type in integer, element_dtype: type",
             .traits = kMakes,
             .shape = EmptyShape,
             .kernel = EmptyKernel});
  table.Add({.name = "TensorListReserve",
             .signature = "element_shape: shape_type, num_elements: int32 -> handle: variant; shape_type in integer, "
                          "element_dtype: type",
             .traits = kMakes | kMayFail,
             .shape = ReserveShape,
             .kernel = ReserveKernel});
  table.Add({.name = "TensorListPushBack",
             .signature = "input_handle: variant, tensor: element_dtype -> output_handle: variant; "
                          "element_dtype in any, element_dtype: type",
             .traits = kMoves,
             .shape = PushShape,
             .kernel = PushKernel,
             .vjp = PushVjp});
  table.Add({.name = "TensorListPopBack",
             .signature = "input_handle: variant, element_shape: int32 -> output_handle: variant, "
                          "tensor: element_dtype; element_dtype: type",
             .traits = kMoves,
             .shape = PopShape,
             .kernel = PopKernel,
             .vjp = [](VjpContext& c) { c.Add(0, Op("TensorListPushBack", {c.cotangent(0), c.cotangent(1)})); }});
  table.Add({.name = "TensorListGetItem",
             .signature = "input_handle: variant, index: int32, element_shape: int32 -> item: element_dtype; "
                          "element_dtype: type",
             .traits = kMoves,
             .cost = Cost::kFree,
             .shape = GetShape,
             .kernel = GetKernel,
             .vjp = GetVjp});
  table.Add({.name = "TensorListSetItem",
             .signature = "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant; "
                          "element_dtype in any, element_dtype: type, resize_if_index_out_of_bounds: bool = false",
             .traits = kMoves,
             .shape = SetShape,
             .kernel = SetKernel,
             .vjp = SetVjp});
  table.Add({.name = "TensorListResize",
             .signature = "input_handle: variant, size: int32 -> output_handle: variant",
             .traits = kMoves,
             .shape = ResizeShape,
             .kernel = ResizeKernel,
             .vjp = [](VjpContext& c) { c.Add(0, Op("TensorListResize", {c.cotangent(), LengthOf(c.input(0))})); }});
  table.Add({.name = "TensorListLength",
             .signature = "input_handle: variant -> length: int32",
             .traits = kSelfChecking | kReadsShapeOnly,
             .cost = Cost::kFree,
             .shape = [](ShapeContext& c) { return c.Output(Type::Scalar(kInt32).WithValues({c.input(0).length()})); },
             .kernel = LengthKernel});
  table.Add({.name = "TensorListElementShape",
             .signature = "input_handle: variant -> element_shape: shape_type; shape_type: type",
             .traits = kSelfChecking | kReadsShapeOnly,
             .cost = Cost::kFree,
             .shape = ElementShapeShape,
             .kernel = ElementShapeKernel});
}

}  // namespace internal

using internal::ElementShapeTensor;
using internal::OfElements;
using internal::Op;

Tensor EmptyList(DType dtype, const Shape& element_shape) {
  return Op("EmptyTensorList", {ElementShapeTensor(element_shape), -1}, OfElements(dtype));
}

Tensor ReserveList(const Operand& size, DType dtype, const Shape& element_shape) {
  return Op("TensorListReserve", {ElementShapeTensor(element_shape), size}, OfElements(dtype));
}

Tensor UnstackList(const Operand& x) { return Op("TensorListFromTensor", {x, internal::RowShapeOf(x.tensor())}); }

Tensor StackList(const Operand& list) { return internal::Read("TensorListStack", list, {})[0]; }

Tensor ListLength(const Operand& list) { return Op("TensorListLength", {list}); }

Tensor PushBack(const Operand& list, const Operand& item) {
  return Op("TensorListPushBack", {list, internal::AsItem(list, item)});
}

std::pair<Tensor, Tensor> PopBack(const Operand& list) {
  const internal::Results popped = internal::Read("TensorListPopBack", list, {});
  return {popped[0], popped[1]};
}

Tensor GetItem(const Operand& list, const Operand& index) {
  return internal::Read("TensorListGetItem", list, {index})[0];
}

Tensor SetItem(const Operand& list, const Operand& index, const Operand& item) {
  return Op("TensorListSetItem", {list, index, internal::AsItem(list, item)});
}

}  // namespace loopgrad
