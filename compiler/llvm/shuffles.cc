// The Emitter's ways to move elements between lanes.

#include <algorithm>
#include <bit>
#include <tuple>

#include "llvm/Analysis/VectorUtils.h"
#include "loopgrad/compiler/llvm/emitter.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

// The vector that `scalar` is a lane of; null if there is none.
Value* SourceOf(Value* scalar) {
  auto* extract = llvm::dyn_cast<llvm::ExtractElementInst>(scalar);
  return extract ? extract->getVectorOperand() : nullptr;
}

int LaneOf(Value* extract) {
  return static_cast<int>(
      llvm::cast<llvm::ConstantInt>(llvm::cast<llvm::User>(extract)->getOperand(1))->getZExtValue());
}

// If `scalars` are a column of a matrix whose rows are vectors, apart from constants: one that is not a constant.
Value* ElementOfColumn(absl::Span<Value* const> scalars) {
  constexpr size_t kMinRows = 3;
  Values rows;
  Value* element = nullptr;
  for (Value* scalar : scalars) {
    if (llvm::isa<llvm::Constant>(scalar)) continue;
    Value* row = SourceOf(scalar);
    if (row == nullptr || (element && (LaneOf(scalar) != LaneOf(element) || row->getType() != rows[0]->getType())))
      return nullptr;
    if (std::ranges::count(rows, row) == 0) rows.push_back(row);
    element = scalar;
  }
  return rows.size() >= kMinRows ? element : nullptr;
}

// Those steps of Transposed that lead to the column. LLVM finds the ones that it shares with other columns.
Value* PackColumn(Emitter& e, absl::Span<Value* const> scalars, Value* element) {
  const int column = LaneOf(element);
  const int count = static_cast<int>(std::bit_ceil(scalars.size()));
  const int width = std::max(count, static_cast<int>(std::bit_ceil<unsigned>(Emitter::LanesOf(SourceOf(element)))));
  Values rows;
  for (Value* scalar : scalars)
    rows.push_back(e.Resized(SourceOf(scalar) ? SourceOf(scalar) : e.Spread(scalar, width), width));
  rows.resize(count, llvm::PoisonValue::get(rows[0]->getType()));
  for (int gap = 1; gap < count; gap *= 2) {
    for (int i = 0; i < count; i += 2 * gap) {
      const auto [first, second] = e.Exchanged(rows[i], rows[i + gap], gap);
      rows[i] = (column & gap) == 0 ? first : second;
    }
  }
  return e.CreateShuffleVector(rows[0], llvm::createSequentialMask(column / count * count, scalars.size(), 0));
}

// The constants come first, and then the lanes of other vectors by one shuffle for each of those.
Value* PackBySources(Emitter& e, absl::Span<Value* const> scalars) {
  const int lanes = static_cast<int>(scalars.size());
  std::vector<llvm::Constant*> constants;
  std::vector<bool> placed;
  for (Value* scalar : scalars) {
    placed.push_back(llvm::isa<llvm::Constant>(scalar));
    constants.push_back(placed.back() ? llvm::cast<llvm::Constant>(scalar) : llvm::PoisonValue::get(scalar->getType()));
  }
  Value* packed = llvm::ConstantVector::get(constants);
  for (int first = 0; first < lanes; ++first) {
    if (placed[first]) continue;
    Value* source = SourceOf(scalars[first]);
    if (source == nullptr) {
      packed = e.CreateInsertElement(packed, scalars[first], first);
      continue;
    }
    std::vector<int> picks(lanes, llvm::PoisonMaskElem);
    std::vector<int> blend(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const bool is_own = SourceOf(scalars[lane]) == source;
      blend[lane] = is_own ? lanes + lane : lane;
      if (!is_own) continue;
      placed[lane] = true;
      picks[lane] = LaneOf(scalars[lane]);
    }
    Value* picked = e.CreateShuffleVector(source, picks);
    packed = llvm::isa<llvm::PoisonValue>(packed) ? picked : e.CreateShuffleVector(packed, picked, blend);
  }
  return packed;
}

}  // namespace

Value* Emitter::Spread(Value* value, int lanes) {
  return LanesOf(value) == lanes ? value : CreateVectorSplat(lanes, value);
}

Value* Emitter::Lane(Value* value, int lane) { return LanesOf(value) == 1 ? value : CreateExtractElement(value, lane); }

Value* Emitter::Resized(Value* vector, int lanes) {
  const int kept = std::min(LanesOf(vector), lanes);
  return LanesOf(vector) == lanes ? vector
                                  : CreateShuffleVector(vector, llvm::createSequentialMask(0, kept, lanes - kept));
}

Value* Emitter::Pack(absl::Span<Value* const> scalars) {
  const int lanes = static_cast<int>(scalars.size());
  if (lanes == 1) return scalars[0];
  if (!SourceOf(scalars[0]) && std::ranges::count(scalars, scalars[0]) == lanes) return Spread(scalars[0], lanes);
  Value* element = ElementOfColumn(scalars);
  return element ? PackColumn(*this, scalars, element) : PackBySources(*this, scalars);
}

std::pair<Value*, Value*> Emitter::Exchanged(Value* a, Value* b, int gap) {
  const int count = LanesOf(a);
  std::vector<int> low;
  std::vector<int> high;
  for (int lane = 0; lane < count; ++lane) {
    low.push_back((lane & gap) == 0 ? lane : count + lane - gap);
    high.push_back(low.back() + gap);
  }
  Value* first = CreateShuffleVector(a, b, low);
  return {first, CreateShuffleVector(a, b, high)};
}

// Each round exchanges the blocks on either side of the diagonal, within squares twice as large as in the last.
Values Emitter::Transposed(Values rows) {
  const int count = static_cast<int>(rows.size());
  for (int gap = 1; gap < count; gap *= 2) {
    for (int i = 0; i < count; ++i) {
      if ((i & gap) == 0) std::tie(rows[i], rows[i + gap]) = Exchanged(rows[i], rows[i + gap], gap);
    }
  }
  return rows;
}

}  // namespace loopgrad::internal::native
