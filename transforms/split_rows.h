// Making problems of their own of the rows of loops that were batched by hand.
#ifndef LOOPGRAD_TRANSFORMS_SPLIT_ROWS_H_
#define LOOPGRAD_TRANSFORMS_SPLIT_ROWS_H_

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Where the many rows of a loop and its backward loop never meet but in sums, an independent loop takes each row there
// and back. The state then stays in registers, the tape in the cache, and every core has rows of its own.
//
//   x, tape = While(x0)                  For i:
//   g = While(2 * x, tape)      ==>        x, tape = While(x0[i])
//   return Sum(x * x), g                   total += Sum(x * x); g[i] = While(2 * x, tape)
//
// `function` is simplified and speculates. The terms of a total are now scaled one by one, which may make a NaN of an
// infinity, so the result asserts that totals are finite. Null if there are no such loops.
Function SplitRows(const FuncGraph& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_SPLIT_ROWS_H_
