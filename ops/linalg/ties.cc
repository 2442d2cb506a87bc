#include "loopgrad/ops/linalg/ties.h"

#include <cmath>
#include <limits>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/linalg/adjoints.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/phases.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

Tensor AsRow(const Tensor& values) { return ExpandDims(values, -2); }

}  // namespace

bool IsSpectral(const OpDef& op) { return Is(op, {"SelfAdjointEigV2", "Svd"}); }

bool GivesVectors(const OpDef& op, const Attrs& attrs) {
  return IsSpectral(op) && attrs.Bool(Is(op, "Svd") ? "compute_uv" : "compute_v");
}

bool PlacesOperands(const OpDef& op) {
  return Is(op, {"Pack", "ConcatV2", "TensorScatterUpdate", "TensorStridedSliceUpdate"});
}

Tensor GapsOf(const Tensor& values, Gap gap) {
  Tensor row = AsRow(Real(values));
  if (gap == Gap::kValue) return row;
  const Tensor column = ExpandDims(Real(values), -1);
  return gap == Gap::kSum ? row + column : row - column;
}

double RelativeWidth(Tie tie, DType dtype) {
  const double epsilon =
      dtype == kFloat32 ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
  if (tie == Tie::kNear) return std::pow(epsilon, 2.0 / 3);
  return (tie == Tie::kExact ? 16 : 4) * epsilon;
}

Tensor IsTie(const Tensor& values, Gap gap, Tie tie) {
  const Tensor largest = AsRow(Max(Abs(Real(values)), -1, {.keep_dims = true}));
  return Abs(GapsOf(values, gap)) <= RelativeWidth(tie, largest.dtype()) * largest;
}

Tensor HasTie(absl::Span<const Tensor> outputs, Tie tie) {
  const Tensor& values = outputs[0];
  const Tensor repeats = Any(Tril(IsTie(values, Gap::kDifference, tie), -1));
  // A singular value of zero leaves its two vectors free to turn apart, unless all that they can do is change sign.
  const bool zero_ties =
      IsSvd(outputs) && (IsComplex(values.dtype()) || !TypeOf(outputs[1]).SameShape(TypeOf(outputs[2])));
  return zero_ties ? repeats || Any(IsTie(values, Gap::kValue, tie)) : repeats;
}

Tensor Turn(const Tensor& columns, const Tensor& cotangent) {
  const Tensor product = AdjointTimes(columns, cotangent);
  return 0.5 * (product - Adjoint(product));
}

Tensor OutOfSpan(const Tensor& columns, const Tensor& cotangent) {
  return cotangent - MatMul(columns, AdjointTimes(columns, cotangent));
}

Tensor NumeratorsOf(absl::Span<const Tensor> outputs, absl::Span<const Tensor> cotangents, Gap gap) {
  if (gap == Gap::kValue) {
    const auto outside = [&](int i) {
      return Max(Abs(OutOfSpan(outputs[i + 1], cotangents[i])), -2, {.keep_dims = true});
    };
    return outside(0) + outside(1);
  }
  const Tensor of_u = Turn(outputs[1], cotangents[0]);
  if (!IsSvd(outputs)) return Abs(of_u);
  const Tensor of_v = Turn(outputs[2], cotangents[1]);
  return Abs(gap == Gap::kSum ? of_u - of_v : of_u + of_v);
}

Tensor OverGaps(const Tensor& numerators, const Tensor& values, Gap gap, Tie tie) {
  const Tensor is_tie = IsTie(values, gap, tie);
  return Where(is_tie, 0, Over(numerators, CastTo(Where(is_tie, 1, GapsOf(values, gap)), numerators.dtype())));
}

Tensors TurnsOfVectors(absl::Span<const Tensor> outputs, const Tensor& change, Divide divide) {
  const Tensor& u = outputs[1];
  if (!IsSvd(outputs)) {
    const Tensor inner = AdjointTimes(u, MatMul(FromLowerTriangle(change), u));
    // It is symmetric but for rounding, which a narrow gap would magnify.
    return TangentsWithSpin({u}, {MatMul(u, divide(0.5 * (inner + Adjoint(inner)), Gap::kDifference))});
  }
  const Tensor& v = outputs[2];
  const Tensor on_v = MatMul(change, v);
  const Tensor on_u = AdjointTimes(change, u);
  const Tensor inner = AdjointTimes(u, on_v);
  const Tensor mirrored = Adjoint(inner);
  const Tensor together = divide(0.5 * (inner + mirrored), Gap::kDifference);
  const Tensor apart = divide(0.5 * (inner - mirrored), Gap::kSum);
  Tensors turns = {MatMul(u, together + apart), MatMul(v, together - apart)};
  if (!TypeOf(u).SameShape(TypeOf(inner))) turns[0] += divide(on_v - MatMul(u, inner), Gap::kValue);
  if (!TypeOf(v).SameShape(TypeOf(inner))) turns[1] += divide(on_u - MatMul(v, mirrored), Gap::kValue);
  return TangentsWithSpin({u, v}, turns);
}

Tensor ChangeOfValues(absl::Span<const Tensor> outputs, const Tensor& steps) {
  return TimesAdjoint(outputs[1] * AsRow(steps), outputs.back());
}

Tensor OneUnless(const Tensor& is_lost, std::string_view refusal, DType dtype) {
  return Cast(CheckNumerics(Where(is_lost, std::numeric_limits<double>::quiet_NaN(), 1.0), refusal), dtype);
}

absl::Status RefuseTies(absl::Span<const Tensor> outputs) {
  const Tensor has_tie = HasTie(outputs, Tie::kExact);
  LG_RETURN_IF_ERROR(has_tie.status());
  if (ValueOf(has_tie)->array().IntAt(0) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "its values repeat, or a singular value is zero. The derivative there depends on the code that uses the vectors, "
      "so put both in one Jit function");
}

}  // namespace loopgrad::internal
