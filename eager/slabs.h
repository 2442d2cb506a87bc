// Memory for the many small records of a tape. Taken from malloc, their page faults and frees cost more than the ops.

#ifndef LOOPGRAD_EAGER_SLABS_H_
#define LOOPGRAD_EAGER_SLABS_H_

#include <cstddef>

namespace loopgrad::internal {

// Like operator new. Any thread may free the slot, with the same `bytes`. Slabs that empty go back to the system.
void* AllocateSlot(size_t bytes);
void FreeSlot(void* slot, size_t bytes);

// The same for std::allocate_shared.
template <typename T>
struct SlotAllocator {
  using value_type = T;

  SlotAllocator() = default;
  template <typename Other>
  explicit SlotAllocator(const SlotAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(AllocateSlot(count * sizeof(T))); }
  void deallocate(T* slot, size_t count) { FreeSlot(slot, count * sizeof(T)); }
  friend bool operator==(SlotAllocator, SlotAllocator) = default;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_SLABS_H_
