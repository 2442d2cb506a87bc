// Running the parts of a loop on several cores.
#ifndef LOOPGRAD_COMPILER_SUPPORT_THREADS_H_
#define LOOPGRAD_COMPILER_SUPPORT_THREADS_H_

#include <cstdint>

namespace loopgrad::internal::native {

inline constexpr int kMaxParts = 64;

// The number of cores that this process may use, up to kMaxParts.
int AvailableCores();

// Calls `work(inputs, part)` for each part, and returns when all are done. The caller does any part that no helper
// has started, so a busy machine makes it no slower than one thread.
extern "C" void LoopgradRunParts(void (*work)(const void* inputs, int64_t part), const void* inputs, int64_t parts);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_SUPPORT_THREADS_H_
