#include "loopgrad/solvers/interpolate.h"

#include "loopgrad/core.h"

namespace loopgrad {

Tensor Interpolate(const Operand& x, const Tensor& points, const Tensor& values) {
  const Tensor last = Size(points) - 1;
  Tensor fits = Assert(Size(values, 0) == last + 1 && All(points[Slice(kOpen, -1)] <= points[Slice(1, kOpen)]),
                       "Interpolate needs ascending points, and a row of values for each");
  if (!fits.ok()) return fits;
  const ControlDependencies after({fits});
  const Tensor inside = Clip(x, points[0], points[last]);
  const Tensor above = Minimum(SearchSorted(points, inside, Side::kRight), last);
  const Tensor below = Maximum(above - 1, 0);
  const Tensor width = Take(points, above) - Take(points, below);
  Tensor share = Where(width == 0, 1, (inside - Take(points, below)) / width);
  for (int axis = 1; axis < values.shape().rank(); ++axis) share = ExpandDims(share, -1);
  return MulNoNan(Take(values, below), 1 - share) + MulNoNan(Take(values, above), share);
}

}  // namespace loopgrad
