// Finding where a NaN or an infinity first appears.

#ifndef LOOPGRAD_RUNTIME_NUMERICS_H_
#define LOOPGRAD_RUNTIME_NUMERICS_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal {

// Whether the node makes new numbers, rather than passing on those of a constant, a variable or a list.
bool IsComputation(const Node& node);
// Whether no array among `values` holds a NaN or an infinity.
bool AllFinite(absl::Span<const Value> values);
// Says that `node` made these `outputs` from finite inputs, and whose derivative it is part of, if any's.
absl::Status NonFiniteError(const Node& node, absl::Span<const Value> outputs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_NUMERICS_H_
