// Lets a derivative rule add to the forward graph, where a loop may then store the result in the place of its operands.

#ifndef LOOPGRAD_OPS_BESIDE_H_
#define LOOPGRAD_OPS_BESIDE_H_

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad::internal {

// What `make` gives, with its ops applied in the graph of `x` if that is still being built.
Tensor Beside(const Tensor& x, absl::FunctionRef<Tensor()> make);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_BESIDE_H_
