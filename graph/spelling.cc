#include "loopgrad/graph/spelling.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

constexpr size_t kLongName = 8;

bool AreAlike(char a, char b) { return absl::ascii_tolower(a) == absl::ascii_tolower(b); }

bool IsWithin(std::string_view a, std::string_view b, size_t edits) {
  while (!a.empty() && !b.empty() && AreAlike(a[0], b[0])) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  if (a.empty() || b.empty()) return a.size() + b.size() <= edits;
  if (edits == 0) return false;
  const bool is_swap = a.size() > 1 && b.size() > 1 && AreAlike(a[0], b[1]) && AreAlike(a[1], b[0]);
  return IsWithin(a.substr(1), b.substr(1), edits - 1) || IsWithin(a.substr(1), b, edits - 1) ||
         IsWithin(a, b.substr(1), edits - 1) || (is_swap && IsWithin(a.substr(2), b.substr(2), edits - 1));
}

}  // namespace

bool LooksLike(std::string_view typed, std::string_view known) {
  return IsWithin(typed, known, known.size() < kLongName ? 1 : 2);
}

std::string Suggestions(std::string_view typed, absl::Span<const std::string> known) {
  constexpr size_t kMaxListed = 8;
  std::vector<std::string> near;
  for (const std::string& name : known) {
    if (LooksLike(typed, name) || name.ends_with(Text("/", typed))) near.push_back(name);
  }
  const absl::Span<const std::string> offered = near.empty() ? known : near;
  const auto quote = [](std::string* text, const std::string& name) { *text += Quoted(name); };
  std::string listed = absl::StrJoin(offered.subspan(0, kMaxListed), near.empty() ? ", " : " or ", quote);
  if (offered.size() > kMaxListed) listed += Text(" and ", offered.size() - kMaxListed, " more");
  if (!near.empty()) return Text("; did you mean ", listed, "?");
  return known.empty() ? "; there are none" : Text(known.size() == 1 ? "; there is " : "; there are ", listed);
}

}  // namespace loopgrad::internal
