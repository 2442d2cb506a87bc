#include "tools/usage.h"

#include <algorithm>
#include <set>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::cli {
namespace {

class OptionParser {
 public:
  OptionParser(const Command& command, absl::Span<const std::string> words) : command_(command), rest_(words) {}

  absl::StatusOr<Options> Parse() && {
    while (!rest_.empty()) {
      const std::string& word = Take();
      if (word == "--") break;
      LG_RETURN_IF_ERROR(word.starts_with('-') ? ParseFlag(word) : SetGraph(word));
    }
    while (!rest_.empty()) LG_RETURN_IF_ERROR(SetGraph(Take()));
    if (options_.graph_path.empty()) return InvalidArgument(command_.name, " needs a GRAPH");
    for (const Flag& flag : command_.flags) {
      if (flag.required && !given_.contains(flag.name)) {
        return InvalidArgument(command_.name, " needs ", flag.name, " ", flag.value);
      }
    }
    if (command_.check) LG_RETURN_IF_ERROR(command_.check(options_));
    return std::move(options_);
  }

 private:
  const std::string& Take() {
    const std::string& word = rest_.front();
    rest_.remove_prefix(1);
    return word;
  }

  absl::Status SetGraph(const std::string& path) {
    if (!options_.graph_path.empty()) {
      return InvalidArgument(command_.name, " takes one GRAPH, but was given ", Quoted(options_.graph_path), " and ",
                             Quoted(path));
    }
    options_.graph_path = path;
    return absl::OkStatus();
  }

  absl::Status ParseFlag(std::string_view word) {
    const std::string_view name = word.substr(0, word.find('='));
    const auto flag = std::ranges::find(command_.flags, name, &Flag::name);
    if (flag == command_.flags.end()) return InvalidArgument(command_.name, " has no flag ", Quoted(name));
    if (!given_.insert(flag->name).second && !flag->repeats) return InvalidArgument(name, " is given twice");
    LG_ASSIGN_OR_RETURN(const std::string value, TakeValue(*flag, word.substr(name.size())));
    const absl::Status set = flag->set(value, options_);
    return set.ok() ? set : InvalidArgument(name, " takes ", set.message(), ", not ", Quoted(value));
  }

  // `attached` is what followed the flag's name in its own word.
  absl::StatusOr<std::string> TakeValue(const Flag& flag, std::string_view attached) {
    if (flag.value.empty()) {
      if (!attached.empty()) return InvalidArgument(flag.name, " takes no value");
      return std::string();
    }
    if (!attached.empty()) return std::string(attached.substr(1));
    if (rest_.empty() || rest_.front().starts_with("--")) return InvalidArgument(flag.name, " needs its ", flag.value);
    return Take();
  }

  const Command& command_;
  absl::Span<const std::string> rest_;
  std::set<std::string_view> given_;
  Options options_;
};

std::string Spelling(const Flag& flag) {
  return Text(flag.name, flag.value.empty() ? "" : " ", flag.value, flag.repeats ? "..." : "");
}

std::string Row(std::string term, size_t width, std::string_view meaning) {
  term.resize(std::max(width, term.size()), ' ');
  return Text("  ", term, "  ", meaning, "\n");
}

}  // namespace

absl::StatusOr<Options> ParseOptions(const Command& command, absl::Span<const std::string> words) {
  return OptionParser(command, words).Parse();
}

std::string GeneralHelp(absl::Span<const Command> commands) {
  constexpr size_t kWidth = 7;
  std::string text =
      "usage: loopgrad COMMAND GRAPH [FLAG]...\n\n"
      "Differentiates and runs TensorFlow graphs with loops. GRAPH is a GraphDef, a SavedModel or a .meta file.\n\n";
  for (const Command& command : commands) text += Row(std::string(command.name), kWidth, command.summary);
  return text +
         "\n'loopgrad COMMAND --help' lists a command's flags, and 'loopgrad --version' prints the version.\n"
         "The exit status is 0 when done, 1 for bad input or a failed run, and 2 for wrong usage.\n";
}

std::string HelpFor(const Command& command) {
  constexpr size_t kWidth = 20;
  std::string synopsis = Text("usage: loopgrad ", command.name, " GRAPH");
  std::string rows;
  for (const Flag& flag : command.flags) {
    if (flag.required) synopsis += " " + Spelling(flag);
    rows += Row(Spelling(flag), kWidth, flag.help);
  }
  if (!std::ranges::all_of(command.flags, &Flag::required)) synopsis += " [FLAG]...";
  return Text(synopsis, "\n\n", command.summary, "\n", rows.empty() ? "" : "\n", rows);
}

}  // namespace loopgrad::internal::cli
