#include "tools/command_line.h"

#include <algorithm>
#include <vector>

#include "loopgrad/graph/out_of_memory.h"
#include "tools/commands.h"
#include "tools/usage.h"

namespace loopgrad::internal::cli {
namespace {

constexpr std::string_view kVersion = "0.2.0";

bool AsksForHelp(std::string_view word) { return word == "--help" || word == "-h"; }

Outcome Printed(std::string text) {
  Outcome outcome;
  outcome.out = std::move(text);
  return outcome;
}

Outcome WrongUsage(std::string_view message, std::string_view helpful_words) {
  Outcome outcome;
  outcome.status = kWrongUsage;
  outcome.Say(Text(message, "; see '", helpful_words, " --help'"));
  return outcome;
}

Outcome Execute(const Command& command, absl::Span<const std::string> words) {
  if (std::any_of(words.begin(), std::ranges::find(words, "--"), AsksForHelp)) return Printed(HelpFor(command));
  const absl::StatusOr<Options> options = ParseOptions(command, words);
  if (!options.ok()) return WrongUsage(Text(options.status().message()), Text("loopgrad ", command.name));
  Outcome outcome;
  const absl::Status status = CatchOutOfMemory([&] { return command.run(*options, outcome); });
  if (!status.ok()) {
    outcome.status = kFailed;
    outcome.Say(Text(status.message()));
  }
  return outcome;
}

}  // namespace

Outcome RunCommandLine(absl::Span<const std::string> words) {
  if (words.empty()) return WrongUsage("no command was given", "loopgrad");
  if (words[0] == "--version") return Printed(Text("loopgrad ", kVersion, "\n"));
  std::vector<Command> commands = {RunCommand(),     GradCommand(),    JvpCommand(),   ExplainCommand(), BenchCommand(),
                                   CompileCommand(), ConvertCommand(), PrintCommand(), DotCommand()};
  for (Command& each : commands) each.flags.push_back(SignatureFlag());
  const bool is_help = words[0] == "help" || AsksForHelp(words[0]);
  if (is_help && words.size() == 1) return Printed(GeneralHelp(commands));
  const std::string_view name = words[is_help ? 1 : 0];
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) return WrongUsage(Text("there is no command ", Quoted(name)), "loopgrad");
  return is_help ? Printed(HelpFor(*command)) : Execute(*command, words.subspan(1));
}

}  // namespace loopgrad::internal::cli
