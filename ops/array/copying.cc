#include "loopgrad/ops/array/copying.h"

#include <cstring>

namespace loopgrad::internal {
namespace {

// One loop of a copy, with its steps in bytes.
struct Loop {
  int64_t count;
  int64_t source_step;
  int64_t target_step;
};

template <int64_t kBytes>
void CopyLine(const Loop& loop, const std::byte* from, std::byte* to) {
  const auto [count, source_step, target_step] = loop;
  if (source_step == kBytes && target_step == kBytes) {
    std::memcpy(to, from, count * kBytes);
  } else if (source_step == 0 && target_step == kBytes) {
    std::byte element[kBytes];
    std::memcpy(element, from, kBytes);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kBytes, element, kBytes);
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * target_step, from + i * source_step, kBytes);
  }
}

template <int64_t kBytes>
void CopyNest(absl::Span<const Loop> loops, const std::byte* from, std::byte* to) {
  const Loop& outer = loops.front();
  if (loops.size() == 1) return CopyLine<kBytes>(outer, from, to);
  for (int64_t i = 0; i < outer.count; ++i) {
    CopyNest<kBytes>(loops.subspan(1), from + i * outer.source_step, to + i * outer.target_step);
  }
}

}  // namespace

BlockLayout BlockAt(absl::Span<const int64_t> sizes, absl::Span<const int64_t> corner) {
  BlockLayout layout{RowMajorStrides(sizes)};
  for (size_t axis = 0; axis < corner.size(); ++axis) layout.offset += corner[axis] * layout.strides[axis];
  return layout;
}

void CopyBlock(absl::Span<const int64_t> sizes, const Array& from, const BlockLayout& source, Array& to,
               const BlockLayout& target) {
  const auto bytes = static_cast<int64_t>(SizeOf(to.dtype()));
  absl::InlinedVector<Loop, 4> loops = {{1, bytes, bytes}};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return;
    if (sizes[axis] == 1) continue;
    const Loop inner{sizes[axis], source.strides[axis] * bytes, target.strides[axis] * bytes};
    Loop& outer = loops.back();
    const bool continues =
        outer.source_step == inner.count * inner.source_step && outer.target_step == inner.count * inner.target_step;
    if (outer.count == 1 || continues) {
      outer = {outer.count * inner.count, inner.source_step, inner.target_step};
    } else {
      loops.push_back(inner);
    }
  }
  const auto copy = DispatchDense(to.dtype(), []<typename T> { return &CopyNest<sizeof(T)>; });
  copy(loops, from.raw() + source.offset * bytes, to.raw() + target.offset * bytes);
}

void ReadBlock(const Array& from, const BlockLayout& source, Array& to) {
  CopyBlock(to.sizes(), from, source, to, {RowMajorStrides(to.sizes())});
}

void WriteBlock(const Array& from, Array& to, const BlockLayout& target) {
  CopyBlock(from.sizes(), from, {RowMajorStrides(from.sizes())}, to, target);
}

void CopyRun(const Array& from, int64_t source, Array& to, int64_t target, int64_t count) {
  const size_t bytes = SizeOf(to.dtype());
  if (count > 0) std::memcpy(to.raw() + target * bytes, from.raw() + source * bytes, count * bytes);
}

void FillWith(const Array& value, Array& to) { CopyBlock({to.size()}, value, {{0}}, to, {{1}}); }

int64_t CountBetween(const Array& array, int first, int last) {
  int64_t count = 1;
  for (int axis = first; axis < last; ++axis) count *= array.dim(axis);
  return count;
}

}  // namespace loopgrad::internal
