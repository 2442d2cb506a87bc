#include "loopgrad/compiler/lowering/dense.h"

#include <algorithm>
#include <cstring>

#include "loopgrad/compiler/ir/accesses.h"

namespace loopgrad::internal::native {
namespace {

// Up to this many elements stay scalars: a processor runs about as many at once, and each shuffle would add latency.
constexpr int64_t kMaxUnpacked = 4;

Term LoadOf(DType dtype, View view) { return {.operation = {Opcode::kLoad, dtype}, .view = std::move(view)}; }

Term TermOf(const Builder& b, ValueId scalar) {
  const Operation& operation = b[scalar].operation;
  return {operation.code == Opcode::kConstant ? operation : Operation{Opcode::kScalar, operation.dtype, scalar}};
}

bool IsUniform(const ValueIds& scalars) {
  return !scalars.empty() && std::ranges::count(scalars, scalars[0]) == std::ssize(scalars);
}

Address Evaluate(Builder& b, const Dims& shape, const Formula& formula) {
  Address buffer = b.NewBuffer(formula.back().operation.dtype, ElementCount(shape));
  EmitKernel(b, {shape, formula, {{static_cast<int>(formula.size()) - 1, DenseView(buffer, shape), /*defines=*/true}}});
  return buffer;
}

// For the `storage` that has the elements of `x` in their order. The coordinates of an index each get their own.
void NoteRanges(Builder& b, const Dense& x, StorageId storage) {
  constexpr int64_t kMaxCoordinates = 4;
  if (!IsInteger(x->dtype) || x->size() == 0) return;
  const int64_t width = x->rank() > 0 && x->shape.back().known() && x->shape.back().value() <= kMaxCoordinates
                            ? x->shape.back().value()
                            : 1;
  std::vector<Ranges::Range> columns(width, RangeOf(b, x));
  for (int64_t column = 0; width > 1 && column < width; ++column) {
    AxisMap map = AxisMap::Over(x->shape);
    map.origin.back() = column;
    map.axes.back().size = 1;
    const auto follows = [&](const Term& term) { return !term.has_view() || CanRemap(term.view, map); };
    if (x->is_small()) {
      ValueIds scalars;
      for (int64_t i = column; i < std::ssize(x->scalars); i += width) scalars.push_back(x->scalars[i]);
      columns[column] = RangeOf(b, FromScalars(b, x->dtype, map.shape(), std::move(scalars)));
    } else if (std::ranges::all_of(x->formula, follows)) {
      columns[column] = b.ranges().Of(Remapped(x->formula, map), map.shape());
    }
  }
  b.ranges().NoteElements(storage, std::move(columns));
}

}  // namespace

Dense FromScalars(Builder& b, DType dtype, Dims shape, ValueIds scalars) {
  return std::make_shared<DenseValue>(DenseValue{dtype, std::move(shape), b.level(), std::move(scalars)});
}

Dense FromScalar(Builder& b, ValueId scalar) { return FromScalars(b, b[scalar].operation.dtype, {}, {scalar}); }

Dense FromConstant(Builder& b, const Array& array) {
  const Dims shape = ToDims(array.sizes());
  const size_t element_bytes = SizeOf(array.dtype());
  if (array.size() > 0 && std::memcmp(array.raw(), array.raw() + element_bytes, array.bytes() - element_bytes) == 0) {
    return FromFormula(b, shape, {{ElementOf(array, 0)}});
  }
  const Address start{b.Add({Storage::Kind::kConstant, array.dtype(), array.size(), array})};
  Dense x = FromScalars(b, array.dtype(), shape, {});
  x->formula = {LoadOf(array.dtype(), DenseView(start, shape))};
  if (!b.IsSmall(x->shape)) return x;
  for (int64_t i = 0; i < array.size(); ++i) x->scalars.push_back(b.Constant(ElementOf(array, i)));
  NoteRanges(b, x, start.storage);
  return x;
}

Dense FromFormula(Builder& b, Dims shape, Formula formula) {
  const Term last = formula.back();
  const DType dtype = last.operation.dtype;
  Dense x = std::make_shared<DenseValue>(DenseValue{dtype, std::move(shape), b.level(), {}, std::move(formula)});
  if (!b.IsSmall(x->shape)) return x;
  if (last.operation.code == Opcode::kConstant || last.operation.code == Opcode::kScalar) {
    const bool is_constant = last.operation.code == Opcode::kConstant;
    x->scalars.assign(x->size().value(),
                      is_constant ? b.Constant(last.operation) : static_cast<ValueId>(last.operation.immediate));
  } else if (last.operation.code == Opcode::kIndex) {
    for (Dim offset : OffsetsIn(last.view, x->shape)) x->scalars.push_back(b.Int(offset));
  } else if (last.is_plain_load()) {
    for (Dim offset : OffsetsIn(last.view, x->shape))
      x->scalars.push_back(b.Load({last.view.start.storage, offset}, dtype));
  } else {
    return FromMemory(b, dtype, x->shape, Evaluate(b, x->shape, x->formula));
  }
  return x;
}

Dense FromView(Builder& b, DType dtype, Dims shape, View view) {
  return FromFormula(b, std::move(shape), {LoadOf(dtype, std::move(view))});
}

Dense FromMemory(Builder& b, DType dtype, const Dims& shape, Address start) {
  return FromView(b, dtype, shape, DenseView(std::move(start), shape));
}

Dense Snapshot(Builder& b, DType dtype, const Dims& shape, const View& view) {
  if (ElementCount(shape) == 0) return FromScalars(b, dtype, shape, {});
  if (ElementCount(shape) == 1) return FromScalars(b, dtype, shape, {b.LoadNow(view.start, dtype)});
  return FromMemory(b, dtype, shape, Evaluate(b, shape, {LoadOf(dtype, view)}));
}

const Formula& FormulaOf(Builder& b, const Dense& x) {
  if (x->formula.empty() && IsUniform(x->scalars)) x->formula = {TermOf(b, x->scalars[0])};
  if (x->formula.empty()) Materialize(b, x);
  return x->formula;
}

View ViewOf(Builder& b, const Dense& x) {
  if (x->formula.empty() || !x->formula.back().is_plain_load()) Materialize(b, x);
  return x->formula.back().view;
}

Address ContiguousAddressOf(Builder& b, const Dense& x) {
  if (!IsContiguous(ViewOf(b, x), x->shape)) Materialize(b, x);
  return x->formula.back().view.start;
}

int SteadyLevel(const Builder& b, const Dense& x) {
  if (x->is_small() || b.is_gang()) return b.level();
  int needed = 0;
  for (const Term& term : x->formula) {
    if (term.is_load()) needed = std::max(needed, b.LevelOf(term.view.start.storage));
    if (term.operation.code == Opcode::kScalar)
      needed = std::max(needed, b.LevelOfValue(static_cast<ValueId>(term.operation.immediate)));
    // A gather is safe only behind the check of its indices.
    if ((term.is_load() && !term.operands.empty()) || !term.view.start.indices.empty()) return b.level();
  }
  return b.HoistedLevelInBranch(needed);
}

void Materialize(Builder& b, const Dense& x) {
  const Builder::Outside outside(b, std::min(x->level, SteadyLevel(b, x)));
  const View view = DenseView(b.NewBuffer(x->dtype, x->size()), x->shape);
  Write(b, x, view, /*defines=*/true);
  NoteRanges(b, x, view.start.storage);
  x->formula = {LoadOf(x->dtype, view)};
}

Ranges::Range RangeOf(Builder& b, const Dense& x) {
  if (!x->is_small()) return b.ranges().Of(x->formula, x->shape);
  Ranges::Range all = {INT64_MAX, INT64_MIN};
  for (ValueId scalar : x->scalars) {
    const Ranges::Range own = b.ranges().Of(scalar);
    all = {std::min(all.least, own.least), std::max(all.most, own.most)};
  }
  return all;
}

bool IsComputed(const Dense& x) { return !x->is_small() && x->formula.size() > 1; }

void Write(Builder& b, const Dense& x, const View& to, bool defines, std::optional<Opcode> combine) {
  if (x->is_small()) return WriteRuns(b, x, PlacedRuns(b, x->dtype, x->shape, to), defines, combine);
  EmitKernel(b, {x->shape, x->formula, {{static_cast<int>(x->formula.size()) - 1, to, defines, combine}}});
}

Address MutableCopy(Builder& b, const Dense& x) {
  Address copy = b.NewBuffer(x->dtype, x->size());
  if (x->size().most() > kMaxCheaplyStored && !x->formula.empty() && x->formula.back().is_plain_load()) {
    const View& view = x->formula.back().view;
    if (IsContiguous(view, x->shape) && b.program().storages[view.start.storage].size == x->size()) {
      b.Emit(Copy{view.start, copy});
      return copy;
    }
  }
  Write(b, x, DenseView(copy, x->shape), /*defines=*/true);
  return copy;
}

void EmitKernel(Builder& b, Kernel kernel) {
  Dims shape;
  std::ranges::remove_copy(kernel.shape, std::back_inserter(shape), 1);
  Reshape(kernel, shape.empty() ? Dims{1} : shape);
  SimplifyTerms(kernel);
  b.Emit(std::move(kernel));
}

std::vector<Interval> RowRuns(const Builder& b, DType dtype, int64_t length) {
  std::vector<Interval> runs;
  const int lanes = b.lanes(dtype);
  for (int64_t begin = 0; begin < length; begin += lanes) runs.push_back({begin, std::min(begin + lanes, length)});
  return runs;
}

// Rows start vectors of their own, which is how products and broadcasts want them.
std::vector<Interval> VectorRuns(const Builder& b, DType dtype, const Dims& shape) {
  const int64_t size = ElementCount(shape).value();
  int64_t last = 1;
  for (Dim dim : shape) last = dim.most() > 1 ? dim.most() : last;
  const int64_t row = size <= kMaxUnpacked ? 1 : (last > 2 ? last : size);
  std::vector<Interval> runs;
  for (int64_t start = 0; start < size; start += row) {
    for (const auto& [begin, end] : RowRuns(b, dtype, row)) runs.push_back({start + begin, start + end});
  }
  return runs;
}

ValueId PackRun(Builder& b, absl::Span<const ValueId> scalars, Interval run) {
  return b.Pack(scalars.subspan(run.begin, run.end - run.begin));
}

std::vector<Dim> OffsetsIn(const View& view, const Dims& shape) {
  if (ElementCount(shape) == 0) return {};
  std::vector<Dim> offsets = {view.start.offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<Dim> longer;
    for (Dim offset : offsets) {
      for (int64_t i = 0; i < shape[axis].value(); ++i) longer.push_back(offset + i * view.strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

std::vector<PlacedRun> PlacedRuns(Builder& b, DType dtype, const Dims& shape, const View& view,
                                  absl::Span<const ValueId> shifts) {
  const std::vector<Dim> offsets = OffsetsIn(view, shape);
  std::vector<PlacedRun> runs;
  const auto add = [&](Interval run) {
    const Address start{view.start.storage, offsets[run.begin], view.start.indices};
    runs.push_back({run, shifts.empty() ? start : b.Advance(start, shifts[run.begin], 1)});
  };
  for (const Interval run : VectorRuns(b, dtype, shape)) {
    bool is_contiguous = true;
    for (int64_t i = run.begin + 1; i < run.end; ++i)
      is_contiguous &= offsets[i] == offsets[i - 1] + 1 && (shifts.empty() || shifts[i] == shifts[i - 1]);
    if (is_contiguous) {
      add(run);
    } else {
      for (int64_t i = run.begin; i < run.end; ++i) add({i, i + 1});
    }
  }
  return runs;
}

void WriteRuns(Builder& b, const Dense& x, absl::Span<const PlacedRun> runs, bool defines,
               std::optional<Opcode> combine) {
  for (const auto& [elements, start] : runs) {
    ValueId value = PackRun(b, x->scalars, elements);
    if (combine) value = b.Apply(*combine, {b.LoadNow(start, x->dtype, b[value].lanes), value});
    b.Emit(Store{start, value, std::exchange(defines, false)});
  }
}

}  // namespace loopgrad::internal::native
