#include "loopgrad/ops/linalg/phases.h"

#include <cmath>

#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

constexpr char kRefusal[] =
    "there is no derivative, as a result depends on the phases of complex eigenvectors or singular vectors, which are "
    "arbitrary. Settle them first, as by dividing each vector by the sign of one of its elements. This derivative is";

// Elements that a symmetry makes equal count as equal, so that rounding does not choose among them.
constexpr double kNearlyLargest = 0.999;

}  // namespace

Tensor StandardPhases(const Tensor& columns) {
  const Tensor sizes = Abs(StopGradient(columns));
  const Tensor is_large = sizes >= kNearlyLargest * Max(sizes, -2, {.keep_dims = true});
  const Tensor is_first = is_large && Cumsum(Cast(is_large, kInt32), -2) == 1;
  return Conj(Sign(Sum(Where(is_first, columns, 0), -2, {.keep_dims = true})));
}

Tensor CheckPhases(VjpContext& c, const Tensor& turn) {
  if (!IsComplex(turn.dtype()) || c.attrs().Find(kAnyPhasesAttr)) return turn;
  const auto largest = [](const Tensor& x) { return Max(Abs(x), {-2, -1}); };
  Tensor scale = Max(Abs(c.cotangent(0) * c.output(0)), -1);
  for (int i = 1; i < c.output_count(); ++i) scale += largest(c.cotangent(i));
  const double noise = std::sqrt(RelativeWidth(Tie::kExact, scale.dtype()));
  const Tensor is_lost = Any(Max(Abs(Diagonal(turn)), -1) > noise * scale);
  return turn * OneUnless(is_lost, kRefusal, turn.dtype());
}

}  // namespace loopgrad::internal
