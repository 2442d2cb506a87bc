// Cholesky factors and linear solves.
#ifndef LOOPGRAD_COMPILER_LOWERING_SYSTEMS_H_
#define LOOPGRAD_COMPILER_LOWERING_SYSTEMS_H_

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

// Factors `matrices`, or solves them for `sides`, which is null for kCholesky. The two have one batch, and are not
// empty. The result is null if the matrices are so large that the interpreter's blocked kernel is faster.
Dense SolveSystems(Builder& b, SmallSystems::Method method, const Dense& matrices, const Dense& sides);

struct Bands {
  bool lower;
  bool adjoint;
};
// Solves triangular systems, each given by its `bands`, by a recurrence. Null if those are many.
Dense SolveBanded(Builder& b, const Dense& bands, const Dense& sides, Bands form);

// The sign of each matrix's determinant, and the logarithm of its magnitude. Nothing if they are too large.
std::optional<Outputs> LogDeterminants(Builder& b, const Dense& matrices);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_SYSTEMS_H_
