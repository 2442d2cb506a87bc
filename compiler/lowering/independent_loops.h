// Putting the trips of an independent loop on the lanes and the cores.
#ifndef LOOPGRAD_COMPILER_LOWERING_INDEPENDENT_LOOPS_H_
#define LOOPGRAD_COMPILER_LOWERING_INDEPENDENT_LOOPS_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/lowering/worker.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal::native {

// Lowers the While `loop` of `graph` as a Parallel statement. Nothing, with nothing emitted, if it is to run trip by
// trip. Either way it adds how the loop runs to `placements`, and then how the loops in its worker do.
std::optional<Outputs> LowerIndependentLoop(Builder& b, const FuncGraph& graph, const Node& loop, const Outputs& inputs,
                                            LowerTrip lower_trip, std::vector<LoopPlacement>& placements);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_INDEPENDENT_LOOPS_H_
