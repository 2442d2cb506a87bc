// Where a product and a sum may be rounded as one.
#ifndef LOOPGRAD_COMPILER_LOWERING_ROUNDING_H_
#define LOOPGRAD_COMPILER_LOWERING_ROUNDING_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::native {

// A backward pass may compute a decision again, such as a branch's condition or a mask, and must reach the same one.
// Whether two ops fuse depends on what lies around them, so those on the way to a decision never do. That way ends at
// loop state and at sums over many elements: a tape plan decides nothing again from a sum that it has not stored.
class Rounding {
 public:
  bool MayFuse(const FuncGraph& graph, NodeId id) { return !StrictNodes(graph)[id]; }

 private:
  const std::vector<bool>& StrictNodes(const FuncGraph& graph);

  absl::flat_hash_map<const FuncGraph*, std::vector<bool>> strict_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_ROUNDING_H_
