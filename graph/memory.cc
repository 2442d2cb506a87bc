#include "loopgrad/graph/memory.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

// Only differences of `held` mean anything, so a value may die on another thread than the one that made it.
thread_local int64_t held = 0;
thread_local int64_t ceiling = std::numeric_limits<int64_t>::max();

// The least of the numbers in `file` of the control group `group` under `root`, and of the groups above it.
int64_t GroupLimit(const std::string& root, std::filesystem::path group, const char* file) {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (;; group = group.parent_path()) {
    int64_t limit = 0;
    if (std::ifstream(root / group.relative_path() / file) >> limit) least = std::min(least, limit);
    if (!group.has_relative_path()) return least;
  }
}

// Of the machine, or of the container that this process is in.
int64_t InstalledBytes() {
  int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group);) {
    if (controllers.empty()) bytes = std::min(bytes, GroupLimit("/sys/fs/cgroup", group, "memory.max"));
    if (controllers == "memory")
      bytes = std::min(bytes, GroupLimit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
  }
  return bytes;
}

// The system ends a process that takes it all, so some is left for what is not counted.
int64_t MachineBytes() {
  static const int64_t kBytes = InstalledBytes() / 16 * 15;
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
