#include "loopgrad/ops/linalg/phases.h"

#include <cmath>

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/library/library.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

constexpr char kRefusal[] =
    "a result depends on the phases of complex eigenvectors or singular vectors, and these are not loopgrad's. Settle "
    "them first, as by dividing each vector by the sign of one of its elements. This derivative is";

Tensor SumOfRows(const Tensor& x) { return Sum(x, -2, {.keep_dims = true}); }

Tensor IsAnchor(const Tensor& columns) {
  const Tensor sizes = Abs(StopGradient(columns));
  const Tensor is_large = sizes >= kNearlyLargest * Max(sizes, -2, {.keep_dims = true});
  return is_large && Cumsum(Cast(is_large, kInt32), -2) == 1;
}

// The row of the one element of each column that is marked.
Tensor Marked(const Tensor& marks, const Tensor& x) { return SumOfRows(Where(marks, x, 0)); }

// The row of the derivatives by the phase of each column.
Tensor ByPhases(absl::Span<const Tensor> vectors, absl::Span<const Tensor> cotangents) {
  const Tensor of_first = Imag(SumOfRows(Conj(vectors[0]) * cotangents[0]));
  return vectors.size() == 1 ? of_first : of_first + Imag(SumOfRows(Conj(vectors[1]) * cotangents[1]));
}

}  // namespace

Tensor StandardPhases(const Tensor& columns) { return Conj(Sign(Marked(IsAnchor(columns), columns))); }

Tensors TangentsWithSpin(absl::Span<const Tensor> vectors, Tensors tangents) {
  if (!IsComplex(vectors.back().dtype())) return tangents;
  const Tensor is_anchor = IsAnchor(vectors.back());
  const Tensor drift = Imag(Marked(is_anchor, tangents.back()) / Marked(is_anchor, vectors.back()));
  for (size_t i = 0; i < vectors.size(); ++i) tangents[i] -= vectors[i] * Complex(0, drift);
  return tangents;
}

Tensors CotangentsWithSpin(absl::Span<const Tensor> vectors, Tensors cotangents) {
  if (!IsComplex(vectors.back().dtype())) return cotangents;
  const Tensor by_phase = ByPhases(vectors, cotangents);
  const Tensor is_anchor = IsAnchor(vectors.back());
  cotangents.back() -= Where(is_anchor, Complex(0, by_phase) / Conj(Marked(is_anchor, vectors.back())), 0);
  return cotangents;
}

Tensor OneUnlessPhasesDiffer(absl::Span<const Tensor> vectors, absl::Span<const Tensor> cotangents) {
  const auto largest = [](const Tensor& x) { return Max(Abs(x), {-2, -1}, {.keep_dims = true}); };
  const Tensor scale = largest(cotangents.front()) + largest(cotangents.back());
  const double noise = std::sqrt(RelativeWidth(Tie::kExact, scale.dtype()));
  const Tensor is_turned = Abs(Imag(StandardPhases(vectors.back()))) > noise;
  const Tensor is_lost = Any(is_turned && Abs(ByPhases(vectors, cotangents)) > noise * scale);
  return OneUnless(is_lost, kRefusal, vectors.back().dtype());
}

}  // namespace loopgrad::internal
