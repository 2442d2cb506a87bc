// Summing thin matrix products many trips at a time.
#ifndef LOOPGRAD_TRANSFORMS_DEFER_PRODUCTS_H_
#define LOOPGRAD_TRANSFORMS_DEFER_PRODUCTS_H_

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// A weight's gradient is a sum of one product per trip. With a small batch, each reads and writes the whole sum for
// little arithmetic. This Rewrite of a While collects the factors of many trips, and multiplies them in one go:
//
//   while (...) s += a' b;     while (...) { as[n] = a; bs[n++] = b; if (n == T) s += as' bs, n = 0; }
//                              s += as[:n]' bs[:n];
//
// The factors that an inner loop leaves over wait for its next run.
Function DeferProducts(const Node& loop, absl::Span<const Type> inputs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_DEFER_PRODUCTS_H_
