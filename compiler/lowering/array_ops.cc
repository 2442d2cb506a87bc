// The ops that move elements: reshapes, slices, joins, gathers and scatters.

#include <algorithm>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/compiler/lowering/tensor_ops.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/array/strided_slice_spec.h"
#include "loopgrad/ops/math/long_sums.h"

namespace loopgrad::internal::native {
namespace {

std::string OutOfRange(int axis) { return Text("index $0 is out of range for axis ", axis, " of size $1"); }

Dense LowerReshape(const TensorOp& op) { return op.FixedInts(1) ? Reshape(op.b, op.inputs[0], op.shape()) : nullptr; }

Dense LowerBroadcast(const TensorOp& op) {
  return op.FixedInts(1) ? BroadcastTo(op.b, op.inputs[0], op.shape()) : nullptr;
}

Dense LowerTranspose(const TensorOp& op) {
  const auto order = op.Axes(1, op.inputs[0]->rank());
  return order ? Transpose(op.b, op.inputs[0], Sizes(order->begin(), order->end())) : nullptr;
}

Dense LowerReverse(const TensorOp& op) {
  const Dense& x = op.inputs[0];
  const auto axes = op.Axes(1, x->rank());
  if (!axes) return nullptr;
  AxisMap map = AxisMap::Over(x->shape);
  for (int axis : *axes) {
    map.origin[axis] = x->shape[axis] - 1;
    map.axes[axis].step = -1;
  }
  return Remap(op.b, x, map);
}

Dense LowerRange(const TensorOp& op) {
  if (op.node.typing != Typing::kStatic) return nullptr;
  const Dense steps = Cast(op.b, IndicesAlong(op.b, op.shape(), 0), op.dtype());
  return Map(op.b, Opcode::kAdd, {op.inputs[0], Map(op.b, Opcode::kMul, {steps, op.inputs[2]})});
}

Dense LowerConcat(const TensorOp& op) {
  const int count = static_cast<int>(op.inputs.size()) - 1;
  const auto axis = op.Axes(count, op.inputs[0]->rank());
  return axis ? Concatenate(op.b, absl::MakeConstSpan(op.inputs).first(count), axis->front()) : nullptr;
}

Dense LowerPad(const TensorOp& op) {
  const std::optional<Dims> margins = op.FixedInts(1);
  if (!margins || std::ranges::any_of(*margins, [](Dim margin) { return margin.least() < 0; })) return nullptr;
  AxisMap map = AxisMap::Over(op.inputs[0]->shape);
  for (size_t axis = 0; axis < map.origin.size(); ++axis) map.origin[axis] = (*margins)[2 * axis];
  return Embed(op.b, op.inputs[0], op.shape(), map, op.inputs[2]->scalars[0]);
}

// A strided slice of a tensor of shape `whole`. Only the indices of shrunk axes may be unknown.
struct StridedMap {
  AxisMap map;
  ValueIds shifts;
};

std::optional<StridedMap> ResolveSlice(const TensorOp& op, const Dims& whole) {
  const auto bounds = [&](int i) {
    const std::vector<Dim>* known = op.graph.type(op.node.inputs[i]).values();
    return known ? Dims(known->begin(), known->end()) : Dims(op.inputs[i]->size().value());
  };
  const auto spec = ResolveStridedSlice(whole, bounds(1), bounds(2), bounds(3), op.node.attrs);
  if (!spec.ok() || !op.Ints(3) || !AreFixed(spec->shape)) return std::nullopt;
  Builder& b = op.b;
  StridedMap result{.shifts = ValueIds(whole.size(), kNone)};
  for (Dim size : spec->shape) result.map.axes.push_back({size});
  for (int axis = 0; axis < std::ssize(whole); ++axis) {
    const SlicedAxis& sliced = spec->axes[axis];
    if (!sliced.start.is_fixed() && !(sliced.shrunk && op.inputs[1]->is_small())) return std::nullopt;
    result.map.origin.push_back(sliced.start.is_fixed() ? sliced.start : 0);
    if (!sliced.shrunk) result.map.axes[sliced.result_axis] = {sliced.length, axis, sliced.stride.value()};
    if (sliced.start.is_fixed()) continue;
    const ValueId size = b.Int(whole[axis]);
    const ValueId given = b.Cast(op.inputs[1]->scalars[sliced.position], kInt64);
    b.Require(b.Apply(Opcode::kAnd, {b.Apply(Opcode::kLessEqual, {b.Int(0 - whole[axis]), given}),
                                     b.Apply(Opcode::kLess, {given, size})}),
              OutOfRange(axis), {given, size});
    result.shifts[axis] = b.Apply(
        Opcode::kSelect, {b.Apply(Opcode::kLess, {given, b.Int(0)}), b.Apply(Opcode::kAdd, {given, size}), given});
  }
  return result;
}

Dense LowerStridedSlice(const TensorOp& op) {
  const std::optional<StridedMap> slice = ResolveSlice(op, op.inputs[0]->shape);
  return slice ? RemapFrom(op.b, op.inputs[0], slice->map, slice->shifts) : nullptr;
}

Dense LowerStridedSliceGrad(const TensorOp& op) {
  Builder& b = op.b;
  const Dims shape = op.shape();
  const std::optional<StridedMap> slice = op.FixedInts(0) ? ResolveSlice(op, shape) : std::nullopt;
  if (!slice || op.inputs[4]->size() == 0) return nullptr;
  const ValueId zero = b.Constant(ConstantOf(op.dtype(), 0));
  if (std::ranges::count(slice->shifts, kNone) == std::ssize(shape))
    return EmbedInZeros(b, op.inputs[4], shape, slice->map);
  const View whole = DenseView(MutableCopy(b, BroadcastTo(b, FromScalar(b, zero), shape)), shape);
  View part = *Remapped(whole, slice->map);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (slice->shifts[axis] != kNone) part.start = b.Advance(part.start, slice->shifts[axis], whole.strides[axis]);
  }
  Write(b, op.inputs[4], part, /*defines=*/false);
  return FromView(b, op.dtype(), shape, whole);
}

Dense LowerSlice(const TensorOp& op) {
  Builder& b = op.b;
  const Dense& x = op.inputs[0];
  if (!op.FixedInts(2) || !op.inputs[1]->is_small()) return nullptr;
  const Dims shape = op.shape();
  const std::vector<Dim>* typed = op.graph.type(op.node.inputs[1]).values();
  AxisMap map = AxisMap::Over(shape);
  ValueIds shifts(x->rank(), kNone);
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim starts = x->shape[axis] - shape[axis] + 1;
    const ValueId begin = op.inputs[1]->scalars[axis];
    const std::optional<int64_t> known = b.KnownInt(begin);
    if (const Dim origin = known ? *known : (typed ? (*typed)[axis] : Dim());
        origin.least() >= 0 && IsAtMost(origin + 1, starts)) {
      map.origin[axis] = origin;
      continue;
    }
    const ValueId start = shifts[axis] = b.Cast(begin, kInt64);
    b.Require(b.Apply(Opcode::kAnd,
                      {b.Apply(Opcode::kLessEqual, {b.Int(0), start}), b.Apply(Opcode::kLess, {start, b.Int(starts)})}),
              Text("cannot take $2 elements from index $0 of axis ", axis, " of size $1"),
              {start, b.Int(x->shape[axis]), b.Int(shape[axis])});
  }
  return RemapFrom(b, x, map, shifts);
}

Dense Scaled(Builder& b, const Dense& indices, Dim stride) {
  return Map(b, Opcode::kMul, {indices, FromScalar(b, b.Int(stride))});
}

// Gather, but known elements of a small tensor stay in their registers.
Dense GatherFrom(Builder& b, const Dense& x, const Dims& shape,
                 const std::function<std::pair<View, Dense>(const View&)>& locate) {
  if (x->is_small() && b.IsSmall(shape)) {
    const auto [view, offsets] = locate(DenseView({}, x->shape));
    const Dense shifts = BroadcastTo(b, offsets, shape);
    ValueIds scalars;
    for (Dim offset : OffsetsIn(view, shape)) {
      const int64_t position = offset.value();
      const std::optional<int64_t> shift = b.KnownInt(shifts->scalars[scalars.size()]);
      if (!shift || *shift < 0 || *shift >= std::ssize(x->scalars) - position) break;
      scalars.push_back(x->scalars[position + *shift]);
    }
    if (std::ssize(scalars) == ElementCount(shape)) return FromScalars(b, x->dtype, shape, std::move(scalars));
  }
  if (x->formula.size() == 1 && !x->formula[0].has_view()) {
    // Its elements are all one number, so only the checks of the indices are left.
    locate(DenseView({}, x->shape));
    return FromFormula(b, shape, x->formula);
  }
  const auto [view, offsets] = locate(ViewForLookups(b, x, shape));
  // This may come before the check of the indices, which is why CheckIndices clamps steady ones.
  const Builder::Outside outside(
      b, std::max(b.HoistedLevelInBranch(b.LevelOf(view.start.storage)), SteadyLevel(b, offsets)));
  return Gather(b, x->dtype, shape, view, offsets);
}

// A few known parts of a large tensor, such as the coordinates of its points in another order, are slices. Null for
// any other gather.
Dense AsSlices(const TensorOp& op, int axis) {
  constexpr size_t kMaxSlices = 4;
  const Dense& x = op.inputs[0];
  const std::optional<Sizes> picks = op.Ints(1);
  if (!picks || picks->size() > kMaxSlices || op.b.IsSmall(op.shape()) || op.node.attrs.Int("batch_dims") != 0)
    return nullptr;
  if (!std::ranges::all_of(*picks, [&](int64_t i) { return i >= 0 && IsAtMost(i + 1, x->shape[axis]); }))
    return nullptr;
  std::vector<Dense> slices;
  for (int64_t i : *picks) slices.push_back(SliceAlong(op.b, x, axis, {i, i + 1}));
  return Reshape(op.b, Concatenate(op.b, slices, axis), op.shape());
}

Dense LowerGather(const TensorOp& op) {
  Builder& b = op.b;
  const Dense& x = op.inputs[0];
  const auto axes = op.Axes(2, x->rank());
  if (!axes) return nullptr;
  const int axis = axes->front();
  if (Dense slices = AsSlices(op, axis)) return slices;
  const Dense indices = CheckIndices(b, op.inputs[1], b.Int(x->shape[axis]), OutOfRange(axis));
  const int64_t batch_dims = op.node.attrs.Int("batch_dims");
  const int64_t batch = batch_dims < 0 ? batch_dims + indices->rank() : batch_dims;
  Dims aligned = indices->shape;
  aligned.insert(aligned.begin() + batch, axis - batch, 1);
  aligned.insert(aligned.end(), x->rank() - axis - 1, 1);
  return GatherFrom(b, x, op.shape(), [&](View view) {
    const Dim stride = view.strides[axis];
    view.strides.erase(view.strides.begin() + axis);
    view.strides.insert(view.strides.begin() + axis, indices->rank() - batch, 0);
    return std::pair(view, Scaled(b, Reshape(b, indices, aligned), stride));
  });
}

bool NamesParts(const Dense& indices) { return indices->size() != 0 && indices->shape.back().known(); }

// For GatherNd and the scatters: the view and the offsets of the parts of `whole` that `indices` name.
std::pair<View, Dense> LocateParts(Builder& b, const Dense& indices, const Dims& shape, View whole) {
  const int last = indices->rank() - 1;
  const int depth = static_cast<int>(indices->shape[last].value());
  Dims aligned(indices->shape.begin(), indices->shape.end() - 1);
  aligned.insert(aligned.end(), shape.size() - depth, 1);
  if (IsComputed(indices)) Materialize(b, indices);
  Dense offsets;
  for (int axis = 0; axis < depth; ++axis) {
    const Dense along =
        CheckIndices(b, SliceAlong(b, indices, last, {axis, axis + 1}), b.Int(shape[axis]), OutOfRange(axis));
    const Dense scaled = Scaled(b, Reshape(b, along, aligned), whole.strides[axis]);
    offsets = offsets ? Map(b, Opcode::kAdd, {offsets, scaled}) : scaled;
  }
  whole.strides.erase(whole.strides.begin(), whole.strides.begin() + depth);
  whole.strides.insert(whole.strides.begin(), last, 0);
  return {whole, offsets};
}

Dense LowerGatherNd(const TensorOp& op) {
  const Dense& x = op.inputs[0];
  if (!NamesParts(op.inputs[1])) return nullptr;
  return GatherFrom(op.b, x, op.shape(),
                    [&](const View& whole) { return LocateParts(op.b, op.inputs[1], x->shape, whole); });
}

// Whether so many float32 terms may fall on one element that they are added in float64.
bool NeedsWideSums(const Dims& shape, const Dense& indices, DType dtype, std::optional<Opcode> combine) {
  const Dim depth = indices->shape.back();
  const Dim rows = ElementCount(absl::MakeConstSpan(shape).first(depth.value()));
  return combine == Opcode::kAdd && IsLongScatter(dtype, ExactQuotient(indices->size(), depth).most(), rows.least());
}

// The updates may be computed from the tensor, which must be read before it can be changed in place.
void SettleUpdates(Builder& b, const Dense& updates, const Dims& shape) {
  if (!updates->is_small() && (IsComputed(updates) || updates->size().typical() < ElementCount(shape).typical()))
    Materialize(b, updates);
}

// A load of several elements would wait long for the store of just one of them.
bool UpdatesOneInRegisters(const Builder& b, const Dense& x, const Dense& updates) {
  const bool is_in_memory = !x->formula.empty() && x->formula.back().is_plain_load();
  return x->is_small() && !is_in_memory && updates->size() == 1 && !b.is_gang();
}

Dense WithOneUpdate(Builder& b, const Dense& x, const Dense& offset, const Dense& update,
                    std::optional<Opcode> combine) {
  const Dense places = Reshape(b, IndicesAlong(b, {x->size()}, 0), x->shape);
  const Dense value = Reshape(b, update, {});
  return Map(
      b, {Opcode::kSelect, x->dtype},
      {Map(b, Opcode::kEqual, {places, Reshape(b, offset, {})}), combine ? Map(b, *combine, {x, value}) : value, x});
}

Dense ScatterWith(const TensorOp& op, std::optional<Opcode> combine) {
  if (!NamesParts(op.inputs[1]) || op.inputs[2]->size() == 0) return nullptr;
  return Scattered(op.b, op.inputs[0], op.inputs[1], op.inputs[2], combine);
}

template <Opcode kCombine>
Dense LowerScatter(const TensorOp& op) {
  return ScatterWith(op, kCombine);
}

Dense LowerScatterUpdate(const TensorOp& op) { return ScatterWith(op, std::nullopt); }

constexpr TensorRule kRules[] = {
    {"Reshape", LowerReshape},
    {"BroadcastTo", LowerBroadcast},
    {"Transpose", LowerTranspose},
    {"ReverseV2", LowerReverse},
    {"Range", LowerRange},
    {"ConcatV2", LowerConcat},
    {"PadV2", LowerPad},
    {"StridedSlice", LowerStridedSlice},
    {"StridedSliceGrad", LowerStridedSliceGrad},
    {"Slice", LowerSlice},
    {"GatherV2", LowerGather},
    {"GatherNd", LowerGatherNd},
    {"TensorScatterUpdate", LowerScatterUpdate},
    {"TensorScatterAdd", LowerScatter<Opcode::kAdd>},
    {"TensorScatterMin", LowerScatter<Opcode::kMin>},
    {"TensorScatterMax", LowerScatter<Opcode::kMax>},
};

}  // namespace

std::optional<std::vector<int>> TensorOp::Axes(int i, int rank) const {
  const std::optional<Sizes> given = Ints(i);
  if (!given) return std::nullopt;
  std::vector<int> axes;
  for (int64_t axis : *given) axes.push_back(static_cast<int>(axis < 0 ? axis + rank : axis));
  return axes;
}

Dense Scattered(Builder& b, const Dense& x, const Dense& indices, const Dense& updates, std::optional<Opcode> combine) {
  SettleUpdates(b, updates, x->shape);
  auto [view, offsets] = LocateParts(b, indices, x->shape, DenseView({}, x->shape));
  if (UpdatesOneInRegisters(b, x, updates)) return WithOneUpdate(b, x, offsets, updates, combine);
  const DType dtype = NeedsWideSums(x->shape, indices, x->dtype, combine) ? kFloat64 : x->dtype;
  view.start = MutableCopy(b, Cast(b, x, dtype));
  Scatter(b, Cast(b, updates, dtype), view, offsets, combine);
  return Cast(b, FromMemory(b, dtype, x->shape, view.start), x->dtype);
}

void ScatterInPlace(Builder& b, const Address& start, const Dims& shape, const Dense& indices, const Dense& updates,
                    std::optional<Opcode> combine) {
  const View whole = DenseView(start, shape);
  if (NeedsWideSums(shape, indices, updates->dtype, combine)) {
    return Write(b, Scattered(b, Snapshot(b, updates->dtype, shape, whole), indices, updates, combine), whole,
                 /*defines=*/false);
  }
  SettleUpdates(b, updates, shape);
  const auto [view, offsets] = LocateParts(b, indices, shape, whole);
  Scatter(b, updates, view, offsets, combine);
}

bool IsArrayOp(const OpDef& op) { return FindRule(kRules, op) != nullptr; }

Dense LowerArrayOp(const TensorOp& op) {
  const TensorRule* rule = FindRule(kRules, *op.node.op);
  return rule ? rule->lower(op) : nullptr;
}

}  // namespace loopgrad::internal::native
