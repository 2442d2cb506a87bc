// How the programs that do the work answer the benchmark that starts them.

#ifndef LOOPGRAD_BENCHMARKS_EAGER_REPORT_H_
#define LOOPGRAD_BENCHMARKS_EAGER_REPORT_H_

#include <cstdio>
#include <ctime>
#include <fstream>
#include <string>

namespace loopgrad::benchmarks {

// Runs `work`, and prints its seconds on the processor, the process's peak memory in bytes, and its result.
template <typename Work>
void Report(Work work) {
  const std::clock_t start = std::clock();
  const double result = work();
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kibibytes = 0;
  status >> kibibytes;
  std::printf("%.17g %.17g %.17g\n", seconds, kibibytes * 1024, result);
}

}  // namespace loopgrad::benchmarks

#endif  // LOOPGRAD_BENCHMARKS_EAGER_REPORT_H_
