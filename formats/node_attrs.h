// A file's attributes for a node of a known op.

#ifndef LOOPGRAD_FORMATS_NODE_ATTRS_H_
#define LOOPGRAD_FORMATS_NODE_ATTRS_H_

#include "absl/status/statusor.h"
#include "loopgrad/formats/function_library.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Keeps the name of a gradient that Python code gave to `def`, if it has one.
void ImportGradientName(const proto::NodeDef& def, Attrs& attrs);

// For a node of `graph`: converts the attributes that the signature of `op` mentions, imports the functions among them,
// and keeps the private ones that say how to differentiate it. The others are hints, which may be stale.
absl::StatusOr<Attrs> ImportAttrs(const proto::NodeDef& def, const OpDef& op, absl::Span<const DType> inputs,
                                  const FuncGraph& graph, FunctionLibrary& library);

// Takes from `attrs` those that only repeat the outputs, such as Tout.
Attrs TakeOutputAttrs(const Signature& signature, Attrs& attrs);

// Checks what TakeOutputAttrs took against the inferred outputs of `node`.
absl::Status CheckOutputAttrs(const Node& node, const Attrs& taken);

// The dtype that `def` declares for input `index` of `count`; kNoDType if it does not say.
DType DeclaredInputDType(const proto::NodeDef& def, int index, int count, const FunctionLibrary& library);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_NODE_ATTRS_H_
