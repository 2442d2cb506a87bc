#include "loopgrad/transforms/padding/extents.h"

#include <algorithm>
#include <utility>

#include "loopgrad/graph/context.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/run_time_sizes.h"

namespace loopgrad::internal::padding {
namespace {

// Up to so many elements, a few fused ops on all of a tensor take about as long as their calls of the interpreter.
constexpr int64_t kMaxSparseElements = 4096;
// Beyond so many, those calls are nothing to the work.
constexpr int64_t kMaxElementsInUse = int64_t{1} << 20;

Tensor PaddedAlong(const Tensor& x, int axis, Dim before, Dim after) {
  const int rank = TypeOf(x).rank();
  Dims margins(2 * static_cast<size_t>(rank), 0);
  margins[2 * static_cast<size_t>(axis)] = before;
  margins[2 * static_cast<size_t>(axis) + 1] = after;
  return Op("Pad", {x, Reshape(DimVector(margins, kInt32), {rank, 2})});
}

Tensor SlicedAlong(const Tensor& x, int axis, const Tensor& start, Dim length) {
  const Type type = WithSize(TypeOf(x), axis, length);
  Tensors starts(type.rank(), IntScalar(0));
  starts[axis] = start;
  return Op("Slice", {x, PackInts(starts), DimVector(type.dims(), kInt32)});
}

Tensor ResizedAlong(const Tensor& x, int axis, Dim length) {
  const Dim size = TypeOf(x).dim(axis);
  if (size == length) return x;
  if (IsAtMost(size, length)) return PaddedAlong(x, axis, 0, length - size);
  return SlicedAlong(IsAtMost(length, size) ? x : PaddedAlong(x, axis, 0, length), axis, IntScalar(0), length);
}

bool IsZero(const Tensor& scalar) { return TypeOf(scalar).known_values() == Sizes{0}; }

}  // namespace

Dim Extents::Add(Room room, Tensor count) {
  const Dim dim = Dim::Fresh();
  // Machine code takes no empty tensors.
  if (room.most.least() < 1) room.most = room.most.known() ? 1 : room.most + (1 - room.most.least());
  extents_[dim.symbol()] = {room, std::move(count)};
  return dim;
}

Dim Extents::InSteps(Dim size, int64_t step) {
  if (step == 1) return size;
  if (!Knows(size) || !RoomOf(size).most.known() || !FitsInInt32(RoomOf(size).most + step)) return {};
  const auto [most, is_sparse] = RoomOf(size);
  return Add({(most.value() + step - 1) / step, is_sparse}, FloorDiv(CountOf(size) + (step - 1), step));
}

const Extent* Extents::Find(Dim dim) const {
  const auto extent = dim.is_symbol() ? extents_.find(dim.symbol()) : extents_.end();
  return extent == extents_.end() ? nullptr : &extent->second;
}

Room Extents::RoomOf(Dim dim) const { return dim.is_fixed() ? Room{dim, /*is_sparse=*/false} : Find(dim)->room; }

Tensor Extents::CountOf(Dim dim) const { return dim.is_fixed() ? DimScalar(dim) : Find(dim)->count; }

Dims Extents::MostsOf(absl::Span<const Dim> dims) const {
  Dims mosts;
  for (Dim dim : dims) mosts.push_back(RoomOf(dim).most);
  return mosts;
}

Tensor Extents::Equate(Dim a, Dim b) {
  a = Resolved(a);
  b = Resolved(b);
  if (a == b || !Knows(a) || !Knows(b)) return {};
  // The one with less room stays.
  if (b.is_fixed() || (!a.is_fixed() && !IsAtMost(RoomOf(a).most, RoomOf(b).most))) std::swap(a, b);
  if (b.is_fixed() || !IsAtMost(RoomOf(a).most, RoomOf(b).most)) return {};
  if (a.is_symbol()) extents_.at(a.symbol()).room.is_sparse &= RoomOf(b).is_sparse;
  equals_[b.symbol()] = a;
  return CountOf(a) == CountOf(b);
}

Dim Extents::Resolved(Dim dim) const {
  while (dim.is_symbol() && equals_.contains(dim.symbol())) dim = equals_.at(dim.symbol());
  return dim;
}

Type Extents::Resolved(const Type& type) const {
  return equals_.empty() ? type : type.MapDims([&](Dim dim) { return Resolved(dim); });
}

std::optional<Type> Extents::Padded(const Type& type) const {
  if (type.is_fixed()) return type;
  if (!type.has_rank() || !std::ranges::all_of(type.dims(), [&](Dim dim) { return Knows(dim); })) return std::nullopt;
  const bool is_sparse = std::ranges::any_of(type.dims(), [&](Dim dim) { return RoomOf(dim).is_sparse; });
  const Type padded = Type::Tensor(type.dtype(), MostsOf(type.dims()));
  if (!IsDenseType(padded) || !std::ranges::all_of(padded.dims(), FitsInInt32)) return std::nullopt;
  const bool fits = padded.element_count().typical() <= (is_sparse ? kMaxSparseElements : kMaxElementsInUse);
  return fits || !has_limits_ ? std::optional(padded) : std::nullopt;
}

Tensor Extents::TrueSizes(absl::Span<const Dim> dims) const {
  Tensors sizes;
  for (Dim dim : dims) sizes.push_back(CountOf(dim));
  return PackInts(sizes);
}

Tensor Extents::Cut(const Tensor& x, const Type& type) const {
  if (!IsPadded(x, type)) return x;
  const Tensors operands = {x, IntVector(Sizes(type.rank(), 0)), TrueSizes(type.dims())};
  return ApplyToTensors(OpNamed("Slice"), operands, {}, "sized_by_the_data")[0];
}

Tensor Extents::PlacesAlong(const Type& type, int axis) const {
  return AlongAxis(Iota(DimScalar(RoomOf(type.dim(axis)).most)), type.rank() - 1 - axis);
}

Tensor Extents::Filled(Tensor x, const Type& type, const Operand& padding) const {
  for (int axis = 0; axis < type.rank(); ++axis) x = FilledAlong(x, type, axis, padding);
  return x;
}

Tensor Extents::FilledAlong(const Tensor& x, const Type& type, int axis, const Operand& padding) const {
  const Dim dim = type.dim(axis);
  return dim.is_fixed() ? x : Where(PlacesAlong(type, axis) < CountOf(dim), x, padding);
}

Tensor Resized(const Tensor& x, absl::Span<const Dim> dims) {
  Tensor resized = x;
  for (int axis = 0; axis < std::ssize(dims); ++axis) resized = ResizedAlong(resized, axis, dims[axis]);
  return resized;
}

Tensor StretchFrom(Tensor x, int axis, Tensor start, Dim length) {
  if (IsZero(start)) return ResizedAlong(x, axis, length);
  // The padded tensor is copied, so a short stretch of a long axis is cut out first.
  if (const Dim size = TypeOf(x).dim(axis); IsAtMost(2 * length, size)) {
    const Tensor first = Minimum(start, DimScalar(size - length));
    x = SlicedAlong(x, axis, first, length);
    start -= first;
  }
  return SlicedAlong(PaddedAlong(x, axis, 0, length), axis, start, length);
}

Tensor PlacedAt(const Tensor& x, int axis, const Tensor& start, Dim size) {
  const Tensor resized = ResizedAlong(x, axis, size);
  return IsZero(start) ? resized
                       : SlicedAlong(PaddedAlong(resized, axis, size, 0), axis, DimScalar(size) - start, size);
}

Type WithSize(const Type& type, int axis, Dim size) {
  Dims dims = DimsOf(type);
  dims[axis] = size;
  return Type::Tensor(type.dtype(), std::move(dims));
}

}  // namespace loopgrad::internal::padding
