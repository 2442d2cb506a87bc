// What passes ask of a node that multiplies matrices.

#ifndef LOOPGRAD_OPS_LINALG_PRODUCT_NODES_H_
#define LOOPGRAD_OPS_LINALG_PRODUCT_NODES_H_

#include <cstdint>
#include <optional>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {

// A product with so short a side is elementwise work on its two long ones, and then fuses with what is around it.
inline constexpr int64_t kMaxNarrowSide = 4;

inline bool IsMatrixProduct(const Node& node) { return Is(node, {"MatMul", "BatchMatMulV2"}); }

inline bool IsTransposed(const Node& product, int operand) {
  if (Is(product, "MatMul")) return product.attrs.Bool(operand == 0 ? "transpose_a" : "transpose_b");
  return product.attrs.Bool(operand == 0 ? "adj_x" : "adj_y");
}

// The axis that the product sums over, in an operand of `rank`.
inline int DepthAxis(const Node& product, int operand, int rank) {
  return rank - (IsTransposed(product, operand) == (operand == 0) ? 2 : 1);
}

// The number of terms in each element, if it is known.
inline std::optional<int64_t> DepthOf(const FuncGraph& graph, const Node& product) {
  const Type& left = graph.type(product.inputs[0]);
  if (left.rank() < 2) return std::nullopt;
  const Dim depth = left.dim(DepthAxis(product, 0, left.rank()));
  return depth.known() ? std::optional(depth.value()) : std::nullopt;
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LINALG_PRODUCT_NODES_H_
