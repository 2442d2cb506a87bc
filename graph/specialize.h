// Typing a body for the arguments that it is given.

#ifndef LOOPGRAD_GRAPH_SPECIALIZE_H_
#define LOOPGRAD_GRAPH_SPECIALIZE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

struct Specialized {
  // The same nodes under the same names. Its symbols are its own.
  Function function;
  // In terms of the arguments' symbols.
  std::vector<Type> results;
};

// `function` with its types inferred again from `arguments`; itself if those are its own, but for their symbols.
absl::StatusOr<Specialized> Specialize(const Function& function, absl::Span<const Type> arguments);

// While one lives, Specialize remembers its answers on this thread. Without that, the fixed points of nested loops
// would take time exponential in their depth.
class SpecializationCache {
 public:
  SpecializationCache();
  ~SpecializationCache();
  SpecializationCache(const SpecializationCache&) = delete;
  SpecializationCache& operator=(const SpecializationCache&) = delete;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_SPECIALIZE_H_
