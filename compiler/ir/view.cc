#include "loopgrad/compiler/ir/view.h"

#include <algorithm>
#include <numeric>

#include "loopgrad/graph/array.h"

namespace loopgrad::internal::native {
namespace {

int64_t DivideUp(int64_t a, int64_t b) { return a > 0 ? (a + b - 1) / b : a / b; }

// The indices below `size` for which `origin + index * step` lies in `bounds`.
Interval IndicesWithin(Interval bounds, int64_t origin, int64_t step, int64_t size) {
  const Interval distances = step > 0 ? Interval{bounds.begin - origin, bounds.end - origin}
                                      : Interval{origin - bounds.end + 1, origin - bounds.begin + 1};
  return {std::max<int64_t>(DivideUp(distances.begin, std::abs(step)), 0),
          std::min(DivideUp(distances.end, std::abs(step)), size)};
}

bool IsBounded(const View& view, const Sizes& shape, size_t axis) {
  return !view.bounds.empty() && view.bounds[axis] != Interval{0, shape[axis]};
}

void DropIdleBounds(View& view, const Sizes& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (IsBounded(view, shape, axis)) return;
  }
  view.bounds.clear();
}

}  // namespace

AxisMap AxisMap::Over(const Sizes& shape) {
  AxisMap map{.origin = Sizes(shape.size(), 0)};
  for (int axis = 0; axis < std::ssize(shape); ++axis) map.axes.push_back({shape[axis], axis});
  return map;
}

Sizes AxisMap::shape() const {
  Sizes sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  return sizes;
}

int64_t ElementCount(absl::Span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

View DenseView(Address start, const Sizes& shape) { return {std::move(start), RowMajorStrides(shape)}; }

bool IsContiguous(const View& view, const Sizes& shape) {
  const Sizes dense = RowMajorStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && view.strides[axis] != dense[axis]) return false;
  }
  return view.bounds.empty();
}

std::optional<View> Remapped(const View& view, const AxisMap& map) {
  View result{view.start};
  for (int axis = 0; axis < std::ssize(map.origin); ++axis) {
    result.start.offset += map.origin[axis] * view.strides[axis];
    if (view.bounds.empty() || std::ranges::count(map.axes, axis, &AxisMap::Axis::source) > 0) continue;
    if (map.origin[axis] < view.bounds[axis].begin || map.origin[axis] >= view.bounds[axis].end) return std::nullopt;
  }
  for (const auto& [size, source, step] : map.axes) {
    result.strides.push_back(source == kNone ? 0 : view.strides[source] * step);
    if (view.bounds.empty()) continue;
    const Interval bounds =
        source == kNone ? Interval{0, size} : IndicesWithin(view.bounds[source], map.origin[source], step, size);
    if (bounds.begin >= bounds.end) return std::nullopt;
    result.bounds.push_back(bounds);
  }
  DropIdleBounds(result, map.shape());
  return result;
}

// From the back, each new axis takes its elements from a run of old axes that follow one another in memory.
std::optional<View> Reshaped(const View& view, const Sizes& from, const Sizes& to) {
  View result{view.start, Sizes(to.size(), 0)};
  for (size_t axis = 0; axis < to.size() && !view.bounds.empty(); ++axis) result.bounds.push_back({0, to[axis]});
  size_t old = from.size();
  int64_t left = 1;  // What the run has not yet given out.
  int64_t stride = 0;
  for (size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    while (left % to[axis] != 0) {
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
    left /= to[axis];
  }
  return result;
}

// Split the axes anywhere: the inner ones cover a span of memory, which the outer ones repeat at multiples of a period.
// The views are disjoint if the spans of one fall into the gaps of the other, as two columns of a matrix do.
bool AreDisjoint(const View& a, const View& b, const Sizes& shape) {
  if (a.strides != b.strides || a.start.indices != b.start.indices) return false;
  const int64_t distance = std::abs(a.start.offset - b.start.offset);
  int64_t period = 0;
  for (size_t inner = 0; inner <= shape.size(); ++inner) {
    int64_t span = 1;
    for (size_t axis = inner; axis < shape.size(); ++axis) span += (shape[axis] - 1) * std::abs(a.strides[axis]);
    if (period == 0 ? distance >= span : distance % period >= span && period - distance % period >= span) return true;
    if (inner < shape.size()) period = std::gcd(period, a.strides[inner]);
  }
  return false;
}

}  // namespace loopgrad::internal::native
