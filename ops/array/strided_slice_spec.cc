#include "loopgrad/ops/array/strided_slice_spec.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

bool HasBit(int64_t mask, int position) { return position < 64 && (static_cast<uint64_t>(mask) >> position & 1) != 0; }

// A bound counted from the front, and moved to at most one step outside the axis.
Dim ClampBound(Dim bound, Dim size, bool forward) {
  if (forward && (bound == 0 || bound.SameAs(size))) return bound;
  if (bound.least() < 0 && bound.most() >= 0) return {};
  const Dim index = bound.most() < 0 ? bound + size : bound;
  const int64_t lowest = forward ? 0 : -1;
  return Smaller(Larger(index, lowest), size + lowest);
}

// A bound that is masked is absent.
SlicedAxis ResolveRange(Dim size, std::optional<Dim> begin, std::optional<Dim> end, Dim stride) {
  if (size == 0) return {.length = 0};
  if (!stride.known()) return {.start = Dim(), .stride = stride};
  const bool forward = stride.value() > 0;
  const Dim start = begin ? ClampBound(*begin, size, forward) : (forward ? 0 : size - 1);
  const Dim stop = end ? ClampBound(*end, size, forward) : (forward ? size : -1);
  if (start.known() && stop.known()) {
    const int64_t gap = forward ? stop.value() - start.value() : start.value() - stop.value();
    if (gap <= 0) return {.length = 0};
    const int64_t length = 1 + std::abs((gap - 1) / stride.value());
    return {.start = start, .stride = length == 1 ? 1 : stride, .length = length};
  }
  SlicedAxis axis{.start = start, .stride = stride};
  if (stride == 1 && (start == 0 || IsAtMost(start, stop))) axis.length = stop - start;
  if (stride == -1 && IsAtMost(stop, start)) axis.length = start - stop;
  if (stride == -1 && !begin && !end) axis.length = size;
  return axis;
}

absl::StatusOr<SlicedAxis> ResolveIndex(Dim size, Dim index, Dim stride, int axis) {
  if (stride.known() && stride.value() < 0) return InvalidArgument("the single index of axis ", axis, " has a stride");
  SlicedAxis sliced{.start = Dim(), .length = 1, .shrunk = true};
  if (!index.is_fixed()) return sliced;
  const bool counts_back = index.most() < 0;
  if (size.is_fixed() && !(counts_back ? IsAtMost(0 - size, index) : index.least() >= 0 && IsAtMost(index, size - 1))) {
    return InvalidArgument("index ", index, size.known() && index.known() ? " is" : " may be",
                           " out of range for axis ", axis, " of size ", size);
  }
  if (counts_back || index.least() >= 0) sliced.start = counts_back ? index + size : index;
  return sliced;
}

void Append(StridedSliceSpec& spec, SlicedAxis axis, int position) {
  axis.position = position;
  if (!axis.shrunk) {
    axis.result_axis = static_cast<int>(spec.shape.size());
    spec.shape.push_back(axis.length);
  }
  spec.axes.push_back(axis);
}

}  // namespace

bool HasMaskBit(const Attrs& attrs, std::string_view mask, int position) { return HasBit(attrs.Int(mask), position); }

absl::StatusOr<StridedSliceSpec> ResolveStridedSlice(absl::Span<const Dim> input, absl::Span<const Dim> begin,
                                                     absl::Span<const Dim> end, absl::Span<const Dim> strides,
                                                     const Attrs& attrs) {
  if (begin.size() != end.size() || begin.size() != strides.size()) {
    return InvalidArgument("begin, end and strides must have one length");
  }
  const int64_t ellipsis = attrs.Int("ellipsis_mask");
  const int64_t new_axes = attrs.Int("new_axis_mask");
  if (std::popcount(static_cast<uint64_t>(ellipsis)) > 1) return InvalidArgument("has more than one ellipsis");
  const int count = static_cast<int>(begin.size());
  int64_t indexed = 0;
  for (int position = 0; position < count; ++position) indexed += HasBit(ellipsis | new_axes, position) ? 0 : 1;
  if (indexed > std::ssize(input)) return InvalidArgument("has ", indexed, " indices for ", input.size(), " axes");

  StridedSliceSpec spec;
  const auto take_whole = [&](int64_t axes) {
    for (int64_t i = 0; i < axes; ++i) Append(spec, {.length = input[spec.axes.size()]}, -1);
  };
  for (int position = 0; position < count; ++position) {
    const auto bound = [&](std::string_view mask, Dim value) {
      return HasMaskBit(attrs, mask, position) ? std::nullopt : std::optional(value);
    };
    const int axis = static_cast<int>(spec.axes.size());
    if (HasBit(ellipsis, position)) {
      take_whole(std::ssize(input) - indexed);
    } else if (HasBit(new_axes, position)) {
      spec.shape.emplace_back(1);
    } else if (strides[position] == 0) {
      return InvalidArgument("the stride of axis ", axis, " is zero");
    } else if (HasMaskBit(attrs, "shrink_axis_mask", position)) {
      LG_ASSIGN_OR_RETURN(const SlicedAxis index, ResolveIndex(input[axis], begin[position], strides[position], axis));
      Append(spec, index, position);
    } else {
      const std::optional<Dim> first = bound("begin_mask", begin[position]);
      Append(spec, ResolveRange(input[axis], first, bound("end_mask", end[position]), strides[position]), position);
    }
  }
  take_whole(std::ssize(input) - std::ssize(spec.axes));
  return spec;
}

}  // namespace loopgrad::internal
