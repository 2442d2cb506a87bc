// Moving the positions within blocks of an image to the batch and back, as dilated convolutions do.

#ifndef LOOPGRAD_OPS_ARRAY_BLOCKS_H_
#define LOOPGRAD_OPS_ARRAY_BLOCKS_H_

#include <vector>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// `x` has a batch axis, a spatial axis for each of the sizes `block`, and any others. Each position within a block
// becomes an image of its own.
Tensor SpaceToBatch(const Operand& x, const std::vector<int64_t>& block);
// The inverse.
Tensor BatchToSpace(const Operand& x, const std::vector<int64_t>& block);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_BLOCKS_H_
