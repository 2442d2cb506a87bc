// A graph of the IR as a GraphDef message.

#ifndef LOOPGRAD_FORMATS_EXPORT_H_
#define LOOPGRAD_FORMATS_EXPORT_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// A message that TensorFlow imports and runs, the same for equal graphs. Fails with the graph's own error if it has
// one.
absl::StatusOr<proto::GraphDef> ExportGraphDef(const Graph& graph);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_EXPORT_H_
