// Whole files in and out. Every error names the path and the cause.

#ifndef LOOPGRAD_FORMATS_FILE_H_
#define LOOPGRAD_FORMATS_FILE_H_

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace loopgrad::internal {

// Reads a file or a pipe to its end, and refuses one that holds more than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes = std::numeric_limits<size_t>::max());

// Creates or replaces a file atomically, keeping its permissions and any links that lead to it. A failure leaves
// nothing behind. Pipes, devices and open descriptors such as /dev/stdout are written to rather than replaced.
absl::Status WriteFile(const std::string& path, std::string content);

// One of the files that WriteFiles writes.
struct OutputFile {
  std::string path;
  std::string content;
  // Follows `content`. It is borrowed, as there may be no memory for a copy.
  std::string_view tail;
};

// Like WriteFile, but either every file changes or none does. What went to a pipe or device cannot be taken back.
absl::Status WriteFiles(absl::Span<const OutputFile> files);

// Whether this process has begun to create or replace any file, after which it is too late to give up as if nothing
// had happened. A signal handler may ask.
bool HasBegunToReplaceFiles();

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_FILE_H_
