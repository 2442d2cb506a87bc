// Names that TensorFlow accepts. One that is valid and free stays as it is.

#ifndef LOOPGRAD_FORMATS_EXPORT_NAMES_H_
#define LOOPGRAD_FORMATS_EXPORT_NAMES_H_

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"

namespace loopgrad::internal {

// Hands out each name once.
class NamePool {
 public:
  // `base`, with a number after it if that is taken.
  std::string Claim(const std::string& base);

 private:
  // Each name that is taken, and the last number that was put after it.
  absl::flat_hash_map<std::string, int> taken_;
};

// Of letters, digits and underscores, and unlike the name of any op.
std::string ToFunctionName(std::string_view name);
// Of small letters, digits and underscores, with a letter first.
std::string ToArgumentName(std::string_view name);
// One for which IsValidNodeName holds.
std::string ToNodeName(std::string_view name);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_EXPORT_NAMES_H_
