// How a padded tensor crosses to where its symbols mean nothing: to the next trip, out of a branch, or over a tape.
#ifndef LOOPGRAD_TRANSFORMS_PADDING_LAYOUT_H_
#define LOOPGRAD_TRANSFORMS_PADDING_LAYOUT_H_

#include <optional>
#include <vector>

#include "loopgrad/transforms/padding/extents.h"

namespace loopgrad::internal::padding {

struct Layout {
  struct Axis {
    Dim size;  // If both sides know it.
    Room room;

    // Whether its true size goes with the tensor.
    bool has_count() const { return size == Dim(); }
  };

  std::vector<Axis> axes;

  // For sizes that `here` knows. It keeps those that the `other` side knows too.
  static Layout Of(absl::Span<const Dim> dims, const Extents& here, const Extents& other);
  // One that serves both. Nothing if there is none.
  static std::optional<Layout> Common(const Layout& a, const Layout& b);

  Dims mosts() const;
  int count_of_counts() const;
  // The counts that go with a tensor of these sizes.
  Tensors Counts(absl::Span<const Dim> dims, const Extents& here) const;
  // Its sizes on the other side.
  Dims Received(absl::Span<const Tensor> counts, Extents& there) const;
  // Whether a tensor of it is within the limits `there`.
  bool Fits(DType dtype, Extents there) const;
};

}  // namespace loopgrad::internal::padding

#endif  // LOOPGRAD_TRANSFORMS_PADDING_LAYOUT_H_
