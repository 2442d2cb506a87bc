// Where a product and a sum may be rounded as one.
#ifndef LOOPGRAD_COMPILER_LOWERING_ROUNDING_H_
#define LOOPGRAD_COMPILER_LOWERING_ROUNDING_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::native {

// One value has one rounding. A fused sum sees its product unrounded, so a product is fused only if:
//
// - Nothing but that sum uses it. The maximum of x * b is one of the rounded products.
// - The sum's other term is no product, wherever that was made. Equal products must cancel, as in a * a - b * b.
// - The sum does not lead to an op that makes much of the last bit: a comparison, a root, an exponential. Another
//   part of the program, such as a backward pass, may compute it again, and whether two ops fuse depends on what lies
//   around them. That way ends at loop state and at sums over many elements: a tape plan decides nothing again from
//   a sum that it has not stored.
class Rounding {
 public:
  explicit Rounding(const FuncGraph& function);

  // For a node of `function`, or of a body in it. A product and a sum are fused if both may be.
  bool MayFuse(const FuncGraph& graph, NodeId id) const { return may_fuse_.at(&graph)[id]; }

 private:
  absl::flat_hash_map<const FuncGraph*, std::vector<bool>> may_fuse_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_ROUNDING_H_
