// TensorFlow's op For, which is a While here.

#ifndef LOOPGRAD_FORMATS_FOR_LOOP_H_
#define LOOPGRAD_FORMATS_FOR_LOOP_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// The function from that op's inputs (start, limit, delta and the state) to its outputs. `body` takes the index and the
// state.
absl::StatusOr<Function> ForLoopOver(const Function& body);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_FOR_LOOP_H_
