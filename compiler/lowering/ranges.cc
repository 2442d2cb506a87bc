#include "loopgrad/compiler/lowering/ranges.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "absl/numeric/int128.h"

namespace loopgrad::internal::native {
namespace {

using Range = Ranges::Range;
using Wide = absl::int128;

// An index is a few operations away from its counter.
constexpr int kMaxDepth = 6;

template <typename T>
constexpr Range kAll = {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};

Range AllOf(DType dtype) { return dtype == kBool ? Range{0, 1} : (dtype == kInt32 ? kAll<int32_t> : kAll<int64_t>); }

// Nothing if a value of `dtype` would wrap.
std::optional<Range> Between(Wide least, Wide most, DType dtype) {
  if (least < AllOf(dtype).least || most > AllOf(dtype).most) return std::nullopt;
  return Range{static_cast<int64_t>(least), static_cast<int64_t>(most)};
}

Range Hull(Range a, Range b) { return {std::min(a.least, b.least), std::max(a.most, b.most)}; }

// Nothing if they share no number, which is so only in code that never runs.
std::optional<Range> Overlap(Range a, Range b) {
  const Range both = {std::max(a.least, b.least), std::min(a.most, b.most)};
  return both.least <= both.most ? std::optional(both) : std::nullopt;
}

// Of an operation on integers, for the ranges of its first and last operands. A choice has those of its two values.
std::optional<Range> ResultOf(const Operation& operation, Range a, Range b) {
  const DType dtype = operation.dtype;
  switch (operation.code) {
    case Opcode::kCast:
      return Between(a.least, a.most, dtype);
    case Opcode::kAdd:
      return Between(Wide(a.least) + b.least, Wide(a.most) + b.most, dtype);
    case Opcode::kSub:
      return Between(Wide(a.least) - b.most, Wide(a.most) - b.least, dtype);
    case Opcode::kMul: {
      const auto [least, most] =
          std::minmax({Wide(a.least) * b.least, Wide(a.least) * b.most, Wide(a.most) * b.least, Wide(a.most) * b.most});
      return Between(least, most, dtype);
    }
    case Opcode::kDiv:
      return a.least >= 0 && b.least > 0 ? std::optional(Range{0, a.most / b.least}) : std::nullopt;
    case Opcode::kRem:
      return b.least > 0 ? std::optional(Range{a.least >= 0 ? 0 : 1 - b.most, b.most - 1}) : std::nullopt;
    case Opcode::kMin:
      return Range{std::min(a.least, b.least), std::min(a.most, b.most)};
    case Opcode::kMax:
      return Range{std::max(a.least, b.least), std::max(a.most, b.most)};
    case Opcode::kSelect:
      return Hull(a, b);
    default:
      return std::nullopt;
  }
}

// Of what a `load` reads within its bounds, from a storage with such `columns`.
Range OfView(absl::Span<const Range> columns, const Term& load, const Dims& shape) {
  const int64_t width = std::ssize(columns);
  const Address& start = load.view.start;
  bool stays_in_column = load.operands.empty() && start.indices.empty() && start.offset.known();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    stays_in_column &= shape[axis] == 1 || ExactQuotient(load.view.strides[axis], width).is_fixed();
  if (stays_in_column) return columns[(start.offset.value() % width + width) % width];
  return std::accumulate(columns.begin(), columns.end(), columns[0], Hull);
}

// `ranges` are those of the earlier terms. An index is wrapped round by shifting it on one side of a bound.
Range OfChoice(const Formula& formula, absl::Span<const Range> ranges, const Term& choice) {
  const Term& test = formula[choice.operands[0]];
  const Range either = Hull(ranges[choice.operands[1]], ranges[choice.operands[2]]);
  if (test.operation.code != Opcode::kLess || !IsInteger(formula[test.operands[0]].operation.dtype)) return either;
  const int tested = test.operands[0];
  const Range all = ranges[tested];
  const Range bound = ranges[test.operands[1]];
  if (bound.least <= all.least || bound.most > all.most) return either;
  const auto given = [&](int side, Range of_tested) {
    const Term& term = formula[side];
    if (side == tested) return of_tested;
    const bool shifts = term.operation.code == Opcode::kAdd || term.operation.code == Opcode::kSub;
    if (!shifts) return ranges[side];
    const auto of_operand = [&](int i) { return term.operands[i] == tested ? of_tested : ranges[term.operands[i]]; };
    return ResultOf(term.operation, of_operand(0), of_operand(1)).value_or(ranges[side]);
  };
  return Hull(given(choice.operands[1], {all.least, bound.most - 1}),
              given(choice.operands[2], {bound.least, all.most}));
}

}  // namespace

Range Ranges::Of(ValueId value) const { return Of(value, kMaxDepth); }

Range Ranges::Of(ValueId value, int depth) const {
  const Instruction& instruction = program_.values[value];
  const DType dtype = instruction.operation.dtype;
  if (IsFloat(dtype) || instruction.lanes > 1) return AllOf(dtype);
  if (instruction.operation.code == Opcode::kConstant)
    return {instruction.operation.immediate, instruction.operation.immediate};
  const Range derived = (depth > 0 ? Derive(instruction, depth - 1) : std::nullopt).value_or(AllOf(dtype));
  const auto known = narrowed_.find(value);
  if (known == narrowed_.end()) return derived;
  return {std::max(derived.least, known->second.least), std::min(derived.most, known->second.most)};
}

std::optional<Range> Ranges::Derive(const Instruction& instruction, int depth) const {
  const auto [code, dtype, immediate, may_fuse] = instruction.operation;
  const auto& operands = instruction.operands;
  if (!IsArithmetic(code) || dtype == kBool || IsFloat(program_.values[operands[0]].operation.dtype))
    return std::nullopt;
  const Range a = Of(operands[code == Opcode::kSelect ? 1 : 0], depth);
  const Range b = operands.size() < 2 ? a : Of(operands.back(), depth);
  // A backward loop finds its forward trip as `trips - (counter + 1)`.
  const Instruction& taken = program_.values[operands.back()];
  const bool undoes_trip = code == Opcode::kSub && taken.operation.code == Opcode::kAdd &&
                           program_.values[taken.operands[1]].operation == ConstantOf(dtype, 1) &&
                           is_less_.contains(std::pair(taken.operands[0], operands[0]));
  return undoes_trip ? Between(0, Wide(a.most) - b.least, dtype) : ResultOf(instruction.operation, a, b);
}

std::optional<Range> Ranges::OfLeaf(const Term& term, const Dims& shape) const {
  const auto [code, dtype, immediate, may_fuse] = term.operation;
  if (code == Opcode::kConstant) return Range{immediate, immediate};
  if (code == Opcode::kScalar) return Of(static_cast<ValueId>(immediate));
  if (code == Opcode::kIndex && term.view.start.indices.empty()) {
    Dim least = term.view.start.offset;
    Dim most = least;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!term.view.strides[axis].known()) return std::nullopt;
      (term.view.strides[axis].value() < 0 ? least : most) += term.view.strides[axis] * (shape[axis] - 1);
    }
    return Range{least.least(), most.most()};
  }
  const auto known = term.is_load() ? of_storages_.find(term.view.start.storage) : of_storages_.end();
  if (known == of_storages_.end()) return std::nullopt;
  const Range inside = OfView(known->second, term, shape);
  return term.view.bounds.empty() ? inside : Hull(inside, {0, 0});
}

Range Ranges::Of(const Formula& formula, const Dims& shape) const {
  std::vector<Range> ranges;
  for (const Term& term : formula) {
    const auto is_float = [&](int operand) { return IsFloat(formula[operand].operation.dtype); };
    std::optional<Range> range;
    if (IsFloat(term.operation.dtype) || std::ranges::any_of(term.operands, is_float)) {
      range = std::nullopt;
    } else if (!IsArithmetic(term.operation.code)) {
      range = OfLeaf(term, shape);
    } else if (term.operation.code == Opcode::kSelect) {
      range = OfChoice(formula, ranges, term);
    } else if (term.operation.dtype != kBool) {
      range = ResultOf(term.operation, ranges[term.operands.front()], ranges[term.operands.back()]);
    }
    ranges.push_back(range.value_or(AllOf(term.operation.dtype)));
  }
  return ranges.back();
}

std::optional<bool> Ranges::Compare(Opcode code, ValueId a, ValueId b) const {
  const Instruction& first = program_.values[a];
  if (IsFloat(first.operation.dtype) || first.lanes > 1) return std::nullopt;
  const Range low = Of(a);
  const Range high = Of(b);
  if (code == Opcode::kLess ? low.most < high.least : low.most <= high.least) return true;
  if (code == Opcode::kLess ? low.least >= high.most : low.least > high.most) return false;
  return std::nullopt;
}

void Ranges::Narrow(ValueId value, Range range) {
  if (const std::optional<Range> both = Overlap(Of(value), range)) narrowed_[value] = *both;
}

void Ranges::NarrowElements(StorageId storage, Range range) {
  const auto known = of_storages_.find(storage);
  if (known == of_storages_.end()) return;
  for (Range& column : known->second) column = Overlap(column, range).value_or(column);
}

void Ranges::Assume(ValueId condition, ValueId counter) {
  const Instruction& test = program_.values[condition];
  const Opcode code = test.operation.code;
  if (code == Opcode::kAnd) {
    for (ValueId part : test.operands) Assume(part, counter);
  }
  if (code != Opcode::kLess && code != Opcode::kLessEqual) return;
  const ValueId low = test.operands[0];
  const ValueId high = test.operands[1];
  const int gap = code == Opcode::kLess ? 1 : 0;
  const Range all = kAll<int64_t>;
  if (low == counter && Of(high).most > all.least) Narrow(counter, {all.least, Of(high).most - gap});
  if (high == counter && Of(low).least < all.most) Narrow(counter, {Of(low).least + gap, all.most});
  if (low == counter && gap == 1) is_less_.emplace(low, high);
}

// It never goes back past its start, unless a step could wrap.
Range Ranges::NoteCounter(ValueId counter, ValueId start, int64_t step, ValueId condition) {
  const DType dtype = program_.values[counter].operation.dtype;
  Assume(condition, counter);
  const Range tested = Of(counter);
  const Range first = Of(start);
  const std::optional<Range> next = step > 0 ? Between(first.least, Wide(tested.most) + step, dtype)
                                             : Between(Wide(tested.least) + step, first.most, dtype);
  if (!next) return AllOf(dtype);
  Narrow(counter, *next);
  return {std::min(first.least, next->least), std::max(first.most, next->most)};
}

}  // namespace loopgrad::internal::native
