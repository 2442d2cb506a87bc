// The list ops that turn a tensor into many elements, or many elements into a tensor.
#include <cstring>
#include <numeric>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

Sizes RowSizes(const Array& x) { return {x.sizes().begin() + 1, x.sizes().end()}; }

Sizes AllIndices(int64_t count) {
  Sizes indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// The type of a list of `length` rows of input 0, which must fit the element shape that is input `shape_input`.
absl::Status ListOfRows(ShapeContext& c, int shape_input, Dim length) {
  LG_ASSIGN_OR_RETURN(const Type row, RowType(c.input(0)));
  LG_ASSIGN_OR_RETURN(const Type declared, DeclaredElement(c, shape_input));
  return c.Output(WithItem(Type::UnfilledList(declared, length), row, length));
}

// Puts row i of `x` at `indices[i]`, making the list long enough.
absl::Status ScatterRows(const Array& x, const Sizes& indices, ListValue& list) {
  if (x.rank() == 0 || x.dim(0) != std::ssize(indices)) {
    return InvalidArgument("cannot put the rows of ", x.type(), " at ", indices.size(), " indices");
  }
  const Sizes sizes = RowSizes(x);
  for (int64_t i = 0; i < x.dim(0); ++i) {
    if (indices[i] >= list.size()) LG_RETURN_IF_ERROR(list.Resize(indices[i] + 1));
    LG_RETURN_IF_ERROR(CheckIndex(list, indices[i]));
    LG_ASSIGN_OR_RETURN(list[indices[i]], CopyRows(x, i, sizes));
    LG_RETURN_IF_ERROR(CheckItem(list, list[indices[i]]));
  }
  return absl::OkStatus();
}

// Sets the output to the elements at `indices`, stacked.
absl::Status GatherRows(KernelContext& c, const ListValue& list, const Sizes& indices, const Array& element_shape) {
  if (!IsDense(list.element_dtype())) return Unimplemented("cannot stack elements of ", list.element_dtype());
  LG_ASSIGN_OR_RETURN(const Shape requested, ParseElementShape(element_shape));
  const Type inferred = RowType(c.output_type()).value_or(Type());
  Shape known = inferred.shape();
  for (int64_t index : indices) {
    LG_RETURN_IF_ERROR(CheckIndex(list, index));
    if (!known.is_static() && list[index].is_array()) known = list[index].type().shape();
  }
  LG_ASSIGN_OR_RETURN(const Sizes row, ElementSizes(list, requested, known));
  Sizes sizes = row;
  sizes.insert(sizes.begin(), std::ssize(indices));
  LG_ASSIGN_OR_RETURN(Array stacked, Array::Zeros(list.element_dtype(), sizes));
  for (size_t i = 0; i < indices.size(); ++i) {
    if (list[indices[i]].empty()) continue;
    const Array& item = list[indices[i]].array();
    if (item.sizes() != row) {
      return InvalidArgument("cannot stack elements of shapes ", ToString(row), " and ", ToString(item.sizes()));
    }
    std::memcpy(stacked.raw() + i * item.bytes(), item.raw(), item.bytes());
  }
  return c.SetOutput(0, std::move(stacked));
}

absl::Status FromTensorKernel(KernelContext& c) {
  const Array& x = c.input(0);
  LG_ASSIGN_OR_RETURN(Shape shape, ParseElementShape(c.input(1)));
  if (x.rank() == 0) return InvalidArgument("a scalar has no rows");
  ListValue list(x.dtype(), std::move(shape));
  LG_RETURN_IF_ERROR(list.Resize(x.dim(0)));
  LG_RETURN_IF_ERROR(ScatterRows(x, AllIndices(x.dim(0)), list));
  return c.SetOutput(0, std::move(list));
}

void FromTensorVjp(VjpContext& c) {
  c.Add(0, Op("TensorListStack", {c.cotangent(), RowShapeOf(c.input(0))}, c.attrs()));
}

absl::Status StackShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type element, ElementOf(c, 1));
  const int64_t count = c.attrs().Int("num_elements");
  const std::optional<Dim> rows = Merge(c.input(0).length(), count < 0 ? Dim() : Dim(count));
  if (!rows) return InvalidArgument("expects ", count, " elements, but the list has ", c.input(0).length());
  return c.Output(Stacked(*rows, element));
}

absl::Status StackKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* list, InputList(c));
  if (const int64_t count = c.attrs().Int("num_elements"); count >= 0 && count != list->size()) {
    return InvalidArgument("expects ", count, " elements, but the list has ", list->size());
  }
  return GatherRows(c, *list, AllIndices(list->size()), c.input(1));
}

void StackVjp(VjpContext& c) { c.Add(0, Op("TensorListFromTensor", {c.cotangent(), RowShapeOf(c.output())})); }

absl::Status GatherShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type element, ElementOf(c, 2));
  return c.Output(Stacked(c.input(1).element_count(), element));
}

absl::Status GatherKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* list, InputList(c));
  return GatherRows(c, *list, c.input(1).Ints(), c.input(2));
}

// For each position of `indices`, `reduction` over the positions that hold the same index, of the rows of `rows`.
Tensor OverRepeats(std::string_view reduction, const Tensor& rows, const Tensor& indices, const Tensor& length) {
  return Op("GatherV2", {Op(reduction, {rows, indices, length}), indices, 0});
}

// A repeated index gets the sum of its rows, which scattering alone would lose.
void GatherVjp(VjpContext& c) {
  c.Update(0, [&](const Tensor& sum) {
    const Tensor indices = Op("Reshape", {c.input(1), {-1}});
    const Tensor before = Op("TensorListGather", {sum, indices, RowShapeOf(c.output())}, c.attrs());
    const Tensor added = OverRepeats("UnsortedSegmentSum", c.cotangent(), indices, LengthOf(c.input(0)));
    return Op("TensorListScatterIntoExistingList", {sum, before + added, indices});
  });
}

absl::Status ScatterIntoShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type row, RowType(c.input(1)));
  return c.Output(WithItem(c.input(0), row, Dim()));
}

absl::Status ScatterIntoKernel(KernelContext& c) {
  LG_RETURN_IF_ERROR(InputList(c).status());
  LG_ASSIGN_OR_RETURN(ListValue * list, c.value(0).MutableList());
  LG_RETURN_IF_ERROR(ScatterRows(c.input(1), c.input(2).Ints(), *list));
  return c.SetOutput(0, std::move(c.value(0)));
}

// Of the rows written to one index only the last stays, so only it gets a gradient.
void ScatterIntoVjp(VjpContext& c) {
  const Tensor& indices = c.input(2);
  const Tensor rows = Op("TensorListGather", {c.cotangent(), indices, RowShapeOf(c.input(1))}, c.attrs());
  const Tensor zeros = Op("ZerosLike", {rows});
  if (c.wants(1)) {
    const Tensor count = Op("Size", {indices});
    const Tensor positions = Op("Range", {0, count, 1});
    const Tensor last = OverRepeats("UnsortedSegmentMax", positions, indices, LengthOf(c.output()));
    c.Add(1, Op("Select", {last == positions, rows, zeros}));
  }
  if (!c.wants(0)) return;
  const Tensor rest = Op("TensorListScatterIntoExistingList", {c.cotangent(), zeros, indices});
  c.Add(0, Op("TensorListResize", {rest, LengthOf(c.input(0))}));
}

Tensors ExpandScatter(const ExpandContext& c) {
  const Tensor size = c.input_count() > 3 ? Op("Maximum", {c.input(3), 0}) : Operand(0).tensor();
  const Tensor list = Op("TensorListReserve", {c.input(2), size}, c.attrs());
  return {Op("TensorListScatterIntoExistingList", {list, c.input(0), c.input(1)})};
}

absl::Status ConcatShape(ShapeContext& c) {
  Type element = c.input(0).is_list() ? c.input(0).element() : Type::Any(ElementDType(c.attrs()));
  if (element.rank() == 0) return InvalidArgument("cannot concatenate scalars");
  LG_ASSIGN_OR_RETURN(const Type row, RowType(element));
  const Dim length = c.input(0).length();
  c.outputs().push_back(Stacked(c.input(0).is_filled() ? length * element.dim(0) : Dim(), row));
  return c.Output(Type::Tensor(kInt64, {length}));
}

// The sizes that the elements of `list` share; the first is unknown unless a declared shape gives it.
absl::StatusOr<Type> ConcatElement(const ListValue& list, const Shape& requested) {
  std::optional<Type> shared =
      Merge(Type::OfShape(list.element_dtype(), list.element_shape()), Type::OfShape(list.element_dtype(), requested));
  for (int64_t i = 0; shared && i < list.size(); ++i) {
    if (list[i].empty()) continue;
    LG_ASSIGN_OR_RETURN(const Type row, RowType(list[i].type()));
    // The requested length of an element is only a default for those that are unset.
    shared = Merge(*shared, Stacked(Dim(), row));
  }
  if (!shared) return InvalidArgument("the elements differ in more than their first size");
  LG_ASSIGN_OR_RETURN(const Type row, RowType(*shared));
  if (!row.is_static()) return InvalidArgument("no element is set, and their shape is known only as ", shared->shape());
  return *shared;
}

// The first size of the elements that are set, if they all have the same.
Dim SharedLength(const ListValue& list) {
  Dim shared;
  for (int64_t i = 0; i < list.size(); ++i) {
    if (!list[i].is_array()) continue;
    const Dim own = list[i].array().dim(0);
    if (shared.Contradicts(own)) return {};
    shared = own;
  }
  return shared;
}

absl::Status ConcatKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ListValue* list, InputList(c));
  if (!IsDense(list->element_dtype())) return Unimplemented("cannot concatenate elements of ", list->element_dtype());
  LG_ASSIGN_OR_RETURN(const Shape requested, ParseElementShape(c.input(1)));
  LG_ASSIGN_OR_RETURN(const Type element, ConcatElement(*list, requested));
  const Sizes given = c.input(2).Ints();
  const Dim usual = element.dim(0);
  const Dim shared = given.empty() ? SharedLength(*list) : Dim();
  Sizes lengths;
  for (int64_t i = 0; i < list->size(); ++i) {
    if ((*list)[i].is_array()) {
      lengths.push_back((*list)[i].array().dim(0));
    } else if (usual.known() || (i < std::ssize(given) && given[i] >= 0 && given[i] <= kMaxElements / list->size())) {
      lengths.push_back(usual.known() ? usual.value() : given[i]);
    } else if (shared.known()) {
      lengths.push_back(shared.value());
    } else {
      return InvalidArgument("element ", i, " is not set, and its length is not given");
    }
  }
  Sizes sizes = element.sizes();
  sizes[0] = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  if (c.output_type().dim(0).Contradicts(sizes[0])) return InvalidArgument("an unset element has an unusual length");
  LG_ASSIGN_OR_RETURN(Array joined, Array::Zeros(list->element_dtype(), sizes));
  const size_t row_bytes = joined.size() == 0 ? 0 : joined.bytes() / sizes[0];
  for (int64_t i = 0, row = 0; i < list->size(); row += lengths[i++]) {
    const Value& item = (*list)[i];
    if (item.is_array()) std::memcpy(joined.raw() + row * row_bytes, item.array().raw(), item.array().bytes());
  }
  LG_RETURN_IF_ERROR(c.SetOutput(1, Array::FromInts(kInt64, {list->size()}, lengths)));
  return c.SetOutput(0, std::move(joined));
}

// The element shape of pieces of `x` that have any number of its rows.
Tensor PieceShapeOf(const Tensor& x) { return Op("ConcatV2", {{-1}, RowShapeOf(x), 0}); }

void ConcatVjp(VjpContext& c) {
  c.Add(0, Op("TensorListSplit", {c.cotangent(0), PieceShapeOf(c.output(0)), c.output(1)}));
}

Tensors ExpandConcatV1(const ExpandContext& c) {
  const Tensor shape = ElementShapeTensor(c.attrs().Get<Shape>("element_shape"));
  return ApplyOp("TensorListConcatV2", {c.input(0), shape, {}}, OfElements(ElementDType(c.attrs()))).all(2);
}

absl::Status SplitShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type row, RowType(c.input(0)));
  return c.Output(Type::List(Stacked(Dim(), row), c.input(2).element_count()));
}

absl::Status SplitKernel(KernelContext& c) {
  const Array& x = c.input(0);
  LG_ASSIGN_OR_RETURN(Shape shape, ParseElementShape(c.input(1)));
  if (x.rank() == 0) return InvalidArgument("a scalar has no rows");
  ListValue list(x.dtype(), std::move(shape));
  LG_RETURN_IF_ERROR(list.Resize(c.input(2).size()));
  Sizes sizes = x.sizes();
  int64_t row = 0;
  bool fits = true;
  for (int64_t i = 0; fits && i < list.size(); ++i) {
    sizes[0] = c.input(2).IntAt(i);
    fits = sizes[0] >= 0 && sizes[0] <= x.dim(0) - row;
    if (!fits) break;
    LG_ASSIGN_OR_RETURN(list[i], CopyRows(x, row, sizes));
    LG_RETURN_IF_ERROR(CheckItem(list, list[i]));
    row += sizes[0];
  }
  if (!fits || row != x.dim(0)) return InvalidArgument("the lengths ", c.input(2), " do not add up to ", x.dim(0));
  return c.SetOutput(0, std::move(list));
}

void SplitVjp(VjpContext& c) {
  c.Add(0, Op("TensorListConcatV2", {c.cotangent(), PieceShapeOf(c.input(0)), c.input(2)}, c.attrs()));
}

}  // namespace

void AddListConversionOps(OpTable& table) {
  constexpr uint32_t kTraits = kSelfChecking | kLinear | kMayFail;
  table.Add(
      {.name = "TensorListFromTensor",
       .signature = "tensor: element_dtype, element_shape: shape_type -> output_handle: variant; "
                    "shape_type in integer, element_dtype: type",
       .traits = kTraits,
       .shape = [](ShapeContext& c) { return ListOfRows(c, 1, c.input(0).rank() > 0 ? c.input(0).dim(0) : Dim()); },
       .kernel = FromTensorKernel,
       .vjp = FromTensorVjp});
  table.Add({.name = "TensorListStack",
             .signature = "input_handle: variant, element_shape: int32 -> tensor: element_dtype; element_dtype: type, "
                          "num_elements: int = -1",
             .traits = kTraits,
             .shape = StackShape,
             .kernel = StackKernel,
             .vjp = StackVjp});
  table.Add({.name = "TensorListGather",
             .signature = "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype; "
                          "element_dtype: type",
             .traits = kTraits,
             .shape = GatherShape,
             .kernel = GatherKernel,
             .vjp = GatherVjp});
  table.Add({.name = "TensorListScatterIntoExistingList",
             .signature = "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant; "
                          "element_dtype: type",
             .traits = kTraits,
             .shape = ScatterIntoShape,
             .kernel = ScatterIntoKernel,
             .vjp = ScatterIntoVjp});
  table.Add({.name = "TensorListScatter",
             .signature = "tensor: element_dtype, indices: int32, element_shape: shape_type -> output_handle: variant; "
                          "shape_type in integer, element_dtype: type",
             .traits = kLinear | kMayFail,
             .expand = ExpandScatter});
  table.Add({.name = "TensorListScatterV2",
             .signature = "tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32 -> "
                          "output_handle: variant; shape_type in integer, element_dtype: type",
             .traits = kLinear | kMayFail,
             .expand = ExpandScatter});
  table.Add({.name = "TensorListConcatV2",
             .signature = "input_handle: variant, element_shape: shape_type, leading_dims: int64 -> "
                          "tensor: element_dtype, lengths: int64; shape_type in integer, element_dtype: type",
             .traits = kTraits,
             .shape = ConcatShape,
             .kernel = ConcatKernel,
             .vjp = ConcatVjp});
  table.Add({.name = "TensorListConcat",
             .signature = "input_handle: variant -> tensor: element_dtype, lengths: int64; element_dtype: type, "
                          "element_shape: shape = unknown",
             .traits = kLinear | kMayFail,
             .expand = ExpandConcatV1});
  table.Add({.name = "TensorListSplit",
             .signature = "tensor: element_dtype, element_shape: shape_type, lengths: int64 -> output_handle: variant; "
                          "shape_type in integer, element_dtype: type",
             .traits = kTraits,
             .shape = SplitShape,
             .kernel = SplitKernel,
             .vjp = SplitVjp});
}

}  // namespace loopgrad::internal
