// The names of backward nodes, which say whose derivative they are part of.
#ifndef LOOPGRAD_GRADIENTS_NAMING_H_
#define LOOPGRAD_GRADIENTS_NAMING_H_

#include <algorithm>
#include <string>
#include <string_view>

namespace loopgrad::internal {

// The scope of the nodes that differentiate the node `forward`.
inline std::string BackwardScope(std::string_view forward) { return std::string(forward) + "_grad"; }

// The same for the nodes of its tangents.
inline std::string TangentScope(std::string_view forward) { return std::string(forward) + "_jvp"; }

// The forward node that the node `name` differentiates; empty if none.
inline std::string_view ForwardNodeName(std::string_view name) {
  size_t length = 0;
  for (const std::string_view mark : {"_grad/", "_jvp/"}) {
    if (const size_t end = name.rfind(mark); end != std::string_view::npos) length = std::max(length, end);
  }
  return name.substr(0, length);
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_NAMING_H_
