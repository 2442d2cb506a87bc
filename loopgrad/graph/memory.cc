#include "loopgrad/graph/memory.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

// Only differences of `held` mean anything, so a value may die on another thread than the one that made it.
thread_local int64_t held = 0;
thread_local int64_t ceiling = std::numeric_limits<int64_t>::max();

int64_t MachineBytes() {
  static const int64_t kBytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return kBytes;
}

}  // namespace

absl::Status ChargeMemory(int64_t bytes) {
  if (bytes > MachineBytes()) {
    return absl::ResourceExhaustedError(Text("needs ", bytes, " bytes, more than this machine's memory"));
  }
  if (held + bytes > ceiling) {
    return absl::ResourceExhaustedError(Text("another ", bytes, " bytes would pass the memory limit"));
  }
  held += bytes;
  return absl::OkStatus();
}

void RefundMemory(int64_t bytes) { held -= bytes; }

MemoryLimit::MemoryLimit(int64_t bytes) : outer_ceiling_(ceiling) {
  ceiling = std::min(ceiling, held + (bytes > 0 ? std::min(bytes, MachineBytes()) : MachineBytes()));
}

MemoryLimit::~MemoryLimit() { ceiling = outer_ceiling_; }

}  // namespace loopgrad::internal
