// The axes whose sizes depend on the data, and the padded tensors that stand for tensors with such axes.
//
// A tensor's *true type* has a symbol for each such axis. The tensor is padded if its own shape is fixed all the same,
// and then each of those symbols has an extent. Its elements come first along each axis, and the padding may hold
// anything.
#ifndef LOOPGRAD_TRANSFORMS_PADDING_EXTENTS_H_
#define LOOPGRAD_TRANSFORMS_PADDING_EXTENTS_H_

#include <cstdint>
#include <map>
#include <optional>

#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal::padding {

// What an axis is padded to.
struct Room {
  Dim most;
  // Whether it may stay nearly empty. An axis that grows with a counter is half full on average.
  bool is_sparse = true;
};

// By an eighth or more.
inline bool IsMuchLess(Dim a, Dim b) { return IsAtMost(8 * a, 7 * b); }

struct Extent {
  Room room;
  Tensor count;  // The true size, as an int32 scalar.
};

class Extents {
 public:
  // Without `has_limits`, tensors of any size are padded.
  explicit Extents(bool has_limits) : has_limits_(has_limits) {}

  // A new symbol.
  Dim Add(Room room, Tensor count);
  // The number of every `step`th element of an axis of `size`. Unknown unless its room is a number.
  Dim InSteps(Dim size, int64_t step);
  // Whether it is fixed or has an extent. The next three take only such.
  bool Knows(Dim dim) const { return dim.is_fixed() || Find(dim) != nullptr; }
  Room RoomOf(Dim dim) const;
  Tensor CountOf(Dim dim) const;
  Dims MostsOf(absl::Span<const Dim> dims) const;

  // Takes two sizes to be one from now on, and gives the condition for that. Undefined if they are one already, or
  // cannot be made so.
  Tensor Equate(Dim a, Dim b);
  // `type` with one Dim for all that have been equated.
  Type Resolved(const Type& type) const;
  Dim Resolved(Dim dim) const;

  // Nothing if it has a size that is not known here, or would be too large.
  std::optional<Type> Padded(const Type& type) const;

  Tensor TrueSizes(absl::Span<const Dim> dims) const;
  // `x` with its true size, which only the interpreter can work on.
  Tensor Cut(const Tensor& x, const Type& type) const;
  // 0, 1, ... along `axis` of a padded tensor of that type.
  Tensor PlacesAlong(const Type& type, int axis) const;
  // The padded `x` with `padding` in its padding, along all axes or along one.
  Tensor Filled(Tensor x, const Type& type, const Operand& padding) const;
  Tensor FilledAlong(const Tensor& x, const Type& type, int axis, const Operand& padding) const;

 private:
  const Extent* Find(Dim dim) const;

  bool has_limits_;
  // By symbol.
  std::map<int64_t, Extent> extents_;
  std::map<int64_t, Dim> equals_;
};

inline bool IsPadded(const Tensor& x, const Type& type) { return !type.is_fixed() && TypeOf(x).is_fixed(); }

// These take tensors of fixed shapes, and put zeros wherever those have no elements.

// The start of `x`, with these sizes.
Tensor Resized(const Tensor& x, absl::Span<const Dim> dims);
// So many elements along `axis`, from the int32 `start` on. That is at most the axis's size.
Tensor StretchFrom(Tensor x, int axis, Tensor start, Dim length);
// The reverse: an axis of `size`, on which `x` begins at `start`.
Tensor PlacedAt(const Tensor& x, int axis, const Tensor& start, Dim size);

inline Dims DimsOf(const Type& type) { return {type.dims().begin(), type.dims().end()}; }
// `type` with another size along `axis`, and no values.
Type WithSize(const Type& type, int axis, Dim size);

}  // namespace loopgrad::internal::padding

#endif  // LOOPGRAD_TRANSFORMS_PADDING_EXTENTS_H_
