#include "loopgrad/runtime/float_arrays.h"

#include <algorithm>
#include <cmath>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

// Empty if it has none.
Value ContentOf(VariableState& variable) {
  const std::lock_guard lock(variable.mutex);
  return variable.value ? Value(*variable.value) : Value();
}

void Collect(const Value& value, std::vector<Array>& arrays) {
  if (value.is_array()) {
    if (IsFloat(value.dtype())) arrays.push_back(value.array());
  } else if (const ListValue* list = value.list()) {
    for (int64_t i = 0; i < list->size(); ++i) Collect((*list)[i], arrays);
  } else if (const OptionalValue* optional = value.optional(); optional && optional->components) {
    for (const Value& component : *optional->components) Collect(component, arrays);
  } else if (VariableState* variable = value.variable()) {
    Collect(ContentOf(*variable), arrays);
  }
}

}  // namespace

std::vector<Array> FloatArraysIn(absl::Span<const Value> values) {
  std::vector<Array> arrays;
  for (const Value& value : values) Collect(value, arrays);
  return arrays;
}

absl::StatusOr<Value> ReplaceFloatArrays(const Value& value,
                                         absl::FunctionRef<absl::StatusOr<Array>(const Array&)> replace) {
  if (value.is_array() && IsFloat(value.dtype())) return replace(value.array());
  if (const ListValue* list = value.list()) {
    LG_ASSIGN_OR_RETURN(ListValue copy, list->Blank(list->size()));
    for (int64_t i = 0; i < list->size(); ++i) {
      LG_ASSIGN_OR_RETURN(copy[i], ReplaceFloatArrays((*list)[i], replace));
    }
    return Value(std::move(copy));
  }
  if (const OptionalValue* optional = value.optional(); optional && optional->components) {
    std::vector<Value> components;
    for (const Value& component : *optional->components) {
      LG_ASSIGN_OR_RETURN(components.emplace_back(), ReplaceFloatArrays(component, replace));
    }
    return Value(OptionalValue{std::move(components)});
  }
  if (VariableState* variable = value.variable()) {
    LG_ASSIGN_OR_RETURN(const Value content, ReplaceFloatArrays(ContentOf(*variable), replace));
    auto copy = std::make_shared<VariableState>();
    copy->name = variable->name;
    copy->declared = variable->declared;
    if (content.is_array()) copy->value = content.array();
    return Value(std::move(copy));
  }
  return value;
}

}  // namespace loopgrad::internal
