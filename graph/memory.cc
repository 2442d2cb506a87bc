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

constinit thread_local MemoryAccount account;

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

MemoryAccount& MemoryAccount::OfThisThread() { return account; }

absl::Status MemoryAccount::Charge(int64_t bytes) {
  if (bytes > MachineBytes()) {
    return absl::ResourceExhaustedError(Text("needs ", bytes, " bytes, more than this machine's memory"));
  }
  if (held_ + bytes > ceiling_) {
    return absl::ResourceExhaustedError(Text("another ", bytes, " bytes would pass the memory limit"));
  }
  held_ += bytes;
  return absl::OkStatus();
}

absl::Status ChargeMemory(int64_t bytes) { return account.Charge(bytes); }

void RefundMemory(int64_t bytes) { account.Refund(bytes); }

MemoryLimit::MemoryLimit(int64_t bytes) : outer_ceiling_(account.ceiling_) {
  const int64_t more = bytes > 0 ? std::min(bytes, MachineBytes()) : MachineBytes();
  account.ceiling_ = std::min(account.ceiling_, account.held_ + more);
}

MemoryLimit::~MemoryLimit() { account.ceiling_ = outer_ceiling_; }

}  // namespace loopgrad::internal
