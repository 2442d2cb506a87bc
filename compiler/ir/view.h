// Places in memory, and tensors laid out over them. Every Dim of the loop IR is fixed, and no size in a shape can be 0
// unless it is that number.
#ifndef LOOPGRAD_COMPILER_IR_VIEW_H_
#define LOOPGRAD_COMPILER_IR_VIEW_H_

#include <optional>
#include <vector>

#include "loopgrad/graph/type.h"

namespace loopgrad::internal::native {

// Indices into a Program's values and storages.
using ValueId = int32_t;
using StorageId = int32_t;
inline constexpr int32_t kNone = -1;

// An element of a storage: `offset` plus the int64 values in `indices`.
struct Address {
  StorageId storage = kNone;
  Dim offset = 0;
  absl::InlinedVector<ValueId, 2> indices;

  friend bool operator==(const Address&, const Address&) = default;
};

// The indices from `begin` to before `end`.
struct Interval {
  int64_t begin;
  int64_t end;

  friend bool operator==(Interval, Interval) = default;
};

// The same along an axis of a tensor.
struct Bounds {
  Dim begin;
  Dim end;

  friend bool operator==(Bounds, Bounds) = default;
};

// Where each element of a tensor lies. Its shape is kept beside it.
struct View {
  Address start;
  Dims strides;
  // Empty, or one for each axis. Outside them the tensor is zero and no memory is read.
  std::vector<Bounds> bounds;

  friend bool operator==(const View&, const View&) = default;
};

// A tensor as a rearrangement of a source: element (i, j, ...) is the source's at `origin`, moved by i steps of the
// first axis, j steps of the second, and so on. Slices, transposes, reversals and broadcasts are all of this form.
struct AxisMap {
  struct Axis {
    Dim size;
    int source = kNone;  // The source's axis; none if the elements repeat.
    int64_t step = 1;
  };

  // The map that changes nothing.
  static AxisMap Over(const Dims& shape);
  Dims shape() const;

  Dims origin;
  std::vector<Axis> axes;
};

Dim ElementCount(absl::Span<const Dim> shape);

// Whether it is none of -1, 0 and 1, so that a vector's elements lie apart.
bool IsScattered(Dim stride);

// Row-major, from `start`.
View DenseView(Address start, const Dims& shape);
bool IsContiguous(const View& view, const Dims& shape);

// Clears the bounds if they leave nothing out.
void DropIdleBounds(View& view, const Dims& shape);

// The view of the rearranged tensor; nothing if all of that lies outside the bounds.
std::optional<View> Remapped(const View& view, const AxisMap& map);

// False if run-time sizes decide where the bounds of `view` would come to lie.
bool CanRemap(const View& view, const AxisMap& map);

// The view of the same elements in another shape, if strides can express it.
std::optional<View> Reshaped(const View& view, const Dims& from, const Dims& to);

// Whether two views of one shape are sure to have no element in common.
bool AreDisjoint(const View& a, const View& b, const Dims& shape);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_IR_VIEW_H_
