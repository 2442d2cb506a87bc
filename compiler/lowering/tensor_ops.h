// The primitives on tensors of fixed shape.
#ifndef LOOPGRAD_COMPILER_LOWERING_TENSOR_OPS_H_
#define LOOPGRAD_COMPILER_LOWERING_TENSOR_OPS_H_

#include <vector>

#include "loopgrad/compiler/lowering/lowered.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::native {

// A node with one output. That and its first input are not empty, nor is any input of floats.
struct TensorOp {
  Builder& b;
  const FuncGraph& graph;
  const Node& node;
  std::vector<Dense> inputs;
  // Whether a product and a sum may be rounded as one.
  bool may_fuse = false;
  // For a matrix product: what to add to it, if anything.
  Dense addend;

  DType dtype() const { return node.outputs[0].dtype(); }
  Dims shape() const { return DimsOf(node.outputs[0]); }
  // The elements of integer input i, if all are known.
  std::optional<Sizes> Ints(int i) const { return graph.type(node.inputs[i]).known_values(); }
  // The same, if all are fixed.
  std::optional<Dims> FixedInts(int i) const { return graph.type(node.inputs[i]).fixed_values(); }
  // The known ones as axes of a tensor of `rank`.
  std::optional<std::vector<int>> Axes(int i, int rank) const;
};

struct TensorRule {
  OpName op;
  // Gives null for a use of the op that it cannot lower, which is then left to the op's kernel.
  Dense (*lower)(const TensorOp& op);
};

bool IsArrayOp(const OpDef& op);
bool IsMathOp(const OpDef& op);
bool IsWindowOp(const OpDef& op);
// Each gives null if the op, or this use of it, is not one of its family's.
Dense LowerArrayOp(const TensorOp& op);
Dense LowerMathOp(const TensorOp& op);
Dense LowerWindowOp(const TensorOp& op);

// `x` with `updates` at the parts that `indices` name along their last axis. None is empty.
Dense Scattered(Builder& b, const Dense& x, const Dense& indices, const Dense& updates, std::optional<Opcode> combine);
// The same in the place of the elements at `start`, which stay as they are if an index is out of range.
void ScatterInPlace(Builder& b, const Address& start, const Dims& shape, const Dense& indices, const Dense& updates,
                    std::optional<Opcode> combine);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_TENSOR_OPS_H_
