// What the bytes of a file are, judged without its name.

#ifndef LOOPGRAD_FORMATS_FILE_CONTENT_H_
#define LOOPGRAD_FORMATS_FILE_CONTENT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace loopgrad::internal {

// Whether the bytes have no control character other than white space. A binary GraphDef with an op always has one.
bool LooksLikeText(std::string_view bytes);

// Whether the bytes begin with the byte order mark of UTF-8 or UTF-16.
bool HasByteOrderMark(std::string_view bytes);

// Returns text that begins with a byte order mark as UTF-8 without one.
absl::StatusOr<std::string> DecodeMarkedText(std::string_view bytes);

// Fails, saying what they are instead, if the bytes are of a format that people mistake for a GraphDef.
absl::Status RefuseOtherFormats(std::string_view bytes);

// The error for a SavedModel, which tells how to get a GraphDef from it.
absl::Status SavedModelError();

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_FILE_CONTENT_H_
