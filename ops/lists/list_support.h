// What the families of list ops share.

#ifndef LOOPGRAD_OPS_LISTS_LIST_SUPPORT_H_
#define LOOPGRAD_OPS_LISTS_LIST_SUPPORT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

inline DType ElementDType(const Attrs& attrs) { return attrs.Get<DType>("element_dtype"); }
inline Attrs OfElements(DType dtype) { return {{"element_dtype", dtype}}; }

// For shape rules.

// The element type that input i, an element shape, declares.
absl::StatusOr<Type> DeclaredElement(ShapeContext& c, int i);
// The type of an element of the list that is input 0, given the element shape that is input `shape_input`.
absl::StatusOr<Type> ElementOf(ShapeContext& c, int shape_input);
// The type of `list` once it also holds an `item`, and has `length`.
absl::StatusOr<Type> WithItem(const Type& list, const Type& item, Dim length);
// `type` with no known values in it, at any depth of lists.
Type WithoutElementValues(const Type& type);
// The type of a row of `tensor`.
absl::StatusOr<Type> RowType(const Type& tensor);
// `rows` elements, stacked.
Type Stacked(Dim rows, const Type& element);
// The one value of the scalar input i, as far as it is known.
absl::StatusOr<Dim> ScalarInput(ShapeContext& c, int i);

// For kernels.

// An element shape: the scalar -1 for an unknown rank, else a vector with -1 for unknown sizes.
absl::StatusOr<Shape> ParseElementShape(const Array& array);
// The list that is input 0, checked against the op's element_dtype.
absl::StatusOr<const ListValue*> InputList(KernelContext& c);
absl::Status CheckIndex(const ListValue& list, int64_t index);
absl::Status CheckItem(const ListValue& list, const Value& item);
// The sizes of the elements of `list`, from its declared shape, `requested`, `inferred`, or else any that is set.
absl::StatusOr<Sizes> ElementSizes(const ListValue& list, const Shape& requested, const Shape& inferred);
// The rows of `x` from `first` on, as an array of `sizes`.
absl::StatusOr<Array> CopyRows(const Array& x, int64_t first, const Sizes& sizes);

// For derivative rules and builders.

// `shape` as an element shape.
Tensor ElementShapeTensor(const Shape& shape);
// The element shape that fits `item` exactly; any, if that is no tensor.
Tensor ElementShapeOf(const Tensor& item);
// The shape of a row of `x`.
Tensor RowShapeOf(const Tensor& x);
// The length of `list`, which does not keep the list.
Tensor LengthOf(const Tensor& list);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LISTS_LIST_SUPPORT_H_
