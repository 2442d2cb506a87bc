#include "loopgrad/eager/variable_versions.h"

#include <mutex>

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

}  // namespace loopgrad::internal
