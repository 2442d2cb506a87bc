// Factoring and solving matrices that are too large to unroll, but too small to gain from blocking.
#ifndef LOOPGRAD_COMPILER_SUPPORT_SMALL_SYSTEMS_H_
#define LOOPGRAD_COMPILER_SUPPORT_SMALL_SYSTEMS_H_

#include <cstdint>

namespace loopgrad::internal::native {

struct SmallSystems {
  enum class Method : int64_t {
    kCholesky,  // Replaces each matrix by its factor; NaN if it is not positive definite.
    kGeneral,   // These replace the right-hand sides by the solutions. This one overwrites the matrices.
    kLower,
    kUpper,
    kDeterminant,  // Overwrites each matrix, and puts its sign and logarithm first among its right-hand sides.
  };

  Method method;
  int64_t count;
  int64_t order;
  int64_t columns;
};

// Returns false if a kGeneral matrix is singular. `element_bytes` tells float from double.
extern "C" bool LoopgradFactor(int64_t method, int64_t count, int64_t order, int64_t columns, int64_t element_bytes,
                               void* matrices, void* sides);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_SUPPORT_SMALL_SYSTEMS_H_
