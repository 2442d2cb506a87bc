// Running Graphviz.

#ifndef TOOLS_PICTURE_H_
#define TOOLS_PICTURE_H_

#include <string>

#include "absl/status/statusor.h"

namespace loopgrad::internal::cli {

// What the `dot` on the PATH makes of `source`, in a format such as "svg". It gets no path, and no shell is involved.
absl::StatusOr<std::string> DrawPicture(const std::string& source, const std::string& format);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_PICTURE_H_
