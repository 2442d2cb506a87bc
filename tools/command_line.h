// From the words of a command line to its outcome.

#ifndef TOOLS_COMMAND_LINE_H_
#define TOOLS_COMMAND_LINE_H_

#include <string>

#include "absl/types/span.h"
#include "tools/outcome.h"

namespace loopgrad::internal::cli {

// Does what the words after the program's name ask for.
Outcome RunCommandLine(absl::Span<const std::string> words);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_COMMAND_LINE_H_
