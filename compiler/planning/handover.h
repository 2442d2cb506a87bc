// Which values one kernel stores for a later one of the same shape.

#ifndef LOOPGRAD_COMPILER_PLANNING_HANDOVER_H_
#define LOOPGRAD_COMPILER_PLANNING_HANDOVER_H_

#include <vector>

#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// The terms of both kernels as one formula, in which the second has the first's terms in the place of loading them.
struct Handover {
  struct Role {
    bool may_be_early = true;
    bool may_be_late = true;
    // Whether the first kernel computes it in any case, for an output that stays.
    bool is_early = false;
    // Whether that output is one that the second kernel can load it from.
    bool is_stored = false;
    // Whether it is handed over now.
    bool is_handed = false;
  };

  Dims shape;
  Formula terms;
  std::vector<Role> roles;
  // The terms that the second kernel's outputs need.
  std::vector<int> needed;
};

// For each term, whether the second kernel had best compute it. It loads the others that it needs.
std::vector<bool> ChooseLateTerms(const Handover& handover);

// An estimate of its instructions for one element, in which memory counts for more than arithmetic.
int64_t CostWithMemory(const Kernel& kernel);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_HANDOVER_H_
