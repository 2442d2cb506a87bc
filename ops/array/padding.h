// Putting margins around a tensor.

#ifndef LOOPGRAD_OPS_ARRAY_PADDING_H_
#define LOOPGRAD_OPS_ARRAY_PADDING_H_

#include <cstdint>
#include <vector>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// The number of elements to add at each end of one axis.
struct Margin {
  int64_t before = 0;
  int64_t after = 0;
};

// `x` with a margin of the scalar `value` for each axis: `Pad(matrix, {{1, 1}, {0, 2}})`.
Tensor Pad(const Operand& x, const std::vector<Margin>& margins, const Operand& value = 0);
// The same with margins that mirror `x` about its first and last elements: 1 2 3 gives 2 1 2 3 2.
Tensor PadReflect(const Operand& x, const std::vector<Margin>& margins);
// The same with those elements repeated: 1 2 3 gives 1 1 2 3 3.
Tensor PadSymmetric(const Operand& x, const std::vector<Margin>& margins);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_PADDING_H_
