// The commands, each of which takes one GRAPH and some flags.

#ifndef TOOLS_COMMANDS_H_
#define TOOLS_COMMANDS_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "tools/flags.h"
#include "tools/outcome.h"

namespace loopgrad::internal::cli {

struct Command {
  std::string_view name;
  std::string_view summary;
  std::vector<Flag> flags;
  absl::Status (*run)(const Options& options, Outcome& outcome);
  // Finds wrong usage that no single flag shows. Null if there can be none.
  absl::Status (*check)(const Options& options) = nullptr;
};

// In run.cc.
Command RunCommand();
// In bench.cc.
Command BenchCommand();
// In derivatives.cc.
Command GradCommand();
Command JvpCommand();
Command ExplainCommand();
// In compile.cc.
Command CompileCommand();

// In views.cc.
Command ConvertCommand();
Command PrintCommand();
Command DotCommand();

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_COMMANDS_H_
