// What the masks and bounds of a StridedSlice mean for each axis.

#ifndef LOOPGRAD_OPS_ARRAY_STRIDED_SLICE_SPEC_H_
#define LOOPGRAD_OPS_ARRAY_STRIDED_SLICE_SPEC_H_

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/attrs.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal {

// The indices start, start + stride, ... that a slice takes along one axis of its input.
struct SlicedAxis {
  // Counted from the front, and in range unless `length` is 0. If it is not fixed and the axis is shrunk, it is
  // begin[position], plus the axis's size if that is negative, and must be checked at run time.
  Dim start = 0;
  Dim stride = 1;  // 1 whenever `length` is known to be 0 or 1.
  Dim length;
  bool shrunk = false;   // Whether one index is taken and the axis dropped.
  int position = -1;     // In begin, end and strides; -1 for an axis that is taken whole by an ellipsis or by default.
  int result_axis = -1;  // -1 if it is shrunk.
};

struct StridedSliceSpec {
  absl::InlinedVector<SlicedAxis, 4> axes;  // One for each axis of the input.
  Dims shape;                               // Of the result: without the shrunk axes, and with the new ones.
};

// Whether the attribute `mask` has the bit of `position`.
bool HasMaskBit(const Attrs& attrs, std::string_view mask, int position);

// Resolves a slice of a tensor of sizes `input`, as far as those and the bounds are known. `attrs` has the five masks.
absl::StatusOr<StridedSliceSpec> ResolveStridedSlice(absl::Span<const Dim> input, absl::Span<const Dim> begin,
                                                     absl::Span<const Dim> end, absl::Span<const Dim> strides,
                                                     const Attrs& attrs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_ARRAY_STRIDED_SLICE_SPEC_H_
