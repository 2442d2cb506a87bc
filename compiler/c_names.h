// The names that code which is compiled ahead of time may have.
#ifndef LOOPGRAD_COMPILER_C_NAMES_H_
#define LOOPGRAD_COMPILER_C_NAMES_H_

#include <string>

#include "absl/status/status.h"

namespace loopgrad::internal::native {

bool IsIdentifierCharacter(char c);

// Fails unless C and C++ can declare a function `name` that takes the place of nothing which a program links.
absl::Status CheckFunctionName(const std::string& name);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_C_NAMES_H_
