#include "loopgrad/transforms/padding/layout.h"

#include <algorithm>

namespace loopgrad::internal::padding {

Layout Layout::Of(absl::Span<const Dim> dims, const Extents& here, const Extents& other) {
  Layout layout;
  for (Dim dim : dims) layout.axes.push_back({other.Knows(dim) ? dim : Dim(), here.RoomOf(dim)});
  return layout;
}

std::optional<Layout> Layout::Common(const Layout& a, const Layout& b) {
  if (a.axes.size() != b.axes.size()) return std::nullopt;
  Layout common;
  for (size_t i = 0; i < a.axes.size(); ++i) {
    const auto [size, room] = a.axes[i];
    const Room both{Larger(room.most, b.axes[i].room.most), room.is_sparse || b.axes[i].room.is_sparse};
    if (!both.most.is_fixed() || both.most.least() < 1) return std::nullopt;
    common.axes.push_back({size.SameAs(b.axes[i].size) ? size : Dim(), both});
  }
  return common;
}

Dims Layout::mosts() const {
  Dims mosts;
  for (const Axis& axis : axes) mosts.push_back(axis.room.most);
  return mosts;
}

int Layout::count_of_counts() const { return static_cast<int>(std::ranges::count_if(axes, &Axis::has_count)); }

Tensors Layout::Counts(absl::Span<const Dim> dims, const Extents& here) const {
  Tensors counts;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].has_count()) counts.push_back(here.CountOf(dims[i]));
  }
  return counts;
}

Dims Layout::Received(absl::Span<const Tensor> counts, Extents& there) const {
  Dims dims;
  size_t next = 0;
  for (const Axis& axis : axes) dims.push_back(axis.has_count() ? there.Add(axis.room, counts[next++]) : axis.size);
  return dims;
}

bool Layout::Fits(DType dtype, Extents there) const {
  if (!AreFixed(mosts())) return false;
  const Dims dims = Received(Tensors(count_of_counts()), there);
  return there.MostsOf(dims) == mosts() && there.Padded(Type::Tensor(dtype, dims));
}

}  // namespace loopgrad::internal::padding
