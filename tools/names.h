// Tensors' names as parts of other names.

#ifndef TOOLS_NAMES_H_
#define TOOLS_NAMES_H_

#include <string>

#include "absl/strings/str_replace.h"

namespace loopgrad::internal::cli {

// `name` as typed, with each / and : as _, to call a file or a node after it.
inline std::string FlatName(const std::string& name) { return absl::StrReplaceAll(name, {{"/", "_"}, {":", "_"}}); }

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_NAMES_H_
