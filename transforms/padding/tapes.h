// Finding the lists whose items nothing sees but one push and the pops.
#ifndef LOOPGRAD_TRANSFORMS_PADDING_TAPES_H_
#define LOOPGRAD_TRANSFORMS_PADDING_TAPES_H_

#include "absl/container/flat_hash_set.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::padding {

// The EmptyTensorList nodes that make those, at any depth. Each has a constant for the shape of its elements.
absl::flat_hash_set<const Node*> FindTapes(const FuncGraph& function);

}  // namespace loopgrad::internal::padding

#endif  // LOOPGRAD_TRANSFORMS_PADDING_TAPES_H_
