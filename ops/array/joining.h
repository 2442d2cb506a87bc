// Joining tensors into one, and cutting one into several.

#ifndef LOOPGRAD_OPS_ARRAY_JOINING_H_
#define LOOPGRAD_OPS_ARRAY_JOINING_H_

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/types/span.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// `parts` one after another along `axis`. Their other sizes must agree.
Tensor Concatenate(std::initializer_list<Operand> parts, int axis = 0);
Tensor Concatenate(absl::Span<const Tensor> parts, int axis = 0);
// `parts`, which have one shape, along a new axis. `Stack({n, 3})` makes a shape from a scalar tensor and a number.
Tensor Stack(std::initializer_list<Operand> parts, int axis = 0);
Tensor Stack(absl::Span<const Tensor> parts, int axis = 0);

// The `count` tensors that were stacked along `axis` to give `x`.
std::vector<Tensor> Unstack(const Operand& x, int count, int axis = 0);
// `x` cut along `axis` into `count` equal parts.
std::vector<Tensor> Split(const Operand& x, int count, int axis = 0);
// `x` cut along `axis` into parts of `sizes`, of which one may be -1 for "the rest".
std::vector<Tensor> SplitInto(const Operand& x, const std::vector<int64_t>& sizes, int axis = 0);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_JOINING_H_
