// Other layouts for a storage that is made of rows.
#ifndef LOOPGRAD_COMPILER_PLANNING_ROWS_H_
#define LOOPGRAD_COMPILER_PLANNING_ROWS_H_

#include <optional>

#include "loopgrad/compiler/ir/view.h"

namespace loopgrad::internal::native {

// Of a storage, or of each item of a list.
struct Rows {
  int64_t width;
  Dim count;
};

// The distances from an element to that in the next row, and to that in the next column.
struct RowLayout {
  Dim row;
  Dim column;
};

// The view of the same elements in the new layout, but for its indices. Nothing if one of its axes runs on from row to
// row.
std::optional<View> Relaid(View view, const Dims& shape, Rows rows, RowLayout layout);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_ROWS_H_
