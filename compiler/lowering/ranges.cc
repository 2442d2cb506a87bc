#include "loopgrad/compiler/lowering/ranges.h"

#include <algorithm>
#include <limits>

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
  if (code == Opcode::kCast) return Between(a.least, a.most, dtype);
  if (operands.size() < 2) return std::nullopt;
  const Range b = Of(operands.back(), depth);
  switch (code) {
    case Opcode::kAdd:
      return Between(Wide(a.least) + b.least, Wide(a.most) + b.most, dtype);
    case Opcode::kSub: {
      // A backward loop finds its forward trip as `trips - (counter + 1)`.
      const Instruction& taken = program_.values[operands[1]];
      const bool undoes_trip = taken.operation.code == Opcode::kAdd &&
                               program_.values[taken.operands[1]].operation == ConstantOf(dtype, 1) &&
                               is_less_.contains(std::pair(taken.operands[0], operands[0]));
      return Between(undoes_trip ? 0 : Wide(a.least) - b.most, Wide(a.most) - b.least, dtype);
    }
    case Opcode::kMul: {
      const auto [least, most] =
          std::minmax({Wide(a.least) * b.least, Wide(a.least) * b.most, Wide(a.most) * b.least, Wide(a.most) * b.most});
      return Between(least, most, dtype);
    }
    case Opcode::kDiv:
      return a.least >= 0 && b.least > 0 ? std::optional(Range{0, a.most / b.least}) : std::nullopt;
    case Opcode::kRem:
      return a.least >= 0 && b.least > 0 ? std::optional(Range{0, b.most - 1}) : std::nullopt;
    case Opcode::kMin:
      return Range{std::min(a.least, b.least), std::min(a.most, b.most)};
    case Opcode::kMax:
      return Range{std::max(a.least, b.least), std::max(a.most, b.most)};
    case Opcode::kSelect:
      return Range{std::min(a.least, b.least), std::max(a.most, b.most)};
    default:
      return std::nullopt;
  }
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
  const Range known = Of(value);
  // A range with nothing in it is that of code which never runs.
  if (range.least > known.most || range.most < known.least || range.least > range.most) return;
  narrowed_[value] = {std::max(known.least, range.least), std::min(known.most, range.most)};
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
