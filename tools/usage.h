// The syntax of a command line: reading it, and describing it.

#ifndef TOOLS_USAGE_H_
#define TOOLS_USAGE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tools/commands.h"

namespace loopgrad::internal::cli {

// Reads the words after the command's name. Every error is one of usage.
absl::StatusOr<Options> ParseOptions(const Command& command, absl::Span<const std::string> words);

// What `loopgrad --help` prints.
std::string GeneralHelp(absl::Span<const Command> commands);
// What `loopgrad COMMAND --help` prints.
std::string HelpFor(const Command& command);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_USAGE_H_
