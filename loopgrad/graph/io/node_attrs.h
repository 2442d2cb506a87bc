// A file's attributes for a node of a known op.

#ifndef LOOPGRAD_GRAPH_IO_NODE_ATTRS_H_
#define LOOPGRAD_GRAPH_IO_NODE_ATTRS_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/io/function_library.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Converts the attributes that the signature of `op` mentions, and imports the functions among them. The others are
// hints, which may be stale, and are dropped.
absl::StatusOr<Attrs> ImportAttrs(const proto::NodeDef& def, const OpDef& op, absl::Span<const DType> inputs,
                                  FunctionLibrary& library);

// Takes from `attrs` those that only repeat the outputs, such as Tout.
Attrs TakeOutputAttrs(const Signature& signature, Attrs& attrs);

// Checks what TakeOutputAttrs took against the inferred outputs of `node`.
absl::Status CheckOutputAttrs(const Node& node, const Attrs& taken);

// The dtype that `def` declares for input `index` of `count`; kNoDType if it does not say.
DType DeclaredInputDType(const proto::NodeDef& def, int index, int count, const FunctionLibrary& library);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_IO_NODE_ATTRS_H_
