// Making one large product of those that the trips of an independent loop have with a shared matrix.
#ifndef LOOPGRAD_TRANSFORMS_BATCH_PRODUCTS_H_
#define LOOPGRAD_TRANSFORMS_BATCH_PRODUCTS_H_

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// A Replacement for such a loop, by ops that work on all its problems at once, or on blocks of them if there are many:
//
//   for i: y[i] = Tanh(x[i] w)     ==>     y = Tanh(x w)
//
// Null for any other node. The derivatives of the two are the same too.
Function BatchProducts(const Node& loop, absl::Span<const Type> inputs);

// The same for `inputs` whose values are likely, but may be others.
Function BatchProductsOfFedLoop(const Node& loop, absl::Span<const Type> inputs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_BATCH_PRODUCTS_H_
