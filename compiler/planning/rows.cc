#include "loopgrad/compiler/planning/rows.h"

namespace loopgrad::internal::native {

std::optional<View> Relaid(View view, const Dims& shape, Rows rows, RowLayout layout) {
  const auto bounds = [&](size_t axis) { return view.bounds.empty() ? Bounds{0, shape[axis]} : view.bounds[axis]; };
  Dim first = view.start.offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) first += bounds(axis).begin * view.strides[axis];
  const int64_t column = (first.typical() % rows.width + rows.width) % rows.width;
  const Dim row = ExactQuotient(first - column, rows.width);
  if (!row.is_fixed()) return std::nullopt;
  view.start.offset = row * layout.row + column * layout.column;
  Bounds columns = {column, column + 1};
  Dim last = first;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& stride = view.strides[axis];
    const Dim reach = stride * (bounds(axis).end - bounds(axis).begin - 1);
    const bool is_backward = stride.typical() < 0;
    if (!is_backward) last += reach;
    if (reach == 0) {
      stride = 0;
    } else if (ExactQuotient(stride, rows.width).is_fixed()) {
      stride = ExactQuotient(stride, rows.width) * layout.row;
    } else {
      (is_backward ? columns.begin : columns.end) += reach;
      stride *= layout.column;
    }
    view.start.offset -= bounds(axis).begin * stride;
  }
  const bool fits =
      IsAtMost(0, columns.begin) && IsAtMost(columns.end, rows.width) && IsAtMost(last + 1, rows.count * rows.width);
  return fits ? std::optional(view) : std::nullopt;
}

}  // namespace loopgrad::internal::native
