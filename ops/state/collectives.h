// Ops that all the replicas of a Replicas::Run make together, in one order. They take float32, float64, int32 and
// int64.
//
// A derivative through them is that of the sum of all replicas' results, by this replica's own tensors.

#ifndef LOOPGRAD_OPS_STATE_COLLECTIVES_H_
#define LOOPGRAD_OPS_STATE_COLLECTIVES_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "loopgrad/graph/shape.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {

namespace internal {
// Replica 0's `value`, to write to the mirrored `variable`. It fails on all if one's differs by more than rounding.
Tensor AgreedOn(const Tensor& value, std::string_view variable);
}  // namespace internal

enum class Reduction : uint8_t { kSum, kMean, kMax };

// Combines the replicas' tensors, which have one shape, element by element. All get the same bits.
Tensor AllReduce(const Operand& x, Reduction reduction = Reduction::kSum);
// The same for each of `xs`, in one message for each dtype.
std::vector<Tensor> AllReduce(const std::vector<Tensor>& xs, Reduction reduction = Reduction::kSum);

// The `x` of the replica `root`. The others' must have its shape.
Tensor Broadcast(const Operand& x, int root = 0);

// The rows of every replica's `x`, in the order of their ids. Each may have any number. Give their `total` in a loop,
// so that what follows has a known shape and is compiled.
Tensor AllGather(const Operand& x, int64_t total = kUnknownDim);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_STATE_COLLECTIVES_H_
