// Telling a slip of the keyboard from a name that a later TensorFlow may have added.

#ifndef LOOPGRAD_FORMATS_SPELLING_H_
#define LOOPGRAD_FORMATS_SPELLING_H_

#include <string_view>

namespace loopgrad::internal {

// Whether `typed` is `known` but for the case of its letters and a wrong, missing, extra or swapped character, or two
// of them in a long name.
bool LooksLike(std::string_view typed, std::string_view known);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_SPELLING_H_
