// The primitives on tensors of static shape.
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
  Sizes shape() const { return node.outputs[0].sizes(); }
  // The elements of integer input i, if all are known.
  std::optional<Sizes> Ints(int i) const { return graph.type(node.inputs[i]).known_values(); }
  // Those as axes of a tensor of `rank`.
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

inline bool IsMatrixProduct(const Node& node) { return Is(node, {"MatMul", "BatchMatMulV2"}); }

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_TENSOR_OPS_H_
