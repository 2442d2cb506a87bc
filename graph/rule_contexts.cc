#include "loopgrad/graph/rule_contexts.h"

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

absl::Status NotKnownYet(std::string_view what) { return absl::UnavailableError(Text("needs to know ", what)); }

bool IsNotKnownYet(const absl::Status& status) { return absl::IsUnavailable(status); }

std::optional<Sizes> ShapeContext::Ints(int i) {
  if (!values_.empty()) return values_[i].array().Ints();
  std::optional<Sizes> known = inputs_[i].known_values();
  asked_in_vain_ |= !known;
  return known;
}

std::optional<Dims> ShapeContext::PartialInts(int i) {
  if (std::optional<Dims> fixed = values_.empty() ? inputs_[i].fixed_values() : std::nullopt) return fixed;
  if (const std::optional<Sizes> known = Ints(i)) return ToDims(*known);
  if (const std::vector<Dim>* values = inputs_[i].values()) return Dims(values->begin(), values->end());
  const Dim count = inputs_[i].element_count();
  if (!count.known() || count.value() > kMaxRank) return std::nullopt;
  return Dims(count.value());
}

const Array* ShapeContext::Actual(int i) {
  asked_in_vain_ |= values_.empty();
  return values_.empty() ? nullptr : &values_[i].array();
}

std::optional<Sizes> ExpandContext::Ints(int i) const {
  const Array* constant = ConstantOf(inputs_[i]);
  return constant && !IsInexact(constant->dtype()) ? constant->Ints() : type(i).known_values();
}

}  // namespace loopgrad::internal
