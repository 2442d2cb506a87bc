// Text as editors and spreadsheets save it.

#ifndef LOOPGRAD_FORMATS_TEXT_H_
#define LOOPGRAD_FORMATS_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace loopgrad::internal {

// Whether the bytes begin with the byte order mark of UTF-8 or UTF-16.
bool HasByteOrderMark(std::string_view bytes);

// Returns text that does as UTF-8 without one.
absl::StatusOr<std::string> DecodeMarkedText(std::string_view bytes);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_TEXT_H_
