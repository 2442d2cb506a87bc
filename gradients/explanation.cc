#include "loopgrad/gradients/explanation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "loopgrad/graph/text/escape.h"

namespace loopgrad {
namespace {

using internal::JsonString;
using internal::Legible;

// A longer name pushes its own row aside rather than every row.
constexpr int kWidestColumn = 48;

std::string Count(int64_t count, const char* noun) { return absl::StrCat(count, " ", noun, count == 1 ? "" : "s"); }

std::string LoopText(const Explanation::Loop& loop) {
  std::string text = absl::StrCat("loop ", Legible(loop.name), ": ", Count(loop.accumulators, "accumulator"), ", ",
                                  loop.bytes_per_iteration ? Count(*loop.bytes_per_iteration, "byte") : "unknown bytes",
                                  " per iteration");
  if (loop.checkpoints > 0) absl::StrAppend(&text, ", ", Count(loop.checkpoints, "checkpoint"));
  text += loop.is_independent ? "; its trips are independent\n" : "\n";
  int tensor_width = 0;
  int how_width = 0;
  for (const Explanation::Value& value : loop.values) {
    tensor_width = std::max(tensor_width, std::min(static_cast<int>(value.tensor.size()), kWidestColumn));
    how_width = std::max(how_width, static_cast<int>(value.how.size()));
  }
  for (const auto& [tensor, how, why] : loop.values) {
    absl::StrAppendFormat(&text, "  %-*s  %-*s  %s\n", tensor_width, Legible(tensor), how_width, how, Legible(why));
  }
  return text;
}

// One item per line, after `indent`.
std::string JsonList(const std::vector<std::string>& items, const char* indent) {
  if (items.empty()) return "[]";
  return absl::StrCat("[\n", indent, absl::StrJoin(items, absl::StrCat(",\n", indent)), "]");
}

std::string LoopJson(const Explanation::Loop& loop) {
  std::vector<std::string> values;
  for (const auto& [tensor, how, why] : loop.values) {
    values.push_back(absl::StrFormat(R"({"tensor": %s, "how": %s, "why": %s})", JsonString(tensor), JsonString(how),
                                     JsonString(why)));
  }
  return absl::StrFormat(
      R"({"name": %s, "accumulators": %d, "bytes_per_iteration": %s, "checkpoints": %d, "independent": %s, )"
      R"("values": %s})",
      JsonString(loop.name), loop.accumulators,
      loop.bytes_per_iteration ? absl::StrCat(*loop.bytes_per_iteration) : "null", loop.checkpoints,
      loop.is_independent ? "true" : "false", JsonList(values, "    "));
}

}  // namespace

std::string Explanation::ToString() const {
  std::string text = loops.empty() ? "the gradient crosses no loop\n" : "";
  for (const Loop& loop : loops) absl::StrAppend(&text, text.empty() ? "" : "\n", LoopText(loop));
  for (const std::string& warning : warnings) absl::StrAppend(&text, "warning: ", Legible(warning), "\n");
  return text;
}

std::string Explanation::ToJson() const {
  std::vector<std::string> loop_items;
  for (const Loop& loop : loops) loop_items.push_back(LoopJson(loop));
  std::vector<std::string> warning_items;
  for (const std::string& warning : warnings) warning_items.push_back(JsonString(warning));
  return absl::StrFormat("{\"loops\": %s,\n \"warnings\": %s}\n", JsonList(loop_items, "  "),
                         JsonList(warning_items, "  "));
}

}  // namespace loopgrad
