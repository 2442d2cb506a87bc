#include "loopgrad/runtime/scratch_pool.h"

#include <algorithm>

namespace loopgrad::internal {
namespace {

// Kept beside the largest piece. So any number of small functions, or two large ones, take turns without allocating.
constexpr int64_t kAllowance = int64_t{64} << 20;

}  // namespace

std::unique_ptr<Scratch> ScratchPool::Take(const Executable* owner) {
  const std::lock_guard lock(mutex_);
  const auto entry = std::ranges::find(idle_.rbegin(), idle_.rend(), owner, &Entry::owner);
  if (entry == idle_.rend()) return nullptr;
  std::unique_ptr<Scratch> scratch = std::move(entry->scratch);
  idle_.erase(std::prev(entry.base()));
  return scratch;
}

void ScratchPool::Put(const Executable* owner, std::unique_ptr<Scratch> scratch) {
  const std::lock_guard lock(mutex_);
  idle_.push_back({owner, std::move(scratch)});
}

void ScratchPool::FreeAllOf(const Executable* owner) {
  const std::lock_guard lock(mutex_);
  std::erase_if(idle_, [&](const Entry& entry) { return entry.owner == owner; });
}

void ScratchPool::MakeRoom(const Executable* owner, int64_t bytes, int64_t memory_limit) {
  const std::lock_guard lock(mutex_);
  int64_t kept = 0;
  int64_t largest = 0;
  for (const Entry& entry : idle_) {
    if (entry.owner == owner) continue;
    kept += entry.scratch->bytes();
    largest = std::max(largest, entry.scratch->bytes());
  }
  int64_t allowed = largest + kAllowance;
  if (memory_limit > 0) allowed = std::min(allowed, memory_limit - bytes);
  for (Entry& entry : idle_) {
    if (kept <= allowed) break;
    if (entry.owner == owner) continue;
    kept -= entry.scratch->bytes();
    entry.scratch.reset();
  }
  std::erase_if(idle_, [](const Entry& entry) { return entry.scratch == nullptr; });
}

}  // namespace loopgrad::internal
