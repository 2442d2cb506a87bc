#include "loopgrad/compiler/lowering/arithmetic.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "loopgrad/compiler/lowering/movement.h"

namespace loopgrad::internal::native {
namespace {

// A longer formula is evaluated before it grows further, which keeps lowering linear. Fusion may join them again.
constexpr size_t kMaxTerms = 40;
// A reduction over so few elements is written out, and then fuses like any elementwise op.
constexpr int64_t kMaxFolded = 4;
// The C library takes about as long for a vector as for two or three numbers.
constexpr int64_t kMinCalledTogether = 4;

// The operation on one run of each operand. It stays scalar where vectors would gain nothing.
void MapRun(Builder& b, const Operation& operation, const std::vector<Dense>& operands, Interval run,
            ValueIds& results) {
  const auto all_lanes = [&](const Dense& x, auto test) {
    return std::all_of(x->scalars.begin() + run.begin, x->scalars.begin() + run.end, test);
  };
  const auto is_uniform = [&](const Dense& x) {
    return all_lanes(x, [&](ValueId v) { return v == x->scalars[run.begin]; });
  };
  const auto is_known = [&](const Dense& x) {
    return all_lanes(x, [&](ValueId v) { return b.KnownInt(v).has_value(); });
  };
  const bool by_lane = IsCall(operation.code) || std::ranges::all_of(operands, is_uniform) ||
                       std::ranges::all_of(operands, is_known) ||
                       (operation.code == Opcode::kSelect && is_known(operands[0]));
  const int64_t width = by_lane ? 1 : run.end - run.begin;
  for (int64_t begin = run.begin; begin < run.end; begin += width) {
    ValueIds vectors;
    for (const Dense& x : operands) vectors.push_back(PackRun(b, x->scalars, {begin, begin + width}));
    b.Unpack(b.Apply(operation, vectors), results);
  }
}

// Whole vectors for the C library, across any rows. The last overlaps the one before, as a scalar could get other bits.
ValueIds CallOnWholeVectors(Builder& b, const Operation& operation, const std::vector<Dense>& operands) {
  const int64_t size = std::ssize(operands[0]->scalars);
  const int64_t width = std::min<int64_t>(b.lanes(operation.dtype), size);
  ValueIds results;
  for (int64_t next = 0; next < size; next += width) {
    const int64_t begin = std::min(next, size - width);
    ValueIds vectors;
    for (const Dense& x : operands) vectors.push_back(PackRun(b, x->scalars, {begin, begin + width}));
    results.resize(begin);
    b.Unpack(b.Apply(operation, vectors), results);
  }
  return results;
}

// Halves of a vector stay vectors, however short, as taking its lanes out one by one costs more.
Dense CombineHalves(Builder& b, Opcode combine, const Dense& low, const Dense& high) {
  const auto is_in_one_vector = [&](const Dense& half) {
    return half->is_small() && std::ranges::all_of(half->scalars, [&](ValueId lane) {
             return b[lane].operation.code == Opcode::kExtract && b[lane].operands == b[half->scalars[0]].operands;
           });
  };
  if (!is_in_one_vector(low) || !is_in_one_vector(high) || !IsFloat(low->dtype)) return Map(b, combine, {low, high});
  ValueIds scalars;
  b.Unpack(b.Apply(combine, {b.Pack(low->scalars), b.Pack(high->scalars)}), scalars);
  return FromScalars(b, low->dtype, low->shape, std::move(scalars));
}

// Halving keeps the chain of additions short, and whole vectors together.
Dense FoldAxis(Builder& b, Opcode combine, Dense x, int axis) {
  // The halves of a row that is no power of two long would straddle its vectors.
  const int64_t length = x->shape[axis].value();
  const auto whole = static_cast<int64_t>(std::bit_floor<uint64_t>(length));
  if (axis + 1 == x->rank() && length > b.lanes(x->dtype) && whole != length) {
    return Map(b, combine,
               {FoldAxis(b, combine, SliceAlong(b, x, axis, {0, whole}), axis),
                FoldAxis(b, combine, SliceAlong(b, x, axis, {whole, length}), axis)});
  }
  Dense odd;
  for (int64_t size = x->shape[axis].value(); size > 1; size /= 2) {
    if (size % 2 == 1) {
      const Dense last = SliceAlong(b, x, axis, {size - 1, size});
      odd = odd ? Map(b, combine, {last, odd}) : last;
    }
    x = CombineHalves(b, combine, SliceAlong(b, x, axis, {0, size / 2}),
                      SliceAlong(b, x, axis, {size / 2, size / 2 * 2}));
  }
  return odd ? Map(b, combine, {x, odd}) : x;
}

// The result of an operation on large tensors of one shape, if the ranges of their integers leave it no work. Else
// null.
Dense SettledByRanges(Builder& b, Opcode code, const std::vector<Dense>& operands) {
  if (code == Opcode::kSelect) {
    const Operation& condition = operands[0]->formula.back().operation;
    return condition.code == Opcode::kConstant ? operands[condition.immediate != 0 ? 1 : 2] : nullptr;
  }
  if (!IsInteger(operands[0]->dtype) || (code != Opcode::kLess && code != Opcode::kMin && code != Opcode::kMax))
    return nullptr;
  const Ranges::Range first = RangeOf(b, operands[0]);
  const Ranges::Range second = RangeOf(b, operands[1]);
  const bool is_less = first.most < second.least;
  if (!is_less && first.least < second.most) return nullptr;
  if (code == Opcode::kLess) return FromFormula(b, operands[0]->shape, {{ConstantOf(kBool, is_less ? 1 : 0)}});
  return operands[is_less == (code == Opcode::kMin) ? 0 : 1];
}

// The storage that the large `x` covers whole, or kNone unless the current block made it. Its further readers then come
// later in that block.
StorageId StorageOfThisBlock(const Builder& b, const Dense& x) {
  if (x->is_small() || !x->formula.back().is_plain_load()) return kNone;
  const View& view = x->formula.back().view;
  const StorageId id = view.start.storage;
  const bool is_whole = IsContiguous(view, x->shape) && b.program().storages[id].size == x->size();
  return is_whole && b.LevelOf(id) == b.level() ? id : kNone;
}

}  // namespace

Dims BroadcastShape(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return BroadcastShape(b, a);
  Dims shape = a;
  for (size_t back = 1; back <= b.size(); ++back) {
    if (a[a.size() - back] == 1) shape[a.size() - back] = b[b.size() - back];
  }
  return shape;
}

Dense Map(Builder& b, const Operation& operation, std::vector<Dense> operands) {
  Dims shape;
  for (const Dense& x : operands) shape = BroadcastShape(shape, x->shape);
  for (Dense& x : operands) {
    if (x->formula.size() > kMaxTerms) Materialize(b, x);
    x = BroadcastTo(b, x, shape);
  }
  if (b.IsSmall(shape)) {
    const DType dtype = operands.back()->dtype;
    const int64_t size = ElementCount(shape).value();
    if (operation.code == Opcode::kLibm && size >= kMinCalledTogether && b.target().vector_abi != 0)
      return FromScalars(b, dtype, shape, CallOnWholeVectors(b, operation, operands));
    // A polynomial is long enough to repay packing even a few elements, of any rows, into one vector.
    const bool is_one_vector = IsPolynomial(operation.code) && size <= b.lanes(dtype);
    const std::vector<Interval> runs = is_one_vector ? RowRuns(b, dtype, size) : VectorRuns(b, dtype, shape);
    ValueIds results;
    for (const Interval run : runs) MapRun(b, operation, operands, run, results);
    return FromScalars(b, operation.dtype, shape, std::move(results));
  }
  if (Dense settled = SettledByRanges(b, operation.code, operands)) return settled;
  if (const Term& last = operands[0]->formula.back(); operation.code == Opcode::kNeg &&
                                                      last.operation.code == Opcode::kNeg &&
                                                      last.operands[0] + 2 == std::ssize(operands[0]->formula)) {
    return FromFormula(b, shape, {operands[0]->formula.begin(), operands[0]->formula.end() - 1});
  }
  Formula formula;
  Term term{operation};
  for (const Dense& x : operands) term.operands.push_back(AddFormula(formula, x->formula));
  formula.push_back(std::move(term));
  return FromFormula(b, shape, std::move(formula));
}

Dense Map(Builder& b, Opcode code, std::vector<Dense> operands) {
  const Operation operation = OperationOn(code, operands.back()->dtype);
  return Map(b, operation, std::move(operands));
}

Dense Cast(Builder& b, const Dense& x, DType dtype) {
  return x->dtype == dtype ? x : Map(b, {Opcode::kCast, dtype}, {x});
}

Dense Number(Builder& b, const Operation& constant) { return FromScalar(b, b.Constant(constant)); }

Dense Reduce(Builder& b, Opcode combine, const Dense& x, absl::Span<const int> axes) {
  Dims shape = x->shape;
  for (int axis : axes) shape[axis] = 1;
  if (shape == x->shape) return x;
  if (x->is_small()) {
    Dense folded = x;
    for (int axis = 0; axis < x->rank(); ++axis)
      folded = shape[axis] == 1 ? FoldAxis(b, combine, folded, axis) : folded;
    return folded;
  }
  if (axes.size() == 1 && x->shape[axes[0]].most() <= kMaxFolded) return FoldAxis(b, combine, x, axes[0]);
  const Builder::Outside outside(b, SteadyLevel(b, x));
  const Address result = MutableCopy(b, BroadcastTo(b, Number(b, IdentityOf(combine, x->dtype)), shape));
  View view = DenseView(result, shape);
  for (int axis : axes) view.strides[axis] = 0;
  Write(b, x, view, /*defines=*/false, combine);
  return FromMemory(b, x->dtype, shape, result);
}

ValueId ReduceAll(Builder& b, Opcode combine, const Dense& x) {
  std::vector<int> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  return Reduce(b, combine, x, axes)->scalars[0];
}

Dense CheckIndices(Builder& b, const Dense& indices, ValueId size, std::string message) {
  const Ranges::Range range = RangeOf(b, indices);
  if (range.least >= 0 && range.most < b.ranges().Of(size).least) return Cast(b, indices, kInt64);
  if (IsComputed(indices)) Materialize(b, indices);
  const ValueId least = b.Cast(ReduceAll(b, Opcode::kMin, indices), kInt64);
  const ValueId greatest = b.Cast(ReduceAll(b, Opcode::kMax, indices), kInt64);
  const ValueId above = b.Apply(Opcode::kLessEqual, {b.Int(0), least});
  const ValueId culprit = least == greatest ? least : b.Apply(Opcode::kSelect, {above, greatest, least});
  b.Require(b.Apply(Opcode::kAnd, {above, b.Apply(Opcode::kLess, {greatest, size})}), std::move(message),
            {culprit, size});
  if (const StorageId whole = StorageOfThisBlock(b, indices); whole != kNone)
    b.ranges().NarrowElements(whole, {0, std::max<int64_t>(b.ranges().Of(size).most, 1) - 1});
  Dense wide = Cast(b, indices, kInt64);
  if (std::max(SteadyLevel(b, indices), b.LevelOfValue(size)) == b.level()) return wide;
  const Dense last = FromScalar(b, b.Apply(Opcode::kSub, {size, b.Int(1)}));
  return Map(b, Opcode::kMax, {Map(b, Opcode::kMin, {wide, last}), Number(b, IntConstant(kInt64, 0))});
}

}  // namespace loopgrad::internal::native
