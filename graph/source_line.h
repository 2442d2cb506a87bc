// Where in the user's program an op was written.

#ifndef LOOPGRAD_GRAPH_SOURCE_LINE_H_
#define LOOPGRAD_GRAPH_SOURCE_LINE_H_

#include <cstdint>
#include <source_location>
#include <string_view>

namespace loopgrad::internal {

// Like std::source_location, but it can also name a line of the program that wrote a graph's file.
class SourceLine {
 public:
  // No line at all.
  SourceLine() = default;
  SourceLine(const std::source_location& location) : in_this_program_(location) {}
  // The process keeps one copy of each file name, so that a SourceLine costs nothing to copy.
  SourceLine(std::string_view file_name, uint32_t line);

  const char* file_name() const { return file_name_ ? file_name_ : in_this_program_.file_name(); }
  // 0 if there is none.
  uint32_t line() const { return file_name_ ? line_ : in_this_program_.line(); }
  // Empty for a line of another program. Eager ops keep this smaller form.
  std::source_location in_this_program() const { return in_this_program_; }

 private:
  std::source_location in_this_program_;
  const char* file_name_ = nullptr;
  uint32_t line_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_SOURCE_LINE_H_
