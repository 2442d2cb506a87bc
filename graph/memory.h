// The count of the bytes that values hold, behind the memory limit of a run.

#ifndef LOOPGRAD_GRAPH_MEMORY_H_
#define LOOPGRAD_GRAPH_MEMORY_H_

#include <cstdint>
#include <limits>

#include "absl/status/status.h"

namespace loopgrad::internal {

// Counts `bytes` against this thread's limit, unless that would pass it or the machine's memory.
absl::Status ChargeMemory(int64_t bytes);
// Gives back what was charged, on any thread.
void RefundMemory(int64_t bytes);

// One thread's count. Another thread may use it while that one waits for it, and only one at a time.
class MemoryAccount {
 public:
  static MemoryAccount& OfThisThread();

  absl::Status Charge(int64_t bytes);
  void Refund(int64_t bytes) { held_ -= bytes; }

 private:
  friend class MemoryLimit;

  // Only its differences mean anything, so a value may die on another thread than the one that made it.
  int64_t held_ = 0;
  int64_t ceiling_ = std::numeric_limits<int64_t>::max();
};

// While it lives, this thread may hold at most `bytes` more than it does now. Zero sets no limit.
class MemoryLimit {
 public:
  explicit MemoryLimit(int64_t bytes);
  ~MemoryLimit();
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;

 private:
  int64_t outer_ceiling_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_MEMORY_H_
