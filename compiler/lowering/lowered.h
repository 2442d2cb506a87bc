// What a tensor of the graph has become, and handing it to the host.
#ifndef LOOPGRAD_COMPILER_LOWERING_LOWERED_H_
#define LOOPGRAD_COMPILER_LOWERING_LOWERED_H_

#include <variant>

#include "loopgrad/compiler/lowering/dense.h"

namespace loopgrad::internal::native {

// A list whose items have one static shape. Slots that were never set hold zeros.
struct RawList {
  StorageId storage;
  ValueId length;  // int64.
  DType dtype;
  Sizes item;
};

// Anything else.
struct Box {
  StorageId storage;
};

using Lowered = std::variant<Dense, RawList, Box>;

// Whether tensors of `type` are Dense. Huge ones are not, so that they take memory only when a run reaches them.
bool IsDenseType(const Type& type);

Box NewBox(Builder& b, const Type& type = {});
Box ConstantBox(Builder& b, Value value);

// Neither takes a RawList.
Box AsBox(Builder& b, const Lowered& value);
Dense AsDense(Builder& b, const Lowered& value, const Type& type);

// Runs `node` with the interpreter's kernel.
std::vector<Lowered> CallKernel(Builder& b, const Node& node, absl::Span<const Lowered> inputs);

// The bool or int32 that selects a branch of `node`, or says whether it makes another trip.
ValueId SelectorOf(Builder& b, const Node& node, const Lowered& value);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_LOWERED_H_
