#include "loopgrad/ops/math/recurrences.h"

#include <vector>

#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {

Tensor SolveRecurrence(const Tensor& x, const Tensor& d, bool upward) {
  // The recurrence is the transpose of the bidiagonal system whose row i holds -x[i] beside a 1.
  const Tensor ones = FilledAs(x, 1);
  const Tensor bands = Op("Pack", {upward ? -x : ones, upward ? ones : -x}, {{"axis", int64_t{-2}}});
  const Tensor column = Op("ExpandDims", {d, -1});
  const Tensor solution = Op("BandedTriangularSolve", {bands, column}, {{"lower", !upward}, {"adjoint", true}});
  return Op("Squeeze", {solution}, {{"squeeze_dims", std::vector<int64_t>{-1}}});
}

Tensor Shifted(const Tensor& x, bool upward) {
  const Tensor length = DimOf(x, -1);
  const Tensor wrapped = Op("Range", {0, length, 1}) == (upward ? Operand(0) : length - 1);
  return Where(wrapped, 0, Op("Roll", {x, upward ? 1 : -1, -1}));
}

}  // namespace loopgrad::internal
