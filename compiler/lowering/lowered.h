// What a tensor of the graph has become, and handing it to the host.
#ifndef LOOPGRAD_COMPILER_LOWERING_LOWERED_H_
#define LOOPGRAD_COMPILER_LOWERING_LOWERED_H_

#include <algorithm>
#include <variant>

#include "loopgrad/compiler/lowering/dense.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/run_time_sizes.h"

namespace loopgrad::internal::native {

// A list whose items have one fixed shape. Slots that were never set hold zeros.
struct RawList {
  StorageId storage;
  ValueId length;  // int64.
  DType dtype;
  Dims item;
};

// A list of a gang whose items are on a tape.
struct TapeList {
  ValueId length;  // int64.
  ValueId top;     // The int32 position of the record with its last item; below zero if there is none.
};

// Anything else.
struct Box {
  StorageId storage;
};

using Lowered = std::variant<Dense, RawList, TapeList, Box>;
using Outputs = std::vector<Lowered>;

// The row for `op` in a table whose rows begin with an OpName; null if there is none.
template <typename Rule, size_t kCount>
const Rule* FindRule(const Rule (&table)[kCount], const OpDef& op) {
  const Rule* rule = std::ranges::find_if(table, [&](const Rule& row) { return Is(op, row.op); });
  return rule == std::end(table) ? nullptr : rule;
}

Box NewBox(Builder& b, const Type& type = {});
Box ConstantBox(Builder& b, Value value);

// Neither takes a RawList or a TapeList.
Box AsBox(Builder& b, const Lowered& value);
Dense AsDense(Builder& b, const Lowered& value, const Type& type);

// Runs `node` with the interpreter's kernel.
std::vector<Lowered> CallKernel(Builder& b, const Node& node, absl::Span<const Lowered> inputs);

// The bool or int32 that selects a branch of `node`, or says whether it makes another trip.
ValueId SelectorOf(Builder& b, const Node& node, const Lowered& value);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_LOWERED_H_
