#include "loopgrad/formats/export_names.h"

#include "absl/strings/ascii.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/node.h"

namespace loopgrad::internal {
namespace {

// `name` with an underscore for each character that is no letter, no digit and not in `also`.
std::string Restricted(std::string_view name, std::string_view also = {}) {
  std::string restricted(name);
  for (char& c : restricted) {
    if (!absl::ascii_isalnum(c) && also.find(c) == std::string_view::npos) c = '_';
  }
  return restricted;
}

// TensorFlow's ops are in CamelCase, after any leading underscores.
bool CouldBeAnOp(const std::string& name) {
  const size_t first = name.find_first_not_of('_');
  return first != std::string::npos && absl::ascii_isupper(name[first]) && name.find('_', first) == std::string::npos;
}

}  // namespace

std::string NamePool::Claim(const std::string& base) {
  std::string name = base;
  while (!taken_.try_emplace(name).second) name = Text(base, "_", ++taken_[base]);
  return name;
}

std::string ToFunctionName(std::string_view name) {
  std::string valid = Restricted(name);
  if (valid.empty() || absl::ascii_isdigit(valid[0])) return "function" + valid;
  return CouldBeAnOp(valid) ? valid + "_function" : valid;
}

std::string ToArgumentName(std::string_view name) {
  std::string valid = absl::AsciiStrToLower(Restricted(name));
  return !valid.empty() && absl::ascii_isalpha(valid[0]) ? valid : "arg" + valid;
}

std::string ToNodeName(std::string_view name) {
  std::string valid = Restricted(name, "./->");
  return IsValidNodeName(valid) ? valid : "node" + valid;
}

}  // namespace loopgrad::internal
