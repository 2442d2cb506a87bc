// How tapes and accumulators tell apart the values that one variable holds in turn. Each value has the id and the
// origin of a tensor, so one that a recorded write made is followed, and one that any other write made is not.

#ifndef LOOPGRAD_EAGER_VARIABLE_VERSIONS_H_
#define LOOPGRAD_EAGER_VARIABLE_VERSIONS_H_

#include "absl/types/span.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// The handle `tensor` under the id and the origin of the value that its variable holds now. Any other eager tensor, and
// a handle that has an id of its own already, stay as they are.
Tensor Versioned(const Tensor& tensor);
Tensors Versioned(absl::Span<const Tensor> tensors);

// Whether Versioned would change the eager `tensor`.
inline bool IsPlainHandle(const Tensor& tensor) {
  const TensorState& state = *TensorAccess::State(tensor);
  return state.value.variable() && state.value.variable()->id == state.id;
}

// Says that the variable of `handle` has just been given `value`.
void SetVersion(const Tensor& handle, const Tensor& value);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_VARIABLE_VERSIONS_H_
