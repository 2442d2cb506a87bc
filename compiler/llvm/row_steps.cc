#include "loopgrad/compiler/llvm/row_steps.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "loopgrad/compiler/ir/accesses.h"

namespace loopgrad::internal::native {
namespace {

// In instructions for one element. A loop's own counting and branching weigh on a short body, and a tiny one takes
// less time than the addition that the next step waits for.
constexpr int kShortBody = 16;
constexpr int kTinyBody = 8;
// A long one is mostly arithmetic on floats, whatever else it does with offsets or single lanes.
constexpr int kLongBody = 64;
// In cycles. A processor looks too few instructions ahead to begin the next step of a body that takes longer than this.
constexpr int kLongWait = 80;
// Folding the sums of a row by themselves weighs on one of up to so many registers.
constexpr int64_t kMaxGroupedRow = 64;
constexpr int kMinGroup = 4;
constexpr int kMaxGroup = 8;
// What is the same along a row is computed again for each strip, so it must be little.
constexpr int kMaxStripUniformCost = 4;
// A processor prefetches along so many rows at once.
constexpr int64_t kRowsInLongStrip = 8;

// Roughly the cycles until its result is there. A call cannot overlap with another, and so counts for nothing.
int LatencyOf(Opcode code) {
  if (!IsArithmetic(code) || IsCall(code) || code == Opcode::kNeg) return 0;
  if (IsPolynomial(code)) return 60;
  return code == Opcode::kDiv || code == Opcode::kRem || code == Opcode::kSqrt ? 16 : 3;
}

// Whether it leaves some operands to the C library.
bool MayBranch(const Operation& operation) {
  if (operation.code != Opcode::kLibm) return operation.code == Opcode::kSin || operation.code == Opcode::kCos;
  return kLibmFunctions[operation.immediate].name == "fmod" || kLibmFunctions[operation.immediate].name == "pow";
}

}  // namespace

RowSteps::RowSteps(const Target& target, const Kernel& kernel, int64_t max_lanes) : target_(target), kernel_(kernel) {
  for (const Term& term : kernel.terms) {
    const bool moves = term.has_view() && (term.view.strides.back() != 0 || BoundsOf(term.view) != Bounds{0, length()});
    varies_.push_back(moves || std::ranges::any_of(term.operands, [&](int operand) { return varies_[operand]; }));
  }
  for (size_t k = 0; k < kernel.outputs.size(); ++k) {
    if (Reduces(kernel.outputs[k])) reductions_.push_back(k);
  }
  rows_in_strip_ = ChooseRowsInStrip();
  lanes_ = static_cast<int>(std::min<int64_t>(ChooseLanes(), max_lanes));
}

bool RowSteps::IsTestedInSteps(const View& view) const {
  if (view.bounds.empty()) return false;
  return !KnownSizes({length(), view.strides.back(), view.bounds.back().begin, view.bounds.back().end});
}

bool RowSteps::EndsNearEdges(const View& view) const {
  const auto is_near = [&](Dim edge) { return edge.known() || (length() - edge).known(); };
  return !length().known() && lanes_ > 1 && is_near(BoundsOf(view).begin) && is_near(BoundsOf(view).end);
}

std::set<int64_t> RowSteps::Cuts() const {
  const int64_t end = length().value();
  std::set<int64_t> cuts = {end / lanes_ * lanes_, end};
  for (const Term& term : kernel_.terms) {
    if (!term.has_view() || IsTestedInSteps(term.view)) continue;
    for (int64_t edge : {BoundsOf(term.view).begin.value(), BoundsOf(term.view).end.value()}) {
      cuts.insert({edge / lanes_ * lanes_, std::min((edge + lanes_ - 1) / lanes_ * lanes_, end)});
    }
  }
  // LLVM hands an odd vector of several registers from one block to the next as single lanes. So a last step that has
  // a loop or a branch inside is cut up.
  if (rows_in_strip_ > 1 || std::ranges::any_of(kernel_.terms, MayBranch, &Term::operation)) {
    for (auto rest = static_cast<uint64_t>(end % lanes_); std::cmp_greater(rest, RegisterLanes());) {
      rest -= std::bit_floor(rest);
      cuts.insert(end - static_cast<int64_t>(rest));
    }
  }
  cuts.erase(0);
  return cuts;
}

bool RowSteps::AreWorthUnrolling(int64_t steps) const {
  constexpr int64_t kMaxSteps = 4;
  constexpr int64_t kMaxCost = 200;
  constexpr int64_t kMinRows = 8;
  return steps <= kMaxSteps && steps * CostOf(kernel_.terms) <= kMaxCost && rows_in_strip_ == 1 &&
         !kernel_.splits_rows() && kernel_.shape.end()[-2].typical() >= kMinRows;
}

bool RowSteps::Reduces(const Kernel::Output& output) const {
  return output.combine && output.view.strides.back() == 0 && !Scatters(output);
}

bool RowSteps::ReducesColumns(const Kernel::Output& output) {
  const Dims& strides = output.view.strides;
  return output.combine && output.scatter == kNone && strides.size() > 1 && strides.back() == 1 &&
         strides.end()[-2] == 0;
}

// Row by row, a short body would spend its time storing the results of the columns and waiting to load them again.
int64_t RowSteps::ChooseRowsInStrip() const {
  if (!reductions_.empty() || std::ranges::none_of(kernel_.outputs, ReducesColumns) || native::Scatters(kernel_) ||
      CostOf(kernel_.terms) > kShortBody) {
    return 1;
  }
  int uniform_cost = 0;
  for (size_t i = 0; i < kernel_.terms.size(); ++i)
    uniform_cost += varies_[i] ? 0 : CostOf(kernel_.terms[i].operation.code);
  if (uniform_cost > kMaxStripUniformCost) return 1;
  const auto row_bytes = length().typical() * static_cast<int64_t>(SizeOf(kernel_.terms.back().operation.dtype));
  const Dim rows = kernel_.shape.end()[-2];
  return std::min(std::max(target_.cache_bytes / row_bytes, kRowsInLongStrip), rows.most());
}

int64_t RowSteps::StartOfJointSteps() const {
  const int64_t end = length().value();
  const int64_t first_short = end / lanes_ * lanes_;
  const int64_t last_whole = std::max<int64_t>(first_short - lanes_, 0);
  const int64_t sums = std::ranges::count_if(kernel_.outputs, ReducesColumns) * (end - last_whole) / RegisterLanes();
  return first_short < end && 2 * sums <= target_.vector_registers ? last_whole : first_short;
}

bool RowSteps::IsLongSum(const Kernel::Output& output) const {
  return Reduces(output) && output.combine == Opcode::kAdd && kernel_.dtype_of(output) == kFloat32 &&
         length().most() > kMaxFloat32Chain * lanes_;
}

bool RowSteps::HasLongSum() const {
  return std::ranges::any_of(kernel_.outputs, [&](const Kernel::Output& output) { return IsLongSum(output); });
}

int RowSteps::RowsInGroup() const {
  int group = std::min(lanes_, kMaxGroup);
  for (size_t k : reductions_) {
    const Kernel::Output& output = kernel_.outputs[k];
    const int lanes = target_.lanes(kernel_.dtype_of(output));
    if (output.scatter != kNone || kernel_.dtype_of(output) == kBool || length().typical() > kMaxGroupedRow * lanes)
      return 1;
    group = std::min(group, lanes);
  }
  return reductions_.empty() || group < kMinGroup || kernel_.shape.end()[-2].typical() < group ? 1 : group;
}

// Of the widest dtype that it writes.
int RowSteps::RegisterLanes() const {
  int lanes = target_.lanes(kFloat32);
  for (const Kernel::Output& output : kernel_.outputs)
    lanes = std::min(lanes, target_.lanes(kernel_.stored_dtype_of(output)));
  return lanes;
}

// The cycles that one step takes from its loads to its last result.
int RowSteps::LongestWait() const {
  std::vector<int> waits;
  for (const Term& term : kernel_.terms) {
    int wait = 0;
    for (int operand : term.operands) wait = std::max(wait, waits[operand]);
    const bool takes_time = varies_[waits.size()] && !IsSeam(kernel_.terms, term);
    waits.push_back(wait + (takes_time ? LatencyOf(term.operation.code) : 0));
  }
  return std::ranges::max(waits);
}

// The elements in one step: a register's worth of the widest dtype, or more or fewer as the body suggests.
int RowSteps::ChooseLanes() const {
  const int cost = CostOf(kernel_.terms);
  int lanes = target_.lanes(kFloat32);
  bool calls_by_lane = false;
  bool moves_by_lane = false;
  bool is_bounded = false;
  for (size_t i = 0; i < kernel_.terms.size(); ++i) {
    const Term& term = kernel_.terms[i];
    if (!varies_[i]) continue;
    const bool is_offset = term.operation.dtype == kInt64 && cost > kLongBody;
    if (!is_offset) lanes = std::min(lanes, target_.lanes(term.operation.dtype));
    calls_by_lane |= term.operation.code == Opcode::kCall;
    moves_by_lane |= term.is_load() && (IsScattered(term.view.strides.back()) || !term.operands.empty());
    is_bounded |= term.has_view() && BoundsOf(term.view) != Bounds{0, length()};
  }
  bool reduces = false;
  for (const Kernel::Output& output : kernel_.outputs) {
    if (Scatters(output) || (output.view.strides.back() == 0 && !output.combine)) return 1;
    moves_by_lane |= output.view.strides.back() != 0 && output.view.strides.back() != 1;
    reduces |= Reduces(output);
    lanes = std::min(lanes, target_.lanes(kernel_.dtype_of(output)));
  }
  if (calls_by_lane || (moves_by_lane && cost <= kLongBody)) {
    // More lanes would only lengthen that part, unless a long body makes up for it.
    lanes = std::min(lanes, cost > kShortBody ? 8 : 4);
  } else if (!is_bounded && cost <= kShortBody) {
    // Several registers at a time. With bounds, that would widen the slow steps at the edges.
    lanes *= (reduces || rows_in_strip_ > 1) && cost <= kTinyBody ? 4 : 2;
  } else if (length().typical() >= int64_t{4} * lanes && LongestWait() >= std::max(kLongWait, cost / 2)) {
    // Two steps wait at once. A longer body has enough to do meanwhile, and would only run out of registers.
    lanes *= 2;
  }
  // A long body would rather leave lanes idle than go through a short row twice.
  const auto elements = static_cast<uint64_t>(length().typical());
  const uint64_t most = length().known() && cost > kShortBody ? std::bit_ceil(elements) : std::bit_floor(elements);
  return static_cast<int>(std::min<uint64_t>(lanes, most));
}

}  // namespace loopgrad::internal::native
