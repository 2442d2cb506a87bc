// The names of backward nodes, which say whose derivative they are part of.
#ifndef LOOPGRAD_GRADIENTS_NAMING_H_
#define LOOPGRAD_GRADIENTS_NAMING_H_

#include <string>
#include <string_view>

namespace loopgrad::internal {

// The scope of the nodes that differentiate the node `forward`.
inline std::string BackwardScope(std::string_view forward) { return std::string(forward) + "_grad"; }

// The forward node that the node `name` differentiates; empty if none.
inline std::string_view ForwardNodeName(std::string_view name) {
  const size_t end = name.rfind("_grad/");
  return end == std::string_view::npos ? std::string_view() : name.substr(0, end);
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_NAMING_H_
