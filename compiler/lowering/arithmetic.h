// Elementwise operations and reductions on tensors, none of which is empty.
#ifndef LOOPGRAD_COMPILER_LOWERING_ARITHMETIC_H_
#define LOOPGRAD_COMPILER_LOWERING_ARITHMETIC_H_

#include "loopgrad/compiler/lowering/dense.h"

namespace loopgrad::internal::native {

Dims BroadcastShape(const Dims& a, const Dims& b);

// The operands broadcast.
Dense Map(Builder& b, const Operation& operation, std::vector<Dense> operands);
Dense Map(Builder& b, Opcode code, std::vector<Dense> operands);
Dense Cast(Builder& b, const Dense& x, DType dtype);

// A scalar.
Dense Number(Builder& b, const Operation& constant);

// Combines the elements along `axes`, each of which keeps a size of 1.
Dense Reduce(Builder& b, Opcode combine, const Dense& x, absl::Span<const int> axes);
ValueId ReduceAll(Builder& b, Opcode combine, const Dense& x);

// Fails the run unless every one of `indices` is from 0 to below the int64 `size`. In `message`, $0 is an index that
// is not, and $1 is the size. Returns the indices as int64. Those that are steady in a loop are also clamped, so
// that they can be used before it, and so before the check.
Dense CheckIndices(Builder& b, const Dense& indices, ValueId size, std::string message);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_ARITHMETIC_H_
