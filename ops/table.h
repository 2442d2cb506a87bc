// The table of every op, and applying one by name.

#ifndef LOOPGRAD_OPS_TABLE_H_
#define LOOPGRAD_OPS_TABLE_H_

#include <string_view>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

const OpTable& StandardOps();

// Applies the op called `op` where the thread's context says. `name` is for its node.
Results ApplyOp(std::string_view op, absl::Span<const Operand> operands, Attrs attrs = {}, std::string_view name = {});

// The same, for the first output.
Tensor Op(std::string_view op, absl::Span<const Operand> operands, Attrs attrs = {});

// `tensors` as operands.
std::vector<Operand> AsOperands(absl::Span<const Tensor> tensors);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_TABLE_H_
