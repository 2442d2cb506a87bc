#include "loopgrad/eager/slabs.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <thread>
#include <vector>

namespace loopgrad::internal {
namespace {

using Slot = std::span<uint8_t>;

uint8_t MarkOf(Slot slot) { return static_cast<uint8_t>(reinterpret_cast<uintptr_t>(slot.data()) % 251); }

// Enough of the large ones to fill several slabs, and some too large for any.
std::vector<Slot> MarkedSlots(std::mt19937& random) {
  std::vector<Slot> slots;
  for (int i = 0; i < 40'000; ++i) {
    const size_t bytes = i % 4 == 0 ? 1 + random() % 300 : 256;
    slots.emplace_back(static_cast<uint8_t*>(AllocateSlot(bytes)), bytes);
    std::ranges::fill(slots.back(), MarkOf(slots.back()));
  }
  std::ranges::shuffle(slots, random);
  return slots;
}

void CheckAndFree(const std::vector<Slot>& slots) {
  for (const Slot slot : slots) {
    ASSERT_EQ(reinterpret_cast<uintptr_t>(slot.data()) % alignof(std::max_align_t), 0);
    ASSERT_EQ(slot.front(), MarkOf(slot));
    ASSERT_EQ(slot.back(), MarkOf(slot));
    FreeSlot(slot.data(), slot.size());
  }
}

TEST(Slabs, KeepSlotsApartWhileAnotherThreadFrees) {
  std::mt19937 random(1);
  std::vector<Slot> slots = MarkedSlots(random);
  for (int round = 0; round < 3; ++round) {
    const std::jthread other(CheckAndFree, std::move(slots));
    slots = MarkedSlots(random);
  }
  CheckAndFree(slots);
}

}  // namespace
}  // namespace loopgrad::internal
