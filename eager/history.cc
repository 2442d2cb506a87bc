#include "loopgrad/eager/history.h"

#include "loopgrad/eager/values_read.h"
#include "loopgrad/gradients/rules.h"

namespace loopgrad::internal {

std::optional<Entry::Number> AsNumber(const Tensor& tensor) {
  const TensorState& state = *TensorAccess::State(tensor);
  if (!state.value.is_array()) return std::nullopt;
  const Array& array = state.value.array();
  if (array.rank() > 0 || !IsFloat(array.dtype()) || !array.valid()) return std::nullopt;
  return Entry::Number{array.DoubleAt(0), array.dtype(), state.result_index};
}

const Attrs& Entry::attrs() const {
  static const Attrs* const kNone = new Attrs;
  return extras ? extras->attrs : *kNone;
}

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
  if (operation.rule || !operation.attrs.empty()) {
    entry->extras = std::make_unique<Entry::Extras>(operation.rule, operation.attrs);
  }
  entry->location = operation.location;
  entry->sequence = ++recorded_;
  for (size_t i = 0; i < count; ++i) {
    const Tensor& tensor = operation.inputs[i];
    Entry::Input& input = entry->inputs.emplace_back();
    if (wanted[i]) {
      input.id = IdOf(tensor);
      input.producer = static_cast<Entry*>(ledger_.Find(tensor));
      if (input.producer != nullptr) input.origin = TensorAccess::State(tensor)->origin;
    }
    if (!(is_read ? (*is_read)[i] : reads_inputs)) {
      input.value = Hollow(tensor);
    } else if (const auto number = input.producer ? AsNumber(tensor) : std::nullopt) {
      input.value = *number;
    } else {
      input.value = tensor;
    }
  }
  for (size_t i = 0; i < operation.outputs.size(); ++i) {
    const Tensor& tensor = operation.outputs[i];
    Entry::Output& output = entry->outputs.emplace_back();
    output.id = IdOf(tensor);
    if (!is_read || !(*is_read)[count + i]) {
      output.value = Hollow(tensor);
    } else if (const auto number = AsNumber(tensor)) {
      output.value = *number;
    } else {
      output.value = EagerTensor(*ValueOf(tensor));
    }
  }
  ledger_.Add(operation.outputs, std::move(entry));
}

}  // namespace loopgrad::internal
