// The ops that take the elements of an axis in an order: running totals, and the largest few.
#ifndef LOOPGRAD_COMPILER_LOWERING_ORDERS_H_
#define LOOPGRAD_COMPILER_LOWERING_ORDERS_H_

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

struct Run {
  Opcode combine;
  int axis;
  // Whether each total leaves out its own element, and whether they start from the last.
  bool is_exclusive;
  bool is_reversed;
};

Dense RunningTotals(Builder& b, const Dense& x, const Run& run);

// The `k` largest along the last axis, and their indices, in the order of TopKV2. Nothing if `k` is too large.
std::optional<Outputs> Largest(Builder& b, const Dense& x, int64_t k, DType index_dtype);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_ORDERS_H_
