// Repeated eigenvalues and singular values. The derivative of the vectors divides by the gaps between the values, so
// the rules of Eigh and Svd leave out each quotient whose gap has closed. gradients/tie_terms.h supplies its limit.

#ifndef LOOPGRAD_OPS_LINALG_TIES_H_
#define LOOPGRAD_OPS_LINALG_TIES_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// Among the attributes that a rule is given: it also leaves out the quotients at near ties.
inline constexpr std::string_view kNearTiesAttr = " near_ties";

// Whether `op` is an Eigh or an Svd. Output 0 has the values, and the others have the vectors.
bool IsSpectral(const OpDef& op);
// Whether it is one that is asked for its vectors.
bool GivesVectors(const OpDef& op, const Attrs& attrs);

// Whether `op` puts its operands in places of the program's choosing, and so may part a value from its vector.
bool PlacesOperands(const OpDef& op);

inline bool IsSvd(absl::Span<const Tensor> outputs) { return outputs.size() == 3; }

// What divides element (i, j): value j less value i, their sum, or value j alone. Only an Svd has the last two.
enum class Gap : uint8_t { kDifference, kSum, kValue };
Tensor GapsOf(const Tensor& values, Gap gap);

// Gaps of growing width: those that are surely only rounding in the largest value, those that may be, and those whose
// quotients may lose two thirds of their digits.
enum class Tie : uint8_t { kClosed, kExact, kNear };
// The widest gap of such a tie, over the largest value.
double RelativeWidth(Tie tie, DType dtype);
// Where the gaps are that narrow. A value ties with itself.
Tensor IsTie(const Tensor& values, Gap gap, Tie tie);
// Whether the outputs of an Eigh or an Svd have any such tie, as a scalar.
Tensor HasTie(absl::Span<const Tensor> outputs, Tie tie);

// How a cotangent of orthonormal `columns` would turn them into each other, and the part of it that leaves their span.
Tensor Turn(const Tensor& columns, const Tensor& cotangent);
Tensor OutOfSpan(const Tensor& columns, const Tensor& cotangent);
// The magnitudes of what the rule divides by `gap`, for these `cotangents` of the vectors among `outputs`.
Tensor NumeratorsOf(absl::Span<const Tensor> outputs, absl::Span<const Tensor> cotangents, Gap gap);

// `numerators` over the gaps, but zero where those are a tie.
Tensor OverGaps(const Tensor& numerators, const Tensor& values, Gap gap, Tie tie);

// The tangents of the vectors among `outputs` for a `change` of the matrix, with `divide` in the place of each
// division.
using Divide = absl::FunctionRef<Tensor(const Tensor& numerators, Gap gap)>;
Tensors TurnsOfVectors(absl::Span<const Tensor> outputs, const Tensor& change, Divide divide);

// The change of the matrix that moves its values by `steps` and leaves its vectors alone.
Tensor ChangeOfValues(absl::Span<const Tensor> outputs, const Tensor& steps);

// A scalar 1 of `dtype`, for a derivative to multiply by. The run fails with `refusal` if `is_lost`.
Tensor OneUnless(const Tensor& is_lost, std::string_view refusal, DType dtype);

// For ops that run at once, whose derivatives cannot see the code that follows: an error if `outputs` have a tie.
absl::Status RefuseTies(absl::Span<const Tensor> outputs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_TIES_H_
