// TensorLists: sequences of tensors that a loop can carry, grow and index. A list is a Tensor like any other, and
// never changes: each function returns the new list, which the engines make in place.

#ifndef LOOPGRAD_OPS_LISTS_LISTS_H_
#define LOOPGRAD_OPS_LISTS_LISTS_H_

#include <utility>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// A list with no elements, for tensors of that dtype and shape.
Tensor EmptyList(DType dtype, const Shape& element_shape = Shape::UnknownRank());
// A list of `size` unset slots, which read as zeros.
Tensor ReserveList(const Operand& size, DType dtype, const Shape& element_shape = Shape::UnknownRank());
// The list of the rows of `x`.
Tensor UnstackList(const Operand& x);
// The elements of `list` as the rows of one tensor.
Tensor StackList(const Operand& list);
// The number of elements, as an int32 scalar.
Tensor ListLength(const Operand& list);

// `list` with `item` at its end.
Tensor PushBack(const Operand& list, const Operand& item);
// `list` without its last element, and that element.
std::pair<Tensor, Tensor> PopBack(const Operand& list);
// The element at the int32 `index`.
Tensor GetItem(const Operand& list, const Operand& index);
// `list` with `item` at the int32 `index`.
Tensor SetItem(const Operand& list, const Operand& index, const Operand& item);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_LISTS_LISTS_H_
