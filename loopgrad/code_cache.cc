#include "loopgrad/code_cache.h"

#include <set>

namespace loopgrad::internal {
namespace {

// A node with its name, types and step in a schedule. An interpreted loop of 200 scalar ops took 460 bytes for each.
constexpr int64_t kNodeBytes = 512;

// Skips the `bodies` and `constants` that it has seen, and adds the others to them.
int64_t UnseenBytes(const FuncGraph& graph, std::set<const FuncGraph*>& bodies, std::set<const void*>& constants) {
  if (!bodies.insert(&graph).second) return 0;
  int64_t bytes = graph.size() * kNodeBytes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    for (const Function& body : node.functions()) bytes += UnseenBytes(*body, bodies, constants);
    const auto* constant = node.attrs.FindAs<Array>("value");
    if (constant && constant->valid() && constants.insert(constant->raw()).second) {
      bytes += static_cast<int64_t>(constant->bytes());
    }
  }
  return bytes;
}

}  // namespace

int64_t GraphBytes(const FuncGraph& graph, const FuncGraph* source) {
  std::set<const void*> constants;
  std::set<const FuncGraph*> bodies;
  if (source != nullptr) UnseenBytes(*source, bodies, constants);
  bodies.clear();
  return UnseenBytes(graph, bodies, constants);
}

}  // namespace loopgrad::internal
