// Elapsed time.

#ifndef TOOLS_STOPWATCH_H_
#define TOOLS_STOPWATCH_H_

#include <chrono>

namespace loopgrad::internal::cli {

class Stopwatch {
 public:
  // Since it was made, on a clock that nobody sets.
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_STOPWATCH_H_
