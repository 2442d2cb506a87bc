#include "loopgrad/compiler/ir/view.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

namespace loopgrad::internal::native {
namespace {

// Of a formula, unknown unless it divides.
Dim DivideUp(Dim a, int64_t b) {
  if (!a.known()) return ExactQuotient(a, b);
  return a.value() > 0 ? (a.value() + b - 1) / b : a.value() / b;
}

// The indices below `size` for which `origin + index * step` lies in `bounds`.
Bounds IndicesWithin(Bounds bounds, Dim origin, int64_t step, Dim size) {
  const Bounds distances = step > 0 ? Bounds{bounds.begin - origin, bounds.end - origin}
                                    : Bounds{origin - bounds.end + 1, origin - bounds.begin + 1};
  return {Larger(DivideUp(distances.begin, std::abs(step)), 0), Smaller(DivideUp(distances.end, std::abs(step)), size)};
}

// Those of the rearranged tensor, and then those of the one index that it has of each axis which it drops.
std::vector<Bounds> RemappedBounds(const View& view, const AxisMap& map) {
  std::vector<Bounds> bounds;
  if (view.bounds.empty()) return bounds;
  for (const auto& [size, source, step] : map.axes) {
    bounds.push_back(source == kNone ? Bounds{0, size}
                                     : IndicesWithin(view.bounds[source], map.origin[source], step, size));
  }
  for (int axis = 0; axis < std::ssize(map.origin); ++axis) {
    if (std::ranges::count(map.axes, axis, &AxisMap::Axis::source) > 0) continue;
    bounds.push_back(IndicesWithin(view.bounds[axis], map.origin[axis], 1, 1));
  }
  return bounds;
}

bool IsEmpty(Bounds bounds) { return IsAtMost(bounds.end, bounds.begin); }

bool IsBounded(const View& view, const Dims& shape, size_t axis) {
  return !view.bounds.empty() && view.bounds[axis] != Bounds{0, shape[axis]};
}

}  // namespace

AxisMap AxisMap::Over(const Dims& shape) {
  AxisMap map{.origin = Dims(shape.size(), 0)};
  for (int axis = 0; axis < std::ssize(shape); ++axis) map.axes.push_back({shape[axis], axis});
  return map;
}

Dims AxisMap::shape() const {
  Dims sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  return sizes;
}

Dim ElementCount(absl::Span<const Dim> shape) {
  return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies());
}

bool IsScattered(Dim stride) { return !stride.known() || std::abs(stride.value()) > 1; }

View DenseView(Address start, const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return {std::move(start), std::move(strides)};
}

bool IsContiguous(const View& view, const Dims& shape) {
  const Dims dense = DenseView({}, shape).strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].most() > 1 && view.strides[axis] != dense[axis]) return false;
  }
  return view.bounds.empty();
}

void DropIdleBounds(View& view, const Dims& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (IsBounded(view, shape, axis)) return;
  }
  view.bounds.clear();
}

std::optional<View> Remapped(const View& view, const AxisMap& map) {
  View result{.start = view.start, .bounds = RemappedBounds(view, map)};
  if (std::ranges::any_of(result.bounds, IsEmpty)) return std::nullopt;
  if (!view.bounds.empty()) result.bounds.resize(map.axes.size());
  for (size_t axis = 0; axis < map.origin.size(); ++axis) result.start.offset += map.origin[axis] * view.strides[axis];
  for (const auto& [size, source, step] : map.axes)
    result.strides.push_back(source == kNone ? 0 : view.strides[source] * step);
  DropIdleBounds(result, map.shape());
  return result;
}

bool CanRemap(const View& view, const AxisMap& map) {
  return std::ranges::all_of(RemappedBounds(view, map),
                             [](Bounds bounds) { return IsEmpty(bounds) || IsAtMost(bounds.begin + 1, bounds.end); });
}

// From the back, each new axis takes its elements from a run of old axes that follow one another in memory.
std::optional<View> Reshaped(const View& view, const Dims& from, const Dims& to) {
  View result{view.start, Dims(to.size(), 0)};
  for (size_t axis = 0; axis < to.size() && !view.bounds.empty(); ++axis) result.bounds.push_back({0, to[axis]});
  size_t old = from.size();
  Dim left = 1;  // What the run has not yet given out.
  Dim stride = 0;
  for (size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    while (!ExactQuotient(left, to[axis]).is_fixed()) {
      if (from[--old] == 1) continue;
      if (IsBounded(view, from, old)) {
        if (left != 1 || from[old] != to[axis]) return std::nullopt;
        result.bounds[axis] = view.bounds[old];
      }
      if (left == 1) stride = view.strides[old];
      if (view.strides[old] != stride * left) return std::nullopt;
      left *= from[old];
    }
    result.strides[axis] = stride;
    stride *= to[axis];
    left = ExactQuotient(left, to[axis]);
  }
  return result;
}

// Split the axes anywhere: the inner ones cover a span of memory, which the outer ones repeat at multiples of a period.
// The views are disjoint if the spans of one fall into the gaps of the other, as two columns of a matrix do.
bool AreDisjoint(const View& a, const View& b, const Dims& shape) {
  const std::optional<Sizes> strides = KnownSizes(a.strides);
  const Dim gap = a.start.offset - b.start.offset;
  if (!strides || !gap.known() || a.strides != b.strides || a.start.indices != b.start.indices) return false;
  const int64_t distance = std::abs(gap.value());
  int64_t period = 0;
  for (size_t inner = 0; inner <= shape.size(); ++inner) {
    int64_t span = 1;
    for (size_t axis = inner; axis < shape.size(); ++axis)
      span += (shape[axis].most() - 1) * std::abs((*strides)[axis]);
    if (period == 0 ? distance >= span : distance % period >= span && period - distance % period >= span) return true;
    if (inner < shape.size()) period = std::gcd(period, (*strides)[inner]);
  }
  return false;
}

}  // namespace loopgrad::internal::native
