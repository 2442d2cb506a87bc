// Finding the types of an op's outputs.

#ifndef LOOPGRAD_GRAPH_INFERENCE_H_
#define LOOPGRAD_GRAPH_INFERENCE_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

struct Inferred {
  Types outputs;
  Typing typing;
};

// Runs the shape rule of `op`, or traces its expansion, and folds small integer results. `attrs` must be bound.
absl::StatusOr<Inferred> InferOutputs(const OpDef& op, absl::Span<const Type> inputs, Attrs& attrs);

// `error` as a message about `node`: its op and name, its inputs' types, and the user's line.
absl::Status NodeError(const Node& node, absl::Span<const Type> inputs, const absl::Status& error);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_INFERENCE_H_
