// A GraphDef message as a graph of the IR.

#ifndef LOOPGRAD_FORMATS_IMPORT_H_
#define LOOPGRAD_FORMATS_IMPORT_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Keeps every node's name and edges, and infers all types anew. A node that `ops` cannot run becomes a ForeignOp.
// An error names its node, and the function that holds it. `ops` must outlive the graph.
absl::StatusOr<Graph> ImportGraphDef(const proto::GraphDef& file, const OpTable& ops);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_IMPORT_H_
