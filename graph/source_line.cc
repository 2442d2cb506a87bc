#include "loopgrad/graph/source_line.h"

#include <mutex>
#include <set>
#include <string>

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

}  // namespace loopgrad::internal
