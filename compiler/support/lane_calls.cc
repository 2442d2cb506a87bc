#include "loopgrad/compiler/support/lane_calls.h"

#include <cstddef>
#include <cstring>

namespace loopgrad::internal::native {
namespace {

template <size_t kBytes>
void CopyElements(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step * kBytes, from + i * from_step * kBytes, kBytes);
}

}  // namespace

int LoopgradCallLanes(int (*function)(void* const*, const int64_t*), void* const* buffers, const int64_t* parameters,
                      const int64_t* layout, int64_t lanes, uint64_t active) {
  const int64_t count = layout[0];
  const int64_t input_count = layout[1];
  const auto size_of = [&](int64_t i) { return layout[2 + 2 * i]; };
  int64_t words[kMaxLaneCallWords];
  void* own[kMaxLaneCallBuffers];
  for (int64_t i = 0, used = 0; i < count; used += size_of(i++)) own[i] = words + used;
  const auto exchange = [&](int64_t i, int64_t lane) {
    const int64_t bytes = layout[3 + 2 * i];
    const auto copy = bytes == 8 ? CopyElements<8> : (bytes == 4 ? CopyElements<4> : CopyElements<1>);
    std::byte* shared = static_cast<std::byte*>(buffers[i]) + lane * bytes;
    auto* alone = static_cast<std::byte*>(own[i]);
    i < input_count ? copy(shared, lanes, alone, 1, size_of(i)) : copy(alone, 1, shared, lanes, size_of(i));
  };
  for (int64_t lane = 0; lane < lanes; ++lane) {
    if ((active >> lane & 1) == 0) continue;
    for (int64_t i = 0; i < input_count; ++i) exchange(i, lane);
    if (const int code = function(own, parameters); code != 0) return code;
    for (int64_t i = input_count; i < count; ++i) exchange(i, lane);
  }
  return 0;
}

}  // namespace loopgrad::internal::native
