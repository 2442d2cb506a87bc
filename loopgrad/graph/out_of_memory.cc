#include "loopgrad/graph/out_of_memory.h"

namespace loopgrad::internal {
namespace {

const absl::Status& SharedError() {
  static const auto* const kError = new absl::Status(absl::ResourceExhaustedError("out of memory"));
  return *kError;
}

// Made when the program starts, while there is memory for it.
[[maybe_unused]] const absl::Status& early_error = SharedError();

}  // namespace

absl::Status OutOfMemoryError() { return SharedError(); }

}  // namespace loopgrad::internal
