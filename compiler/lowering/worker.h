// The program that makes one stretch of the trips of an independent loop:
//
//   totals = identities
//   for (trip = begin + lane; trip < end; trip += lanes) {
//     rows, totals = body(counters at that trip, invariants, rows[own index], totals)
//     write rows[own index]
//   }
//   partial totals[stretch] = totals, across the lanes
#ifndef LOOPGRAD_COMPILER_LOWERING_WORKER_H_
#define LOOPGRAD_COMPILER_LOWERING_WORKER_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/lowering/lowered.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/transforms/independence.h"

namespace loopgrad::internal::native {

// Lowers `function` into a worker.
using LowerTrip = absl::FunctionRef<Outputs(Builder& worker, const FuncGraph& function, const Outputs& arguments)>;

// An independent loop, as the program around it has it.
struct Problems {
  const Node& loop;
  const std::vector<Sharing>& sharing;
  const Outputs& inputs;
  // As TripOf gives it.
  Function trip;
  int64_t most_trips;
};

// The value of the counter i after `trips`.
ValueId CounterAfter(Builder& b, const Node& loop, int i, const Outputs& inputs, ValueId trips);

// The operation that joins the terms of a total.
Opcode CombinerOf(const Sharing& total);

// Whether a worker takes the invariant or the counter `input` from memory, rather than as a constant of its own. A list
// is followed by its length.
bool IsPassed(const Builder& b, const Lowered& input);

// A planned worker, which is a gang if it has several `lanes`. Its results are, in the order of the variables, all the
// rows of each variable of rows, and for each total a row for each stretch. `name` is the loop's.
std::shared_ptr<Program> BuildWorker(Builder& outer, const Problems& problems, int lanes, DType lane_dtype, int name,
                                     LowerTrip lower_trip);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_WORKER_H_
