#include "loopgrad/eager/slabs.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <new>
#include <utility>

#include "absl/base/config.h"

namespace loopgrad::internal {
namespace {

// Slabs are aligned to their size, so a slot's address gives its slab.
constexpr size_t kSlabBytes = size_t{1} << 19;
constexpr size_t kCacheLine = 64;
constexpr size_t kGrain = alignof(std::max_align_t);
constexpr size_t kSizeClasses = 16;
// Threads take turns at these, so that few share a lock.
constexpr size_t kShards = 16;

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr size_t kLargestSlot = 0;  // It sees only what comes from new.
#else
constexpr size_t kLargestSlot = kSizeClasses * kGrain;
#endif

class Pool;

// The header, which its slots follow.
struct alignas(kCacheLine) Slab {
  Pool* pool;
  size_t slot_bytes;
  size_t untouched = sizeof(Slab);
  size_t used = 0;
  // Each freed slot starts with the address of the next.
  void* freed = nullptr;
  Slab* previous = nullptr;
  Slab* next = nullptr;

  bool is_full() const { return freed == nullptr && untouched + slot_bytes > kSlabBytes; }
};

void* MapAligned() {
  void* mapped = mmap(nullptr, 2 * kSlabBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kSlabBytes;
  std::byte* start = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(start + kSlabBytes, kSlabBytes - before);
  return start;
}

// One call is cheaper than a fault for each page. Systems without it take the faults.
void Populate([[maybe_unused]] void* slab) {
#ifdef MADV_POPULATE_WRITE
  madvise(slab, kSlabBytes, MADV_POPULATE_WRITE);
#endif
}

// The slabs of one size of slot.
class alignas(kCacheLine) Pool {
 public:
  void* Allocate(size_t slot_bytes) {
    const std::lock_guard lock(mutex_);
    if (with_room_ == nullptr) Grow(slot_bytes);
    Slab& slab = *with_room_;
    void* slot = slab.freed;
    if (slot != nullptr) {
      slab.freed = *static_cast<void**>(slot);
    } else {
      slot = reinterpret_cast<std::byte*>(&slab) + std::exchange(slab.untouched, slab.untouched + slot_bytes);
    }
    ++slab.used;
    if (slab.is_full()) Unlink(slab);
    return slot;
  }

  void Free(Slab& slab, void* slot) {
    const std::lock_guard lock(mutex_);
    if (slab.is_full()) Link(slab);
    *static_cast<void**>(slot) = std::exchange(slab.freed, slot);
    // The last one with room stays, or each short tape would map and unmap it.
    if (--slab.used > 0 || (slab.previous == nullptr && slab.next == nullptr)) return;
    Unlink(slab);
    munmap(&slab, kSlabBytes);
  }

 private:
  void Grow(size_t slot_bytes) {
    void* memory = MapAligned();
    // Short tapes touch little of the first slab.
    if (std::exchange(has_grown_, true)) Populate(memory);
    Link(*new (memory) Slab{.pool = this, .slot_bytes = slot_bytes});
  }

  void Link(Slab& slab) {
    slab.previous = nullptr;
    slab.next = std::exchange(with_room_, &slab);
    if (slab.next != nullptr) slab.next->previous = &slab;
  }

  void Unlink(const Slab& slab) {
    (slab.previous ? slab.previous->next : with_room_) = slab.next;
    if (slab.next != nullptr) slab.next->previous = slab.previous;
  }

  std::mutex mutex_;
  Slab* with_room_ = nullptr;
  bool has_grown_ = false;
};

}  // namespace

void* AllocateSlot(size_t bytes) {
  if (bytes > kLargestSlot) return operator new(bytes);
  static constinit std::array<std::array<Pool, kSizeClasses>, kShards> pools;
  static constinit std::atomic<size_t> threads = 0;
  thread_local const size_t kShard = threads++ % kShards;
  const size_t size_class = (bytes - 1) / kGrain;
  return pools[kShard][size_class].Allocate((size_class + 1) * kGrain);
}

void FreeSlot(void* slot, size_t bytes) {
  if (bytes > kLargestSlot) return operator delete(slot);
  auto* slab = reinterpret_cast<Slab*>(static_cast<std::byte*>(slot) - reinterpret_cast<uintptr_t>(slot) % kSlabBytes);
  slab->pool->Free(*slab, slot);
}

}  // namespace loopgrad::internal
