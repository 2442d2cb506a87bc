// How much memory the process has used.

#ifndef TOOLS_PEAK_MEMORY_H_
#define TOOLS_PEAK_MEMORY_H_

#include <cstdint>

namespace loopgrad::internal::cli {

int64_t PeakResidentBytes();

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_PEAK_MEMORY_H_
