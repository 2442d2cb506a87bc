#include "loopgrad/graph/node.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "absl/strings/ascii.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {
namespace {

const char* Intern(std::string_view name) {
  static std::mutex mutex;
  // Never destroyed, as a graph may outlive main.
  static auto* const names = new std::set<std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  auto found = names->find(name);
  if (found == names->end()) found = names->emplace(name).first;
  return found->c_str();
}

}  // namespace

SourceLine::SourceLine(std::string_view file_name, uint32_t line) : file_name_(Intern(file_name)), line_(line) {}

bool IsValidNodeName(std::string_view name) {
  const auto starts = [](char c) { return absl::ascii_isalnum(c) || c == '.'; };
  const auto continues = [&](char c) { return starts(c) || c == '_' || c == '/' || c == '-' || c == '>'; };
  return !name.empty() && starts(name[0]) && std::ranges::all_of(name, continues);
}

const std::string& Node::op_name() const {
  const auto* own = attrs.FindAs<std::string>(kForeignOpAttr);
  return own ? *own : op->name;
}

std::string Node::Describe() const { return name.empty() ? op_name() : Text(Printable(op_name()), " ", Quoted(name)); }

std::vector<Function> Node::functions() const {
  std::vector<Function> functions;
  for (const Signature::Attribute& attribute : op->signature.attributes()) {
    if (const auto* function = attrs.FindAs<Function>(attribute.name)) functions.push_back(*function);
    if (const auto* list = attrs.FindAs<std::vector<Function>>(attribute.name)) {
      functions.insert(functions.end(), list->begin(), list->end());
    }
  }
  return functions;
}

void Node::set_functions(std::vector<Function> functions) {
  size_t next = 0;
  for (const Signature::Attribute& attribute : op->signature.attributes()) {
    if (attribute.kind == "func") attrs.Set(attribute.name, functions[next++]);
    if (attribute.kind == "list(func)") attrs.Set(attribute.name, functions);
  }
}

}  // namespace loopgrad::internal
