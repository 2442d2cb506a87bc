// Running code that was compiled ahead of time, with no host around it.
#ifndef LOOPGRAD_COMPILER_SUPPORT_STANDALONE_H_
#define LOOPGRAD_COMPILER_SUPPORT_STANDALONE_H_

#include <atomic>

#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {

// The status of a call with a size that the code was not compiled for.
inline constexpr int32_t kBadSize = -3;

// Runs `entry` for kFrameSizes `sizes`, with `tensors` in its first slots. One frame is kept in `spare` between
// calls; a call that finds it taken makes its own. The number in its name changes with the layout of a Frame, so that
// an older object does not link.
extern "C" int32_t LoopgradRunObject2(EntryPoint entry, std::atomic<Frame*>* spare, int64_t frame_bytes,
                                      int64_t slot_count, const int64_t* sizes, void* const* tensors,
                                      int64_t tensor_count, int64_t flushes_subnormals);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_SUPPORT_STANDALONE_H_
