#include "loopgrad/compiler/loan.h"

#include <mutex>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal::native {
namespace {

absl::StatusOr<Array> Apply(OpName op, internal::Values inputs, const Attrs& attrs = {}) {
  internal::Values outputs;
  LG_RETURN_IF_ERROR(Evaluate(OpNamed(op), attrs, absl::MakeSpan(inputs), nullptr, outputs));
  return outputs[0].array();
}

// `theirs` and `ours` were both made from `original`.
absl::StatusOr<Array> Merged(const Array& original, const Array& theirs, const Array& ours, LoanUse use) {
  Array changed = ours;
  if (use == LoanUse::kAdds) {
    LG_ASSIGN_OR_RETURN(const Array added, Apply("Sub", {ours, original}));
    LG_ASSIGN_OR_RETURN(changed, Apply("AddV2", {theirs, added}));
  }
  LG_ASSIGN_OR_RETURN(const Array is_untouched, Apply("Equal", {ours, original}, {{"incompatible_shape_error", true}}));
  return Apply("SelectV2", {is_untouched, theirs, changed});
}

}  // namespace

absl::StatusOr<Loan> Loan::Of(const Value& handle, LoanUse use) {
  VariableState& variable = *handle.variable();
  std::unique_lock lock(variable.mutex);
  const std::optional<Array> value = variable.value;
  lock.unlock();
  Loan loan;
  loan.handle_ = handle;
  loan.use_ = use;
  loan.state_ =
      Array::FromInts(kInt32, {}, {static_cast<int64_t>(value ? LoanState::kIsUnchanged : LoanState::kHasNoValue)});
  LG_ASSIGN_OR_RETURN(loan.original_,
                      value ? *value : Array::Zeros(variable.declared.dtype(), variable.declared.sizes()));
  loan.elements_ = loan.original_;
  if (use != LoanUse::kReads) LG_RETURN_IF_ERROR(loan.elements_.MakeUnique());
  return loan;
}

absl::Status Loan::Return() const {
  if (state_.IntAt(0) != static_cast<int64_t>(LoanState::kIsChanged)) return absl::OkStatus();
  VariableState& variable = *handle_.variable();
  const std::lock_guard lock(variable.mutex);
  const bool is_alone = !variable.value || std::as_const(*variable.value).raw() == original_.raw();
  LG_ASSIGN_OR_RETURN(Array value, is_alone ? elements_ : Merged(original_, *variable.value, elements_, use_));
  variable.Set(std::move(value));
  return absl::OkStatus();
}

}  // namespace loopgrad::internal::native
