#include "loopgrad/eager/history.h"

#include "loopgrad/eager/values_read.h"
#include "loopgrad/gradients/rules.h"

namespace loopgrad::internal {

void History::Watch(const Tensor& tensor) {
  if (!ledger_.Find(tensor)) watched_.insert(IdOf(tensor));
}

Tensor History::Hollow(const Tensor& tensor) {
  const Value& value = TensorAccess::State(tensor)->value;
  if (!value.is_array() || !IsFloat(value.array().dtype())) return EagerTensor(value);
  const Array* last = last_hollow_.defined() ? &TensorAccess::State(last_hollow_)->value.array() : nullptr;
  if (!last || last->dtype() != value.array().dtype() || last->sizes() != value.array().sizes()) {
    last_hollow_ = EagerTensor(Array::Hollow(value.array()));
  }
  return last_hollow_;
}

void History::Record(const Operation& operation) {
  const size_t count = operation.inputs.size();
  absl::InlinedVector<bool, 8> wanted;
  for (const Tensor& input : operation.inputs) wanted.push_back(Follows(input));
  if (std::ranges::count(wanted, true) == 0) return;
  const std::vector<bool>* is_read =
      operation.op && HasOwnRule(*operation.op) ? &ValuesRead(operation, wanted) : nullptr;
  const bool reads_inputs = operation.rule && operation.rule->reads_inputs;

  std::unique_ptr<Entry> entry(new Entry);
  entry->op = operation.op;
  entry->rule = operation.rule;
  if (!operation.attrs.empty()) entry->attrs = operation.attrs;
  entry->location = operation.location;
  entry->sequence = ++recorded_;
  for (size_t i = 0; i < count; ++i) {
    const Tensor& tensor = operation.inputs[i];
    auto* producer = static_cast<Entry*>(ledger_.Find(tensor));
    entry->inputs.push_back({.id = wanted[i] ? IdOf(tensor) : 0,
                             .producer = producer,
                             .origin = producer ? TensorAccess::State(tensor)->origin : nullptr,
                             .value = (is_read ? (*is_read)[i] : reads_inputs) ? tensor : Hollow(tensor)});
  }
  for (size_t i = 0; i < operation.outputs.size(); ++i) {
    const Tensor& tensor = operation.outputs[i];
    const bool is_kept = is_read && (*is_read)[count + i];
    entry->outputs.push_back({IdOf(tensor), is_kept ? EagerTensor(*ValueOf(tensor)) : Hollow(tensor)});
  }
  ledger_.Add(operation.outputs, std::move(entry));
}

}  // namespace loopgrad::internal
