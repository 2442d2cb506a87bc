#include "loopgrad/ops/math/broadcast_runs.h"

#include <functional>
#include <numeric>

#include "absl/container/inlined_vector.h"

namespace loopgrad::internal {
namespace {

using SizeSpan = absl::Span<const int64_t>;
using PerOperand = std::array<int64_t, BroadcastRun::kMaxOperands>;

// Neighbouring axes that every operand crosses at one stride.
struct Level {
  int64_t size;
  PerOperand stride;
  int64_t position = 0;
};

using Levels = absl::InlinedVector<Level, 4>;

int64_t Count(SizeSpan sizes) { return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }

// Innermost first.
Levels MergeAxes(SizeSpan whole, absl::Span<const SizeSpan> operands) {
  Levels levels;
  PerOperand inner_count = {1, 1, 1};
  for (size_t back = 1; back <= whole.size(); ++back) {
    Level level{.size = whole[whole.size() - back]};
    if (level.size == 1) continue;
    bool continues = !levels.empty();
    for (size_t k = 0; k < operands.size(); ++k) {
      const int64_t own = back <= operands[k].size() ? operands[k][operands[k].size() - back] : 1;
      level.stride[k] = own == 1 ? 0 : inner_count[k];
      inner_count[k] *= own;
      continues = continues && level.stride[k] == levels.back().stride[k] * levels.back().size;
    }
    if (continues) {
      levels.back().size *= level.size;
    } else {
      levels.push_back(level);
    }
  }
  return levels;
}

// Moves `offset` on to the next run, as an odometer does.
void Advance(absl::Span<Level> outer, PerOperand& offset) {
  for (Level& level : outer) {
    const bool wraps = ++level.position == level.size;
    for (size_t k = 0; k < offset.size(); ++k) offset[k] += level.stride[k] * (wraps ? 1 - level.size : 1);
    if (!wraps) return;
    level.position = 0;
  }
}

}  // namespace

void ForEachRun(SizeSpan whole, absl::Span<const SizeSpan> operands,
                absl::FunctionRef<void(const BroadcastRun&)> visit) {
  const int64_t count = Count(whole);
  if (count == 0) return;
  BroadcastRun run{.length = count};
  bool one_run = true;
  for (size_t k = 0; k < operands.size(); ++k) {
    const int64_t own = Count(operands[k]);
    run.step[k] = own == count ? 1 : 0;
    one_run &= own == count || own == 1;
  }
  if (one_run) {
    visit(run);
    return;
  }
  Levels levels = MergeAxes(whole, operands);
  run.length = levels[0].size;
  run.step = levels[0].stride;
  for (; run.start < count; run.start += run.length) {
    visit(run);
    Advance(absl::MakeSpan(levels).subspan(1), run.offset);
  }
}

}  // namespace loopgrad::internal
