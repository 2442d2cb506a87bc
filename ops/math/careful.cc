#include "loopgrad/ops/math/careful.h"

#include <algorithm>

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Ops that run at once are quicker without attributes, and no pass sees them.
Tensor CarefulOp(std::string_view op, absl::Span<const Operand> operands) {
  const auto is_in_graph = [](const Operand& operand) {
    const Tensor* tensor = TensorAccess::AsTensor(operand);
    return tensor && GraphOf(*tensor);
  };
  const bool runs_at_once = Context::Current().graph() == nullptr && std::ranges::none_of(operands, is_in_graph);
  return Op(op, operands, runs_at_once ? Attrs() : Attrs{{std::string(kCarefulAttr), true}});
}

bool IsEagerAndFinite(const Tensor& x) {
  const Value* value = ValueOf(x);
  return value && value->array().valid() && IsFloat(x.dtype()) && AllFinite(value->array());
}

}  // namespace

Tensor Times(const Operand& d, const Operand& factor) { return CarefulOp("MulNoNan", {factor, d}); }

Tensor Over(const Operand& d, const Operand& divisor) { return CarefulOp("Xdivy", {d, divisor}); }

Tensor TimesEither(const Tensor& a, const Tensor& b) {
  return Times(Masked(a, [&] { return b == 0; }), b);
}

Tensor Masked(const Tensor& x, absl::FunctionRef<Tensor()> is_unused) {
  // A traced function may capture an eager tensor, but never gives it another value.
  if (!IsFloat(x.dtype()) || IsEagerAndFinite(x)) return x;
  return CarefulOp("SelectV2", {is_unused() && !IsFinite(x), 0, x});
}

Tensor MaskedAlong(const Tensor& x, const Tensor& d, const Operand& axes) {
  if (IsEagerAndFinite(x)) return x;
  return CarefulOp("SelectV2", {IsZeroAlong(d, axes) && !All(IsFinite(x), axes, {.keep_dims = true}), 0, x});
}

Tensor IsZeroAlong(const Tensor& d, const Operand& axes) { return All(d == 0, axes, {.keep_dims = true}); }

}  // namespace loopgrad::internal
