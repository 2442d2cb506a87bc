// A LibraryCall for each lane of a gang, in whose buffers the lanes of each element lie side by side.

#ifndef LOOPGRAD_COMPILER_SUPPORT_LANE_CALLS_H_
#define LOOPGRAD_COMPILER_SUPPORT_LANE_CALLS_H_

#include <cstdint>

namespace loopgrad::internal::native {

// The most buffers of one such call, and the most elements in all of them.
inline constexpr int64_t kMaxLaneCallBuffers = 16;
inline constexpr int64_t kMaxLaneCallWords = 1024;

// Calls `function` for each lane whose bit is set in `active`, until it returns a code other than 0. `layout` has the
// number of buffers and of inputs among them, and then for each its elements and the bytes of one.
extern "C" int LoopgradCallLanes(int (*function)(void* const*, const int64_t*), void* const* buffers,
                                 const int64_t* parameters, const int64_t* layout, int64_t lanes, uint64_t active);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_SUPPORT_LANE_CALLS_H_
