// The count of the bytes that values hold, behind the memory limit of a run.

#ifndef LOOPGRAD_GRAPH_MEMORY_H_
#define LOOPGRAD_GRAPH_MEMORY_H_

#include <cstdint>

#include "absl/status/status.h"

namespace loopgrad::internal {

// Counts `bytes` against this thread's limit, unless that would pass it or the machine's memory.
absl::Status ChargeMemory(int64_t bytes);
// Gives back what was charged, on any thread.
void RefundMemory(int64_t bytes);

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
