#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/padding/padded_op.h"
#include "loopgrad/transforms/run_time_sizes.h"

namespace loopgrad::internal::padding {
namespace {

// Gives the one output its true `type`. False if that cannot be padded.
bool SetOutput(PaddedOp& op, const Type& type) {
  if (!op.extents.Padded(type)) return false;
  op.outputs = {type};
  return true;
}

std::optional<int> AxisInput(const PaddedOp& op, int input) {
  const std::optional<Sizes> given = op.types[input].known_values();
  return given ? std::optional(*NormalizeAxis(given->front(), op.types[0].rank())) : std::nullopt;
}

// Those that are not selected go to one more place, which is then dropped.
std::optional<Tensors> OnWhere(PaddedOp& op) {
  const Type mask = TypeOf(op.inputs[0]);
  if (!IsDenseType(mask) || mask.rank() == 0 || mask.element_count() == 0) return std::nullopt;
  const Tensor marks = Reshape(op.extents.Filled(CastTo(op.inputs[0], kBool), op.types[0], false), {-1});
  const Tensor ones = Cast(marks, kInt32);
  if (!SetOutput(op, WithSize(op.outputs[0], 0, op.extents.Add({mask.element_count()}, Sum(ones)))))
    return std::nullopt;
  const Tensor length = DimScalar(mask.element_count());
  const Tensor targets = Where(marks, Cumsum(ones, 0, {.exclusive = true}), length);
  Tensor rest = ScatterSet(Zeros(PackInts({length + 1}), kInt64), ExpandDims(targets, 1),
                           Iota(Cast(length, kInt64)))[Slice(kOpen, -1)];
  Tensors coordinates(mask.rank());
  for (int axis = mask.rank() - 1; axis > 0; --axis) {
    coordinates[axis] = rest % DimScalar(mask.dim(axis), kInt64);
    rest = FloorDiv(rest, DimScalar(mask.dim(axis), kInt64));
  }
  coordinates[0] = rest;
  return Tensors{Stack(coordinates, 1)};
}

// A size for `count`, which is `sum`. Unknown if that has no bound.
Dim NewSize(PaddedOp& op, const LinearSum& sum, const Tensor& count) {
  const std::optional<Room> room = op.spans.RoomFor(sum);
  if (!room) return {};
  op.require(count >= 0 && count <= DimScalar(room->most), "a size is negative, or its sum has wrapped round");
  return op.extents.Add(*room, count);
}

// The value of input i, if it is a constant whole number of any dtype.
std::optional<int64_t> WholeNumber(const PaddedOp& op, int i) {
  constexpr double kMaxExact = 1 << 24;
  const Array* constant = op.place.graph.ConstantAt(op.node.inputs[i]);
  const double number = constant ? constant->DoubleAt(0) : NAN;
  return std::abs(number) <= kMaxExact && number == std::floor(number) ? std::optional<int64_t>(number) : std::nullopt;
}

// Floats have bounds only as casts of integers, which may round.
std::optional<Tensors> OnRange(PaddedOp& op) {
  const int64_t step = WholeNumber(op, 2).value_or(0);
  if (op.outputs[0].is_fixed() || step == 0 || (op.types[0].is_float() && !op.may_assume)) return std::nullopt;
  Dim size = op.outputs[0].dim(0);
  if (!op.extents.Knows(size)) {
    const int low = step > 0 ? 0 : 1;
    LinearSum distance;
    for (const auto& [input, sign] : {std::pair(1 - low, 1), std::pair(low, -1)}) {
      const std::optional<int64_t> number = WholeNumber(op, input);
      number ? distance.Add(*number * sign) : distance.Add(op.element(input), sign);
    }
    size =
        op.extents.InSteps(NewSize(op, distance, CastTo(op.inputs[1 - low] - op.inputs[low], kInt32)), std::abs(step));
  }
  if (!SetOutput(op, WithSize(op.outputs[0], 0, size))) return std::nullopt;
  return Tensors{op.inputs[0] + op.inputs[2] * CastTo(op.extents.PlacesAlong(op.outputs[0], 0), op.inputs[0].dtype())};
}

// Each size of the result that is not known is that element of the input `shape`.
bool SetGivenShape(PaddedOp& op, int shape) {
  Type type = op.outputs[0];
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (op.extents.Knows(type.dim(axis))) continue;
    type = WithSize(type, axis, NewSize(op, LinearSum().Add(op.element(shape, axis)), op.Int32(shape, axis)));
  }
  return SetOutput(op, type);
}

// One that repeats only axes of size 1, and so is a broadcast.
std::optional<Tensors> OnTile(PaddedOp& op) {
  const std::optional<Dims> multiples = PeekInts(op.types[1]);
  const auto broadcasts = [](Dim size, Dim multiple) { return size == 1 || multiple == 1; };
  if (!multiples || op.outputs[0].is_fixed() || !std::ranges::equal(op.types[0].dims(), *multiples, broadcasts) ||
      !SetGivenShape(op, 1)) {
    return std::nullopt;
  }
  return Tensors{BroadcastTo(op.inputs[0], DimVector(op.extents.MostsOf(op.outputs[0].dims()), kInt32))};
}

// With one padded axis on each side, and as many elements before both, the true elements come first in each row.
std::optional<Tensors> OnReshape(PaddedOp& op) {
  if (!op.outputs[0].has_rank()) return std::nullopt;
  const Dims from = LayoutOfSymbols(op.types[0].dims());
  const Dims to = LayoutOfSymbols(op.outputs[0].dims());
  if (from == to || from.size() != 3 || to.size() != 3 || from[0] != to[0]) return std::nullopt;
  Type type = op.outputs[0];
  int axis = 0;
  while (type.dim(axis).is_fixed()) ++axis;
  const Room room = op.extents.RoomOf(from[1]);
  const Tensor count = op.extents.CountOf(from[1]);
  if (!op.extents.Knows(to[1])) {
    const Dim most = ExactQuotient(room.most * from[2], to[2]);
    if (!most.is_fixed()) return std::nullopt;
    const Tensor rest = FloorDiv(count * DimScalar(from[2]), DimScalar(to[2]));
    type = WithSize(type, axis, from[2] == to[2] ? from[1] : op.extents.Add({most, room.is_sparse}, rest));
  }
  if (!SetOutput(op, type)) return std::nullopt;
  const Tensor size = op.extents.CountOf(type.dim(axis));
  const Tensor wanted = op.Int32(1, axis);
  op.require((wanted == -1 || wanted == size) && size * DimScalar(to[2]) == count * DimScalar(from[2]),
             "the shape does not have as many elements as the tensor");
  const Dims mosts = op.extents.MostsOf(type.dims());
  const Tensor rows = Reshape(op.inputs[0], DimVector({from[0], room.most * from[2]}, kInt64));
  return Tensors{Reshape(Resized(rows, {to[0], mosts[axis] * to[2]}), DimVector(mosts, kInt64))};
}

std::optional<Tensors> OnConcat(PaddedOp& op) {
  const int count = static_cast<int>(op.inputs.size()) - 1;
  const std::optional<int> axis = AxisInput(op, count);
  if (!axis || op.outputs[0].dim(*axis).is_fixed()) return std::nullopt;
  Room room{0, /*is_sparse=*/false};
  Tensors offsets = {IntScalar(0)};
  for (const Type& part : absl::MakeConstSpan(op.types).first(count)) {
    if (!WithSize(part, *axis, 0).SameShape(WithSize(op.types[0], *axis, 0))) return std::nullopt;
    const Room own = op.extents.RoomOf(part.dim(*axis));
    room = {room.most + own.most, room.is_sparse || own.is_sparse};
    offsets.push_back(offsets.back() + op.extents.CountOf(part.dim(*axis)));
  }
  if (!SetOutput(op, WithSize(op.types[0], *axis, op.extents.Add(room, offsets.back())))) return std::nullopt;
  const Tensor places = op.extents.PlacesAlong(op.outputs[0], *axis);
  Tensor whole = PlacedAt(op.inputs[0], *axis, offsets[0], room.most);
  for (int i = 1; i < count; ++i) {
    const Tensor& part = op.inputs[i];
    whole = Where(places < offsets[i], whole,
                  op.types[i].dim(*axis) == 1 ? part : PlacedAt(part, *axis, offsets[i], room.most));
  }
  return Tensors{whole};
}

// Into parts whose sizes are known here, as those of a concatenation are for its gradient.
std::optional<Tensors> OnSplit(PaddedOp& op) {
  const std::optional<int> axis = AxisInput(op, 2);
  const auto is_padded = [&](const Type& type) { return op.extents.Padded(type).has_value(); };
  const auto has_fixed_size = [&](const Type& type) { return type.dim(*axis).is_fixed(); };
  if (!axis || !std::ranges::all_of(op.outputs, is_padded) ||
      (has_fixed_size(op.types[0]) && std::ranges::all_of(op.outputs, has_fixed_size))) {
    return std::nullopt;
  }
  const Dim size = op.types[0].dim(*axis);
  Tensor offset = IntScalar(0);
  Tensors parts;
  for (const Type& part : op.outputs) {
    const Tensor start = Minimum(offset, DimScalar(op.extents.RoomOf(size).most));
    parts.push_back(StretchFrom(op.inputs[0], *axis, start, op.extents.RoomOf(part.dim(*axis)).most));
    offset += op.extents.CountOf(part.dim(*axis));
  }
  op.require(offset == op.extents.CountOf(size), "the sizes do not add up to that of the axis");
  return parts;
}

std::optional<Tensors> OnPad(PaddedOp& op) {
  const std::optional<Dims> margins = PeekInts(op.types[1]);
  if (!margins || op.outputs[0].is_fixed() || op.types[0].element_count() == 0) return std::nullopt;
  Tensor x = op.inputs[0];
  Type type = op.types[0];
  for (int axis = 0; axis < type.rank(); ++axis) {
    const int first = 2 * axis;
    if ((*margins)[first] == 0 && (*margins)[first + 1] == 0) continue;
    const std::optional<Room> added =
        op.spans.RoomFor(LinearSum().Add(op.element(1, first)).Add(op.element(1, first + 1)));
    if (!added) return std::nullopt;
    const Tensor before = op.Int32(1, first);
    const Tensor after = op.Int32(1, first + 1);
    op.require(before >= 0 && after >= 0 && before <= DimScalar(added->most) - after,
               "a padding is negative, or its sum has wrapped round");
    const Room own = op.extents.RoomOf(type.dim(axis));
    const Tensor end = before + op.extents.CountOf(type.dim(axis));
    const Dim size = op.outputs[0].dim(axis).is_fixed()
                         ? op.outputs[0].dim(axis)
                         : op.extents.Add({own.most + added->most, own.is_sparse || added->is_sparse}, end + after);
    type = WithSize(type, axis, size);
    const Tensor places = op.extents.PlacesAlong(type, axis);
    x = Where(places >= before && places < end, PlacedAt(x, axis, before, op.extents.RoomOf(size).most), op.inputs[2]);
  }
  return SetOutput(op, type) ? std::optional(Tensors{x}) : std::nullopt;
}

}  // namespace

std::optional<Tensors> OnNewSizes(PaddedOp& op) {
  if (Is(op.node, "Where")) return OnWhere(op);
  if (Is(op.node, "Range")) return OnRange(op);
  if (Is(op.node, {"Fill", "BroadcastTo"}))
    return SetGivenShape(op, Is(op.node, "Fill") ? 0 : 1) ? OnSameSizes(op) : std::nullopt;
  if (Is(op.node, "Tile")) return OnTile(op);
  if (Is(op.node, "Reshape")) return OnReshape(op);
  if (Is(op.node, "ConcatV2")) return OnConcat(op);
  if (Is(op.node, "SplitV")) return OnSplit(op);
  return Is(op.node, "PadV2") ? OnPad(op) : std::nullopt;
}

}  // namespace loopgrad::internal::padding
