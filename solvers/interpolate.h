// Values between the points of a table.

#ifndef LOOPGRAD_SOLVERS_INTERPOLATE_H_
#define LOOPGRAD_SOLVERS_INTERPOLATE_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// The straight line between the two rows of `values` whose `points`, an ascending vector, lie around each of `x`.
// Beyond the ends it is the first or the last row. The result has the axes of `x` and then those of a row.
Tensor Interpolate(const Operand& x, const Tensor& points, const Tensor& values);

}  // namespace loopgrad

#endif  // LOOPGRAD_SOLVERS_INTERPOLATE_H_
