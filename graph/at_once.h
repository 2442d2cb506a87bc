// The hook by which an op runs at once. The room `eager` defines these.

#ifndef LOOPGRAD_GRAPH_AT_ONCE_H_
#define LOOPGRAD_GRAPH_AT_ONCE_H_

#include <source_location>

#include "loopgrad/graph/context.h"

namespace loopgrad::internal {

// `inputs` are eager, and carry no error.
Results RunAtOnce(const OpDef& op, absl::Span<const Tensor> inputs, Attrs attrs, std::source_location location);

// A short cut for the commonest eager ops, which can neither fail nor need their shape rule: one that has
// OpDef::map_floats, on operands of one dtype that are scalars or have one shape. Undefined for any other.
Tensor MapAtOnce(const OpDef& op, absl::Span<const Operand> operands);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_AT_ONCE_H_
