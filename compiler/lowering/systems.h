// Cholesky factors and linear solves.
#ifndef LOOPGRAD_COMPILER_LOWERING_SYSTEMS_H_
#define LOOPGRAD_COMPILER_LOWERING_SYSTEMS_H_

#include "loopgrad/compiler/lowering/dense.h"

namespace loopgrad::internal::native {

// Factors `matrices`, or solves them for `sides`, which is null for kCholesky. The two have one batch, and are not
// empty. The result is null if the matrices are so large that the interpreter's blocked kernel is faster.
Dense SolveSystems(Builder& b, SmallSystems::Method method, const Dense& matrices, const Dense& sides);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_SYSTEMS_H_
