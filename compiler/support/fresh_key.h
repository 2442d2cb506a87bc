// Keys for random ops that have no seed.

#ifndef LOOPGRAD_COMPILER_SUPPORT_FRESH_KEY_H_
#define LOOPGRAD_COMPILER_SUPPORT_FRESH_KEY_H_

#include <cstdint>

namespace loopgrad::internal::native {

// One that no other call gives, and most likely no other process.
extern "C" uint64_t LoopgradFreshKey();

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_SUPPORT_FRESH_KEY_H_
