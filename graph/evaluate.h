// Running one op on values.

#ifndef LOOPGRAD_GRAPH_EVALUATE_H_
#define LOOPGRAD_GRAPH_EVALUATE_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// Runs any op but control flow, checking its shapes first. It may move from `inputs`. `attrs` must be bound.
absl::Status Evaluate(const OpDef& given, const Attrs& attrs, absl::Span<Value> inputs, Environment* environment,
                      Values& outputs);

// The same for a node, skipping the checks that inference has made. The error names the node.
absl::Status Evaluate(const Node& node, absl::Span<Value> inputs, Environment* environment, Values& outputs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_EVALUATE_H_
