// The ops on raw lists.
#ifndef LOOPGRAD_COMPILER_LOWERING_LIST_OPS_H_
#define LOOPGRAD_COMPILER_LOWERING_LIST_OPS_H_

#include <vector>

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

struct ListOp {
  Builder& b;
  const Node& node;
  absl::Span<const Lowered> inputs;
  const Type& item;

  const RawList& list(int i = 0) const { return std::get<RawList>(inputs[i]); }
  const Dense& dense(int i) const { return std::get<Dense>(inputs[i]); }
  // A scalar input, as an int64.
  ValueId Int(int i) const { return b.Cast(dense(i)->scalars[0], kInt64); }
};

struct ListRule {
  enum class Items : uint8_t { kNone, kOne, kRows };

  OpName op;
  std::vector<Lowered> (*lower)(const ListOp& op);
  // The tensor that shows the type of the items: an input, or else the last output.
  Items items = Items::kNone;
  int items_input = kNone;
  // The input that is an element shape, which a raw list has no use for.
  int shape_input = kNone;
};

// A storage of its own with the items of `list`, which the caller may change before anything else reads it.
RawList MutableCopy(Builder& b, RawList list);

// Null if the op has no lowering for lists.
const ListRule* FindListRule(const OpDef& op);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_LIST_OPS_H_
