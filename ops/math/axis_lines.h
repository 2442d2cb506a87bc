// A tensor seen as lines along one axis.

#ifndef LOOPGRAD_OPS_MATH_AXIS_LINES_H_
#define LOOPGRAD_OPS_MATH_AXIS_LINES_H_

#include <cstdint>

#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// Element k of line i is at `Start(i) + k * stride`. Lines are numbered in row-major order of the other axes.
struct AxisLines {
  // `axis` must be in range, and may be negative.
  AxisLines(const Array& x, int64_t axis) {
    if (axis < 0) axis += x.rank();
    length = x.dim(static_cast<int>(axis));
    for (int inner = x.rank() - 1; inner > axis; --inner) stride *= x.dim(inner);
    count = length == 0 ? 0 : x.size() / length;
  }

  int64_t Start(int64_t line) const { return line / stride * stride * length + line % stride; }

  int64_t count = 0;
  int64_t length = 0;
  int64_t stride = 1;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_MATH_AXIS_LINES_H_
