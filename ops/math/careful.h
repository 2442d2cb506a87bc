// Arithmetic for derivative rules, in which a cotangent or a tangent that is exactly zero adds zero, whatever it is
// multiplied by. So a NaN that does not reach the result does not reach the derivative.

#ifndef LOOPGRAD_OPS_MATH_CAREFUL_H_
#define LOOPGRAD_OPS_MATH_CAREFUL_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// On the nodes that these make: a MulNoNan, an Xdivy, or a SelectV2 that keeps its last input. Each differs from the
// plain op only where that gives a NaN or an infinity, which is what lets a run try the plain op first. On
// an If, it says that the first branch is so rare that a run may try the second alone.
inline constexpr std::string_view kCarefulAttr = "_careful";

inline bool IsCareful(const Node& node) { return node.attrs.Find(kCarefulAttr) != nullptr; }
// For a node that is built anew in the place of `node`.
inline Attrs CarefulMarkOf(const Node& node) {
  return IsCareful(node) ? Attrs{{std::string(kCarefulAttr), true}} : Attrs();
}

// d * factor, but zero where `d` is.
Tensor Times(const Operand& d, const Operand& factor);
// d / divisor, but zero where `d` is.
Tensor Over(const Operand& d, const Operand& divisor);
// a * b, but zero where either is.
Tensor TimesEither(const Tensor& a, const Tensor& b);

// `x` with zeros for those of its NaNs and infinities for which `is_unused`, which broadcasts against it. Finite
// elements stay, so derivatives by whatever made them unused are still right.
Tensor Masked(const Tensor& x, absl::FunctionRef<Tensor()> is_unused);
// `x`, the result of a linear map of `d` that works on whole lines or matrices along `axes`. Each of those that has a
// NaN or an infinity becomes zeros if its part of `d` is all zeros.
Tensor MaskedAlong(const Tensor& x, const Tensor& d, const Operand& axes);
// Whether all of `d` is zero along `axes`, which are kept.
Tensor IsZeroAlong(const Tensor& d, const Operand& axes);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_MATH_CAREFUL_H_
