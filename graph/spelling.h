// Telling a slip of the keyboard from another name.

#ifndef LOOPGRAD_GRAPH_SPELLING_H_
#define LOOPGRAD_GRAPH_SPELLING_H_

#include <string>
#include <string_view>

#include "absl/types/span.h"

namespace loopgrad::internal {

// Whether `typed` is `known` but for the case of its letters and a wrong, missing, extra or swapped character, or two
// of them in a long name.
bool LooksLike(std::string_view typed, std::string_view known);

// The end of a message that `typed` is none of the `known` names: those that are near it, or else the first few.
std::string Suggestions(std::string_view typed, absl::Span<const std::string> known);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_SPELLING_H_
