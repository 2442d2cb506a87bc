// Walking a tensor together with others that broadcast to its shape.

#ifndef LOOPGRAD_OPS_MATH_BROADCAST_RUNS_H_
#define LOOPGRAD_OPS_MATH_BROADCAST_RUNS_H_

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace loopgrad::internal {

// Consecutive elements of the whole tensor, along which each operand either advances too or stands still.
struct BroadcastRun {
  static constexpr int kMaxOperands = 3;

  int64_t start = 0;
  int64_t length = 0;
  std::array<int64_t, kMaxOperands> offset{};  // Of each operand's first element.
  std::array<int64_t, kMaxOperands> step{};    // 0 or 1.

  // The index in `operand` of the run's element `i`.
  int64_t At(int operand, int64_t i) const { return offset[operand] + i * step[operand]; }
};

// Covers a tensor of sizes `whole` with the longest runs, in order. Each of `operands` must broadcast to `whole`.
void ForEachRun(absl::Span<const int64_t> whole, absl::Span<const absl::Span<const int64_t>> operands,
                absl::FunctionRef<void(const BroadcastRun&)> visit);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_MATH_BROADCAST_RUNS_H_
