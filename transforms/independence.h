// Telling the loops whose trips are problems of their own.
//
// A loop is independent if its trips share only invariants, counters, rows that each reads or writes at its own index,
// and totals that nothing reads until the end. Its trips may then run in any order, or at once. Map, tf.map_fn and
// most Fors over elements are such loops, and so are their derivatives.
#ifndef LOOPGRAD_TRANSFORMS_INDEPENDENCE_H_
#define LOOPGRAD_TRANSFORMS_INDEPENDENCE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// How the trips of an independent loop share one of its variables.
struct Sharing {
  enum class Kind : uint8_t { kInvariant, kCounter, kRows, kTotal };

  Kind kind;
  // Of a total: AddV2, Mul, Maximum, Minimum, LogicalAnd or LogicalOr.
  const OpDef* combine = nullptr;
  // Whether a trip changes only some elements of the total, or uses only a few of its row.
  bool is_sparse = true;
  // Of rows: the integer scalar in the body that says which is the trip's own.
  Port index;
  // Whether every trip uses its row, and so fails if there is none.
  bool is_always_used = false;
};

// One for each variable of `loop`, whose inputs have the types given. The error says why the loop is not independent.
absl::StatusOr<std::vector<Sharing>> FindIndependence(const Node& loop, absl::Span<const Type> inputs);

// Whether `node` of `graph` is an independent loop.
bool IsIndependentLoop(const FuncGraph& graph, const Node& node);

// Whether `index`, in the body of `loop`, goes through the numbers from 0 to below `rows`, in their order.
bool GoesThroughRows(const Node& loop, absl::Span<const Type> inputs, Port index, Dim rows);

// The number of rows of a tensor or a list, and their type.
Dim RowCountOf(const Type& rows);
Type RowTypeOf(const Type& rows);

// Whether the node, or one in its bodies, writes, prints or draws stateful numbers. Asserting does not count.
bool LeavesTraces(const Node& node);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_INDEPENDENCE_H_
