// The flags of the command, and the options that they set.

#ifndef TOOLS_FLAGS_H_
#define TOOLS_FLAGS_H_

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/session.h"

namespace loopgrad::internal::cli {

// The two sides of `--feed NAME=VALUE`. The name is empty for a whole archive.
struct FeedText {
  std::string name;
  std::string value;
};

// The two sides of `--input NAME[=SIZES]`.
struct InputText {
  std::string name;
  // Each is a number, or the name of a size that the caller passes.
  std::optional<std::vector<std::variant<int64_t, std::string>>> sizes;
};

// All that a command line can say. Each command reads the parts that its flags set.
struct Options {
  std::string graph_path;
  std::string signature;
  std::string output;  // Empty if there is none.
  bool json = false;

  std::vector<FeedText> feeds;
  std::vector<std::string> fetches;
  std::vector<std::string> initializers;
  SessionOptions session;
  int repeat = 10;

  std::string of;
  std::vector<std::string> wrt;
  std::vector<std::string> tangents;
  std::optional<std::string> cotangent;
  std::optional<std::string> prefix;
  GradientOptions gradient;

  std::vector<InputText> inputs;
  std::optional<std::string> function;
  std::string cpu = "generic";
};

struct Flag {
  std::string_view name;   // With its dashes.
  std::string_view value;  // What help calls its value; empty if it takes none.
  std::string_view help;
  // Records one occurrence. An error says what the value should be.
  absl::Status (*set)(const std::string& value, Options& options);
  bool repeats = false;
  bool required = false;
};

// Every command has it, after its own.
Flag SignatureFlag();

// The flags of each command, in the order of its help.
std::vector<Flag> RunFlags();
std::vector<Flag> BenchFlags();
std::vector<Flag> GradFlags();
std::vector<Flag> JvpFlags();
std::vector<Flag> ExplainFlags();
std::vector<Flag> CompileFlags();
std::vector<Flag> ConvertFlags();
std::vector<Flag> DotFlags();

// What --engine calls `engine`.
std::string_view NameOf(Engine engine);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_FLAGS_H_
