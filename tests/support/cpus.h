// Having sessions generate code for another CPU.
#ifndef LOOPGRAD_TESTS_SUPPORT_CPUS_H_
#define LOOPGRAD_TESTS_SUPPORT_CPUS_H_

#include <cstdlib>
#include <string>
#include <vector>

namespace loopgrad::testing {

// The machine's own, whose name is empty, and the older ones that it can stand in for.
inline std::vector<std::string> RunnableCpus() {
  std::vector<std::string> cpus = {""};
#if defined(__x86_64__)
  cpus.emplace_back("x86-64");
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) cpus.emplace_back("haswell");
#endif
  return cpus;
}

// While it lives, code is made for `cpu`.
class ForCpu {
 public:
  explicit ForCpu(const std::string& cpu) { setenv("LOOPGRAD_CPU", cpu.c_str(), /*replace=*/1); }
  ~ForCpu() { unsetenv("LOOPGRAD_CPU"); }
  ForCpu(const ForCpu&) = delete;
  ForCpu& operator=(const ForCpu&) = delete;
};

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_SUPPORT_CPUS_H_
