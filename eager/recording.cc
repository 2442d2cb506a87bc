#include "loopgrad/eager/recording.h"

#include <algorithm>

#include "loopgrad/eager/tape_state.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/names.h"

namespace loopgrad {

using namespace internal;  // NOLINT(google-build-using-namespace)

namespace {

bool IsDerivative(const Listener* listener) { return listener->kind() != Listener::Kind::kWatcher; }

std::unique_ptr<Pause> NewPause() {
  if (!IsEager()) Fail(InvalidArgument("recording cannot be stopped in a graph or a Jit function; use StopGradient"));
  return std::make_unique<Pause>();
}

// What `backward` gives for the `wanted` inputs, once it is sure to fit them.
absl::StatusOr<Tensors> CallChecked(const BackwardFunction& backward, const OpValues& values, const Tensors& cotangents,
                                    const std::vector<bool>& wanted) {
  Tensors gradients = backward(cotangents, wanted);
  if (gradients.size() != wanted.size()) {
    return InvalidArgument("it has ", wanted.size(), " inputs, but its backward function returns ", gradients.size());
  }
  for (int i = 0; i < values.input_count(); ++i) {
    if (!wanted[i]) gradients[i] = Tensor();
    if (!gradients[i].defined()) continue;
    if (GraphOf(gradients[i])) return InvalidArgument("its backward function returns a graph's ", gradients[i]);
    LG_ASSIGN_OR_RETURN(gradients[i], FitDerivative(gradients[i], values.input(i)));
  }
  return gradients;
}

void GoBackward(const BackwardFunction& backward, VjpContext& context) {
  Tensors cotangents;
  std::vector<bool> wanted;
  for (int i = 0; i < context.output_count(); ++i) cotangents.push_back(context.cotangent(i));
  for (int i = 0; i < context.input_count(); ++i) wanted.push_back(context.wants(i));
  const absl::StatusOr<Tensors> gradients = CallChecked(backward, context, cotangents, wanted);
  for (int i = 0; i < context.input_count(); ++i) {
    context.Add(i, gradients.ok() ? (*gradients)[i] : Tensor(gradients.status()));
  }
}

bool IsZeros(const Tensor& tensor) {
  const Array* array = ConstantOf(tensor);
  for (int64_t i = 0; array && i < array->size(); ++i) {
    if (array->DoubleAt(i) != 0) return false;
  }
  return array != nullptr;
}

// `backward` is linear in its cotangents, so its own gradient by those is the forward derivative.
absl::StatusOr<Tensors> GoForward(const BackwardFunction& backward, const OpValues& values, const Tensors& tangents) {
  std::vector<bool> wanted;
  for (const Tensor& tangent : tangents) wanted.push_back(tangent.defined());
  GradientTape tape({.watch_accessed_variables = false});
  const Listener& listener = *Listeners::Current()->all().back();
  Tensors stand_ins;
  for (int i = 0; i < values.output_count(); ++i) tape.Watch(stand_ins.emplace_back(FilledAs(values.output(i), 1)));
  LG_RETURN_IF_ERROR(FirstError(stand_ins));
  LG_ASSIGN_OR_RETURN(const Tensors gradients, CallChecked(backward, values, stand_ins, wanted));
  Tensors ys;
  Tensors weights;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    if (!listener.Follows(gradients[i]) && !IsZeros(gradients[i])) {
      return InvalidArgument("its backward function is not made of ops on its cotangents, so it has no forward mode");
    }
    ys.push_back(gradients[i]);
    weights.push_back(tangents[i]);
  }
  return tape.Vjp(ys, stand_ins, weights);
}

std::shared_ptr<const CustomRule> RuleOf(std::string_view name, BackwardFunction function) {
  const auto backward = std::make_shared<const BackwardFunction>(std::move(function));
  const auto forward = [backward](const OpValues& values, const Tensors& tangents) {
    const absl::StatusOr<Tensors> results = GoForward(*backward, values, tangents);
    return results.ok() ? *results : Tensors(values.output_count(), Tensor(results.status()));
  };
  return std::make_shared<const CustomRule>(
      CustomRule{.name = Quoted(name),
                 .backward = [backward](VjpContext& context) { GoBackward(*backward, context); },
                 .forward = forward});
}

}  // namespace

bool IsEager() { return Context::Current().graph() == nullptr; }

bool IsRecording() {
  const Listeners* listeners = Listeners::Current();
  return listeners && std::ranges::any_of(listeners->all(), [](const Listener* listener) {
           return IsDerivative(listener) && listener->is_active();
         });
}

bool WouldRecord(const std::vector<Tensor>& inputs) {
  const Recorder* recorder = Context::Current().listening_recorder();
  return recorder && std::ranges::all_of(inputs, ValueOf) && recorder->Follows(inputs);
}

StopRecording::StopRecording() : pause_(NewPause()) {
  const Listeners* listeners = Listeners::Current();
  if (listeners == nullptr) return;
  for (Listener* listener : listeners->all()) {
    if (IsDerivative(listener)) pause_->Add(*listener);
  }
}

StopRecording::StopRecording(GradientTape& tape) : pause_(NewPause()) { pause_->Add(*tape.tape_); }

StopRecording::~StopRecording() = default;

std::vector<Tensor> RecordOperation(std::string_view name, const std::vector<Tensor>& inputs,
                                    const std::vector<Tensor>& outputs, BackwardFunction backward, RecordOn on) {
  const Tensors all = Joined(inputs, outputs);
  absl::Status status = FirstError(all);
  if (status.ok() && TargetGraph(all)) {
    status = InvalidArgument("the operation ", Quoted(name), " cannot be recorded in a graph; use CustomGradient");
  }
  if (!backward) status.Update(InvalidArgument("the operation ", Quoted(name), " has no backward function"));
  if (!status.ok()) return {outputs.size(), Fail(status)};

  Tensors results;
  for (const Tensor& output : outputs) results.push_back(EagerTensor(*ValueOf(output)));
  Listeners* listeners = Listeners::Current();
  if (listeners == nullptr) return results;
  const Attrs none;
  const Tensors versioned = Versioned(inputs);
  const Operation own{
      .rule = RuleOf(name, std::move(backward)), .inputs = versioned, .outputs = results, .attrs = none};
  const Operation copy{.op = &OpNamed("IdentityN"), .inputs = outputs, .outputs = results, .attrs = none};
  listeners->ShowVariables(inputs);
  listeners->Tell(on == RecordOn::kAccumulators ? copy : own, on == RecordOn::kTapes ? copy : own);
  return results;
}

}  // namespace loopgrad
