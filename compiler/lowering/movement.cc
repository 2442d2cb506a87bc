#include "loopgrad/compiler/lowering/movement.h"

#include <algorithm>
#include <numeric>

namespace loopgrad::internal::native {
namespace {

// A part that is this many times smaller than its whole is copied out, lest it keep the whole from being updated in
// place.
constexpr int64_t kSnapshotRatio = 8;
constexpr int64_t kMaxStagedRow = 256;
// Transposing so many elements costs a run microseconds, however few of them it then reads.
constexpr int64_t kMaxTurnedTable = 8192;
// A concatenation stays a formula if it has at most so many pieces, as each element then chooses among them all.
constexpr size_t kMaxJoinedPieces = 3;
// In shorter rows, such as points, the choices cost more than a copy.
constexpr int64_t kMinJoinedRow = 5;
// A piece that is so small a part, such as what a Roll brings round, costs little to evaluate beforehand.
constexpr int64_t kSliversInWhole = 4;
// So few rows are scattered from their registers. A kernel would first store them and their offsets.
constexpr int64_t kMaxScatteredOneByOne = 16;

Formula Pruned(Formula formula, int last) {
  SimplifyTerms(formula, {&last});
  return formula;
}

Formula RemapFormula(const Formula& formula, const AxisMap& map) {
  return formula.empty() ? formula : Pruned(Remapped(formula, map), static_cast<int>(formula.size()) - 1);
}

std::optional<Formula> ReshapeFormula(Formula formula, const Dims& from, const Dims& to) {
  for (Term& term : formula) {
    if (!term.has_view()) continue;
    const std::optional<View> view = Reshaped(term.view, from, to);
    if (!view) return std::nullopt;
    term.view = *view;
  }
  return formula;
}

// The row-major position in a tensor of `shape` of each element that `map` picks.
Sizes PositionsOf(const Dims& shape, const AxisMap& map) {
  return *KnownSizes(OffsetsIn(*Remapped(DenseView({}, shape), map), map.shape()));
}

// Embedding in zeros, as a view with bounds.
std::optional<View> Padded(const View& view, const Dims& shape, const AxisMap& map) {
  if (std::ranges::count(map.axes, 1, &AxisMap::Axis::step) != std::ssize(map.axes)) return std::nullopt;
  View padded{view.start, Dims(shape.size(), 0)};
  for (Dim origin : map.origin) padded.bounds.push_back({origin, origin + 1});
  for (size_t axis = 0; axis < map.axes.size(); ++axis) {
    const int source = map.axes[axis].source;
    if (source == kNone) continue;
    const Dim origin = map.origin[source];
    const Bounds own = view.bounds.empty() ? Bounds{0, map.axes[axis].size} : view.bounds[axis];
    padded.bounds[source] = {origin + own.begin, origin + own.end};
    padded.strides[source] = view.strides[axis];
    padded.start.offset -= origin * view.strides[axis];
  }
  const AxisMap all = AxisMap::Over(shape);
  return CanRemap(padded, all) ? Remapped(padded, all) : std::nullopt;
}

// The formula of the tensor of `shape` that is `x` where `map` picks, and `rest` elsewhere.
std::optional<Formula> Inlaid(Builder& b, const Dense& x, const Dims& shape, const AxisMap& map, Formula rest) {
  const std::optional<View> place = Padded({.strides = Dims(x->rank(), 0)}, shape, map);
  if (!place) return std::nullopt;
  Formula own = FormulaOf(b, x);
  for (Term& term : own) {
    if (!term.has_view()) continue;
    const std::optional<View> padded = term.operands.empty() ? Padded(term.view, shape, map) : std::nullopt;
    if (!padded) return std::nullopt;
    // The choice hides what lies outside, so bounds are needed only to keep within memory.
    const bool is_one_element = term.is_plain_load() && std::ranges::count(padded->strides, 0) == std::ssize(shape);
    term.view = *padded;
    if (term.operation.code == Opcode::kIndex || is_one_element) term.view.bounds.clear();
  }
  const int otherwise = static_cast<int>(rest.size()) - 1;
  const int is_inside = AddTerm(rest, {.operation = {Opcode::kInside, kBool}, .view = *place});
  const int inside = AddFormula(rest, own);
  const int choice = AddTerm(rest, {{Opcode::kSelect, x->dtype}, {is_inside, inside, otherwise}});
  return Pruned(std::move(rest), choice);
}

// Whether a formula for `x` may be evaluated all over a tensor of `shape`, of which `x` is a part.
bool FillsMostOf(const Dense& x, const Dims& shape) {
  return 4 * x->size().typical() >= 3 * ElementCount(shape).typical();
}

// Nothing if the concatenation is better made in memory.
std::optional<Formula> JoinedFormula(Builder& b, absl::Span<const Dense> pieces, const Dims& shape, int axis) {
  const auto is_too_short = [&](const Dense& piece) { return IsComputed(piece) && !FillsMostOf(piece, shape); };
  const auto is_costly = [&](const Dense& piece) {
    return is_too_short(piece) && kSliversInWhole * piece->size().typical() > ElementCount(shape).typical();
  };
  const Dim row = ElementCount(absl::MakeConstSpan(shape).subspan(axis));
  if (b.is_gang() || b.IsSmall(shape) || pieces.size() > kMaxJoinedPieces || row.typical() < kMinJoinedRow ||
      std::ranges::any_of(pieces, is_costly)) {
    return std::nullopt;
  }
  std::optional<Formula> formula = Formula{{ConstantOf(pieces[0]->dtype, 0)}};
  Dim start = 0;
  for (const Dense& piece : pieces) {
    if (piece->size() == 0 || !formula) continue;
    if (is_too_short(piece)) Materialize(b, piece);
    AxisMap map = AxisMap::Over(piece->shape);
    map.origin[axis] = std::exchange(start, start + piece->shape[axis]);
    formula = Inlaid(b, piece, shape, map, *std::move(formula));
  }
  return formula;
}

// Whether a gang reads each lane's own `row` of a shared tensor in nested loops. Each such read would be a gather, and
// is a plain load from a copy of the row.
bool RepaysStaging(const Builder& b, const Dense& x, const View& whole, ValueId row) {
  constexpr int kTripLevel = 1;
  return b.is_gang() && row != kNone && b.LevelOfValue(row) == kTripLevel && b.LoopsBelow(kTripLevel) >= 2 &&
         b.program().storages[whole.start.storage].kind == Storage::Kind::kArgument &&
         ExactQuotient(x->size(), x->shape[0]).most() <= kMaxStagedRow;
}

// The loops may make no trip, so the index is not yet checked.
Dense StagedRow(Builder& b, const Dense& x, const View& whole, ValueId row) {
  const Builder::Outside outside(b, b.HoistedLevel(b.LevelOfValue(row)));
  row = b.Apply(Opcode::kMax, {b.Apply(Opcode::kMin, {row, b.Int(x->shape[0] - 1)}), b.Int(0)});
  Dims shape = x->shape;
  shape[0] = 1;
  return Snapshot(b, x->dtype, shape, {b.Advance(whole.start, row, whole.strides[0]), whole.strides});
}

// The offsets of a gather or a scatter, for each of its elements.
Formula OffsetsFor(Builder& b, const Dense& offsets, const Dims& shape) {
  if (IsComputed(offsets) && SteadyLevel(b, offsets) < b.level()) Materialize(b, offsets);
  return FormulaOf(b, BroadcastTo(b, offsets, shape));
}

bool IsOneNumber(const Dense& x) { return !x->is_small() && x->formula.size() == 1 && !x->formula[0].has_view(); }

bool IsViewed(const Term& term) { return term.operation.code == Opcode::kLoad && term.operands.empty(); }

}  // namespace

Dense Remap(Builder& b, const Dense& x, const AxisMap& map) {
  const Dims shape = map.shape();
  const int64_t size = ElementCount(shape).typical();
  if (x->is_small() && b.IsSmall(shape)) {
    ValueIds scalars;
    for (int64_t position : PositionsOf(x->shape, map)) scalars.push_back(x->scalars[position]);
    Dense result = FromScalars(b, x->dtype, shape, std::move(scalars));
    result->formula = RemapFormula(x->formula, map);
    return result;
  }
  const auto follows = [&](const Term& term) { return !term.has_view() || CanRemap(term.view, map); };
  if ((size > x->size().typical() && IsComputed(x)) || !std::ranges::all_of(x->formula, follows)) Materialize(b, x);
  Formula formula = RemapFormula(FormulaOf(b, x), map);
  const Term& last = formula.back();
  if (last.is_plain_load() && size * kSnapshotRatio <= x->size().typical() &&
      b.HoistedLevel(b.LevelOf(last.view.start.storage)) == b.level()) {
    return Snapshot(b, x->dtype, shape, last.view);
  }
  return FromFormula(b, shape, std::move(formula));
}

Dense Reshape(Builder& b, const Dense& x, const Dims& shape) {
  if (shape == x->shape) return x;
  std::optional<Formula> formula = ReshapeFormula(x->formula, x->shape, shape);
  if (!formula && !x->is_small()) {
    Materialize(b, x);
    formula = ReshapeFormula(x->formula, x->shape, shape);
  }
  return std::make_shared<DenseValue>(DenseValue{x->dtype, shape, x->level, x->scalars, formula.value_or(Formula())});
}

Dense BroadcastTo(Builder& b, const Dense& x, const Dims& shape) {
  if (ElementCount(shape) == x->size()) return Reshape(b, x, shape);
  AxisMap map{.origin = Dims(x->rank(), 0)};
  int source = x->rank() - static_cast<int>(shape.size());
  for (Dim size : shape) {
    map.axes.push_back({size, source >= 0 && x->shape[source] == size ? source : kNone});
    ++source;
  }
  return Remap(b, x, map);
}

Dense Transpose(Builder& b, const Dense& x, absl::Span<const int64_t> order) {
  AxisMap map{.origin = Dims(x->rank(), 0)};
  for (int64_t source : order) map.axes.push_back({x->shape[source], static_cast<int>(source)});
  return Remap(b, x, map);
}

Dense TransposeMatrices(Builder& b, const Dense& x) {
  Sizes order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x->rank() - 1], order[x->rank() - 2]);
  return Transpose(b, x, order);
}

Dense SliceAlong(Builder& b, const Dense& x, int axis, Bounds range) {
  AxisMap map = AxisMap::Over(x->shape);
  map.origin[axis] = range.begin;
  map.axes[axis].size = range.end - range.begin;
  return Remap(b, x, map);
}

View ViewForLookups(Builder& b, const Dense& x, const Dims& shape) {
  const View view = ViewOf(b, x);
  const bool is_turned = x->rank() > 1 && IsScattered(view.strides.back()) && view.strides[x->rank() - 2] == 1;
  const bool takes_rows = !shape.empty() && shape.back() == x->shape.back() && x->shape.back() != 1;
  const bool is_once = b.in_loop() && b.LoopsBelow(0) == b.LoopsBelow(SteadyLevel(b, x));
  if (is_turned && takes_rows && is_once && x->size().most() <= kMaxTurnedTable) Materialize(b, x);
  return ViewOf(b, x);
}

Dense RemapFrom(Builder& b, const Dense& x, const AxisMap& map, absl::Span<const ValueId> shifts) {
  if (std::ranges::count(shifts, kNone) == std::ssize(shifts)) return Remap(b, x, map);
  const View whole = ViewForLookups(b, x, map.shape());
  const bool takes_one_row = map.origin[0] == 0 && std::ranges::none_of(map.axes, [](const AxisMap::Axis& axis) {
                               return axis.source == 0 && axis.size != 1;
                             });
  if (takes_one_row && RepaysStaging(b, x, whole, shifts[0])) {
    ValueIds others(shifts.begin(), shifts.end());
    others[0] = kNone;
    return RemapFrom(b, StagedRow(b, x, whole, shifts[0]), map, others);
  }
  View part = *Remapped(whole, map);
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (shifts[axis] != kNone) part.start = b.Advance(part.start, shifts[axis], whole.strides[axis]);
  }
  return Snapshot(b, x->dtype, map.shape(), part);
}

Dense Embed(Builder& b, const Dense& x, const Dims& shape, const AxisMap& map, ValueId fill) {
  if (b.IsSmall(shape)) {
    ValueIds scalars(ElementCount(shape).value(), fill);
    auto next = x->scalars.begin();
    for (int64_t position : PositionsOf(shape, map)) scalars[position] = *next++;
    return FromScalars(b, x->dtype, shape, std::move(scalars));
  }
  const bool fills_zeros = b[fill].operation == ConstantOf(x->dtype, 0);
  // Bounds alone give zeros round what is in memory.
  const bool needs_choice = IsComputed(x) || (!fills_zeros && !x->is_small());
  if (!b.is_gang() && (IsOneNumber(x) || (needs_choice && FillsMostOf(x, shape)))) {
    if (std::optional<Formula> formula = Inlaid(b, x, shape, map, FormulaOf(b, FromScalar(b, fill))))
      return FromFormula(b, shape, *std::move(formula));
  }
  if (fills_zeros) {
    const Term& last = FormulaOf(b, x).back();
    if (const std::optional<View> padded = Padded(IsViewed(last) ? last.view : ViewOf(b, x), shape, map))
      return FromView(b, x->dtype, shape, *padded);
  }
  const Address whole = MutableCopy(b, BroadcastTo(b, FromScalar(b, fill), shape));
  Write(b, x, *Remapped(DenseView(whole, shape), map), /*defines=*/false);
  return FromMemory(b, x->dtype, shape, whole);
}

Dense EmbedInZeros(Builder& b, const Dense& x, const Dims& shape, const AxisMap& map) {
  using enum Opcode;
  Formula formula = IsComputed(x) ? x->formula : Formula();
  const auto pad = [&](Term& term) {
    const Opcode code = term.operation.code;
    const std::optional<View> padded = IsViewed(term) ? Padded(term.view, shape, map) : std::nullopt;
    if (padded) term.view = *padded;
    return padded || code == kNeg || code == kAdd || code == kSub || code == kMul;
  };
  if (!formula.empty() && std::ranges::all_of(formula, pad)) return FromFormula(b, shape, std::move(formula));
  return Embed(b, x, shape, map, b.Constant(ConstantOf(x->dtype, 0)));
}

Dense Concatenate(Builder& b, absl::Span<const Dense> pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  const DType dtype = pieces[0]->dtype;
  Dims shape = pieces[0]->shape;
  shape[axis] = 0;
  for (const Dense& piece : pieces) shape[axis] += piece->shape[axis];
  if (std::optional<Formula> formula = JoinedFormula(b, pieces, shape, axis))
    return FromFormula(b, shape, *std::move(formula));
  ValueIds scalars(b.IsSmall(shape) ? ElementCount(shape).value() : 0);
  View view = DenseView(b.IsSmall(shape) ? Address() : b.NewBuffer(dtype, ElementCount(shape)), shape);
  for (const Dense& piece : pieces) {
    if (piece->size() == 0) continue;
    if (b.IsSmall(shape)) {
      auto next = piece->scalars.begin();
      for (Dim position : OffsetsIn(view, piece->shape)) scalars[position.value()] = *next++;
    } else {
      Write(b, piece, view, /*defines=*/view.start.offset == 0);
    }
    view.start.offset += piece->shape[axis] * view.strides[axis];
  }
  return b.IsSmall(shape) ? FromScalars(b, dtype, shape, std::move(scalars))
                          : FromMemory(b, dtype, shape, {view.start.storage});
}

Dense FromInts(Builder& b, DType dtype, const Dims& shape, absl::Span<const Dim> values) {
  if (values.empty()) return FromScalars(b, dtype, shape, {});
  std::vector<Dense> elements;
  for (Dim value : values) {
    const ValueId wide = b.Int(value);
    const ValueId element = b.Cast(wide, dtype);
    if (dtype == kInt32 && !FitsInInt32(value)) {
      b.Require(b.Apply(Opcode::kEqual, {b.Cast(element, kInt64), wide}), "the size $0 does not fit in int32", {wide});
    }
    elements.push_back(FromScalars(b, dtype, {1}, {element}));
  }
  return Reshape(b, Concatenate(b, elements, 0), shape);
}

Dense IndicesAlong(Builder& b, const Dims& shape, int axis) {
  View view{.strides = Dims(shape.size(), 0)};
  view.strides[axis] = 1;
  return FromFormula(b, shape, {{.operation = {Opcode::kIndex, kInt64}, .view = view}});
}

Dense Gather(Builder& b, DType dtype, const Dims& shape, const View& view, const Dense& offsets) {
  if (offsets->size() == 1)
    return Snapshot(b, dtype, shape, {b.Advance(view.start, offsets->scalars[0], 1), view.strides});
  if (b.IsSmall(shape) && (!b.is_gang() || offsets->size() == ElementCount(shape))) {
    ValueIds scalars;
    for (const auto& [elements, start] : PlacedRuns(b, dtype, shape, view, BroadcastTo(b, offsets, shape)->scalars))
      b.Unpack(b.LoadNow(start, dtype, static_cast<int>(elements.end - elements.begin)), scalars);
    return FromScalars(b, dtype, shape, std::move(scalars));
  }
  Formula formula = OffsetsFor(b, offsets, shape);
  formula.push_back({{Opcode::kLoad, dtype}, {static_cast<int>(formula.size()) - 1}, view});
  Dense gathered = FromFormula(b, shape, std::move(formula));
  if (!gathered->is_small()) Materialize(b, gathered);  // The source may change.
  return gathered;
}

void Scatter(Builder& b, const Dense& updates, const View& view, const Dense& offsets, std::optional<Opcode> combine) {
  if (offsets->size() == 1) {
    return Write(b, updates, {b.Advance(view.start, offsets->scalars[0], 1), view.strides}, /*defines=*/false, combine);
  }
  if (updates->is_small() && !b.is_gang() && offsets->size().most() <= kMaxScatteredOneByOne) {
    const Dense shifts = BroadcastTo(b, offsets, updates->shape);
    return WriteRuns(b, updates, PlacedRuns(b, updates->dtype, updates->shape, view, shifts->scalars),
                     /*defines=*/false, combine);
  }
  Kernel kernel{.shape = updates->shape, .outputs = {{.view = view, .combine = combine}}};
  kernel.outputs[0].term = AddFormula(kernel.terms, FormulaOf(b, updates));
  kernel.outputs[0].scatter = AddFormula(kernel.terms, OffsetsFor(b, offsets, updates->shape));
  EmitKernel(b, std::move(kernel));
}

}  // namespace loopgrad::internal::native
