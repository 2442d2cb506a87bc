// Checkpoints of a loop that changes only a little of a large state.

#ifndef LOOPGRAD_GRADIENTS_TABLE_BLOCKS_H_
#define LOOPGRAD_GRADIENTS_TABLE_BLOCKS_H_

#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Whether the next value of variable i is its last, but for some rows.
bool IsTable(const FuncGraph& trip, int i);

// About how many elements one trip reads and makes, if it pays only for the rows of tables that it uses.
Dim ElementsPerTrip(const FuncGraph& trip);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TABLE_BLOCKS_H_
