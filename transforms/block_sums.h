// Summing a float32 gradient a block of trips at a time.
#ifndef LOOPGRAD_TRANSFORMS_BLOCK_SUMS_H_
#define LOOPGRAD_TRANSFORMS_BLOCK_SUMS_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// The gradient of a parameter that all trips share is a sum of one term per trip, and in float32 its error grows
// with their number. This has each backward loop move such a sum into a float64 total now and then:
//
//   while (...) s += term;     total = s, s = 0;
//                              while (...) { s += term; if (++n == 128) total += s, s = 0, n = 0; }
//                              s = total + s;
//
// A sum that the user's own loop makes is left in the order in which it is written. `function` must be simplified
// and pruned, and so is the result.
absl::StatusOr<Function> BlockSums(const Function& function);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_BLOCK_SUMS_H_
