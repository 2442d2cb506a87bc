#include "loopgrad/eager/listeners.h"

#include <algorithm>
#include <mutex>

#include "loopgrad/eager/ledger.h"
#include "loopgrad/eager/traced_function.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad::internal {

Tensor Versioned(const Tensor& tensor) {
  if (!IsPlainHandle(tensor)) return tensor;
  VariableState& variable = *ValueOf(tensor)->variable();
  const std::lock_guard lock(variable.mutex);
  VariableState::Version& version = variable.version;
  if (version.id == 0) version.id = NewTensorId();
  return TensorAccess::Make(
      {.value = *ValueOf(tensor), .id = version.id, .origin = version.origin, .result_index = version.result_index});
}

Tensors Versioned(absl::Span<const Tensor> tensors) {
  Tensors versioned;
  versioned.reserve(tensors.size());
  for (const Tensor& tensor : tensors) versioned.push_back(Versioned(tensor));
  return versioned;
}

void SetVersion(const Tensor& handle, const Tensor& value) {
  const TensorState& state = *TensorAccess::State(value);
  VariableState& variable = *ValueOf(handle)->variable();
  const std::lock_guard lock(variable.mutex);
  variable.version = {state.id, state.origin, state.result_index};
}

absl::Status DerivativeError(const OpDef* op, const CustomRule* rule, const std::source_location& location,
                             const absl::Status& error) {
  if (op != nullptr) return NodeError({.op = op, .location = location}, {}, error);
  return WithContext(error, Text("the derivative of ", rule->name));
}

void Listener::Start() {
  std::shared_ptr<Recorder>& recorder = Context::Current().recorder;
  if (recorder == nullptr) recorder = std::make_shared<Listeners>();
  stack_ = std::static_pointer_cast<Listeners>(recorder);
  stack_->all_.push_back(this);
  stack_->Refresh();
}

void Listener::Stop() {
  if (stack_ == nullptr) return;
  std::erase(stack_->all_, this);
  std::exchange(stack_, nullptr)->Refresh();
}

void Pause::Add(Listener& listener) {
  paused_.push_back(listener.shared_from_this());
  ++listener.pauses_;
  if (listener.stack_) listener.stack_->Refresh();
}

Pause::~Pause() {
  for (const std::shared_ptr<Listener>& listener : paused_) {
    --listener->pauses_;
    if (listener->stack_) listener->stack_->Refresh();
  }
}

Listeners* Listeners::Current() { return static_cast<Listeners*>(Context::Current().recorder.get()); }

void Listeners::Refresh() { is_listening_ = std::ranges::any_of(all_, &Listener::is_active); }

bool Listeners::Follows(absl::Span<const Tensor> inputs) const {
  return std::ranges::any_of(all_, [&](const Listener* listener) {
    return listener->is_active() && std::ranges::any_of(inputs, [&](const Tensor& x) {
             return listener->Follows(x) || (IsPlainHandle(x) && listener->Follows(Versioned(x)));
           });
  });
}

void Listeners::Record(const OpDef& op, absl::Span<const Tensor> inputs, const Attrs& attrs,
                       absl::Span<const Tensor> outputs, const std::source_location& location) {
  if (outputs.empty() || op.has(kZeroDerivative)) return;
  Tensors versioned;
  if (std::ranges::any_of(inputs, IsPlainHandle)) {
    ShowVariables(inputs);
    versioned = Versioned(inputs);
    inputs = versioned;
  }
  const Operation operation{.op = &op, .inputs = inputs, .outputs = outputs, .attrs = attrs, .location = location};
  Tell(operation, operation);
}

absl::Status Listeners::RecordWrite(const OpDef& op, absl::Span<const Tensor> inputs, const Attrs& attrs,
                                    absl::FunctionRef<absl::Status()> write) {
  // A write is no reason to watch a variable, and a Versioned handle gives none.
  Tensors versioned(inputs.begin(), inputs.end());
  versioned[0] = Versioned(EagerTensor(*ValueOf(inputs[0])));
  if (!Follows(versioned)) return write();
  const Tensor next = ValueAfterWrite(op, versioned, attrs, [&] { return VariableAccess::Of(versioned[0]).Read(); });
  LG_RETURN_IF_ERROR(write());
  LG_RETURN_IF_ERROR(next.status());
  SetVersion(inputs[0], next);
  return absl::OkStatus();
}

Tensors Listeners::CallTraced(absl::FunctionRef<Tensors(const Tensors&)> function, const Tensors& arguments) {
  const absl::StatusOr<Closure> closure = TraceClosure(function, arguments, InterpreterBackend());
  return closure.ok() ? closure->Call(arguments) : Tensors{Tensor(closure.status())};
}

void Listeners::ShowVariables(absl::Span<const Tensor> inputs) {
  for (const Tensor& input : inputs) {
    if (!IsTrainable(input)) continue;
    for (Listener* listener : all_) {
      if (listener->is_active()) listener->SeeVariable(input);
    }
  }
}

void Listeners::Tell(const Operation& for_tapes, const Operation& for_accumulators) {
  const auto carries = [](const Tensor& output) { return CarriesDerivative(TensorAccess::State(output)->value); };
  if (std::ranges::none_of(for_tapes.outputs, carries)) return;
  for (Listener* listener : all_) {
    if (listener->kind() == Listener::Kind::kTape && listener->is_active()) listener->Hear(for_tapes);
  }
  // By index, as a rule may start tapes of its own.
  for (size_t i = 0; i < all_.size(); ++i) {
    if (all_[i]->kind() != Listener::Kind::kAccumulator || !all_[i]->is_active()) continue;
    // Only the accumulators outside this one see its work.
    Pause pause;
    for (size_t inner = i; inner < all_.size(); ++inner) {
      if (all_[inner]->kind() == Listener::Kind::kAccumulator) pause.Add(*all_[inner]);
    }
    all_[i]->Hear(for_accumulators);
  }
}

}  // namespace loopgrad::internal
