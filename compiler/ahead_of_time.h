// Compiling a function for another program to link.
#ifndef LOOPGRAD_COMPILER_AHEAD_OF_TIME_H_
#define LOOPGRAD_COMPILER_AHEAD_OF_TIME_H_

#include <string>
#include <vector>

#include "loopgrad/compiler/native_engine.h"

namespace loopgrad::internal::native {

// What the function and its parameters are called.
struct CNames {
  std::string function;
  std::vector<std::string> arguments;
  std::vector<std::string> results;
  // Of the run-time sizes.
  std::vector<std::string> sizes;
};

struct LinkableCode {
  std::string object;
  std::string header;  // For C and C++.
};

// The code runs each of `versions`, which are optimised forms of one function, until one succeeds. What only the
// interpreter's kernels can do is refused by name.
absl::StatusOr<LinkableCode> CompileAheadOfTime(absl::Span<const Function> versions, const CNames& names,
                                                CompileOptions options);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_AHEAD_OF_TIME_H_
