// Arrays written out as text.

#ifndef LOOPGRAD_FORMATS_LITERAL_H_
#define LOOPGRAD_FORMATS_LITERAL_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// Parses a number, a bool or nested lists of them, such as "-2.5e3", "True" or "[[1, 2], [3, 4]]", as the dense
// `dtype`. Refuses a float for an integer, a number that overflows, and lists of unequal length or depth.
absl::StatusOr<Array> ParseLiteral(std::string_view text, DType dtype);

// The same for one number or bool, into element `i` of `array`.
absl::Status ParseElement(std::string_view word, Array& array, int64_t i);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_LITERAL_H_
