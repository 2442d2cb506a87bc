// The derivative of a function of a matrix across its repeated values.
//
// A change E of the matrix turns vectors i and j into each other by E(i, j) / gap. A smooth function y of the matrix
// does not notice such a turn at a tie, so its term is 0 / 0. By l'Hopital's rule that is the derivative of y along the
// turn E(i, j) / (d(j) - d(i)), differentiated along steps d that spread the values.
//
// With N(t) for the numerator after t such steps, and s for d(j) - d(i), the quotient is N' / s - gap N'' / (2 s^2) and
// so on. The second term is zero at a tie, but gives the quotient its slope there.
#ifndef LOOPGRAD_GRADIENTS_TIE_LIMITS_H_
#define LOOPGRAD_GRADIENTS_TIE_LIMITS_H_

#include "loopgrad/gradients/tie_regions.h"

namespace loopgrad::internal {

// What the near ties add to the tangents of the region's vectors and then of its exits, for a `change` of its matrix.
// Each adds its limit or its plain quotient, whichever is more exact. The run fails at a tie that has neither.
Tensors TermsAtTies(const TieRegion& region, const Tensors& inputs, const Tensor& change);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TIE_LIMITS_H_
