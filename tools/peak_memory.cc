#include "tools/peak_memory.h"

#include <sys/resource.h>

#include <cstdlib>
#include <string>

#include "loopgrad/formats/file.h"

namespace loopgrad::internal::cli {

// getrusage is the second choice, as its figure starts from the size of the process that started this one.
int64_t PeakResidentBytes() {
  constexpr std::string_view kField = "VmHWM:";
  constexpr int64_t kKibibyte = 1024;
  const std::string status = ReadFile("/proc/self/status").value_or("");
  if (const size_t at = status.find(kField); at != std::string::npos) {
    return std::strtoll(&status[at + kField.size()], nullptr, 10) * kKibibyte;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * kKibibyte;
}

}  // namespace loopgrad::internal::cli
