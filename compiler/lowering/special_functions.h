// Vector forms of the functions that the C library has only for one number at a time.
#ifndef LOOPGRAD_COMPILER_LOWERING_SPECIAL_FUNCTIONS_H_
#define LOOPGRAD_COMPILER_LOWERING_SPECIAL_FUNCTIONS_H_

#include "loopgrad/compiler/lowering/tensor_ops.h"

namespace loopgrad::internal::native {

// For a small tensor in a gang; null for any other, or another op. `by_kernel` gives the op's own function, which gets
// the rare arguments.
Dense SpecialFunctionOnLanes(const TensorOp& op, absl::FunctionRef<Dense()> by_kernel);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_SPECIAL_FUNCTIONS_H_
