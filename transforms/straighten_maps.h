// Giving the loops that fill whole tensors one plain form.
#ifndef LOOPGRAD_TRANSFORMS_STRAIGHTEN_MAPS_H_
#define LOOPGRAD_TRANSFORMS_STRAIGHTEN_MAPS_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Whether there is an independent loop at any depth.
bool HasIndependentLoop(const FuncGraph& function);

// Where an independent loop goes through all the rows of a list or a tensor, each trip now reads its row from where
// that came from, and writes it once to a new tensor. So no list is filled or stacked, and a row that is only read
// is not written:
//
//   l = FromTensor(x)                              y = zeros
//   for i: l[i] += f(i)                   ==>      for i: y[i] = x[i] + f(i)
//   return Stack(l)                                return Stack(FromTensor(y))
//
// `function` must be simplified, and the result needs Simplify again.
absl::StatusOr<Function> StraightenMaps(const Function& function);

// For variable i of such a loop, the port in its body of the row that a trip writes; not valid for other variables.
Port WrittenRow(const Node& loop, absl::Span<const Type> inputs, int i);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_STRAIGHTEN_MAPS_H_
