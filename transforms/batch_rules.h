// Applying one op to many problems at once.
#ifndef LOOPGRAD_TRANSFORMS_BATCH_RULES_H_
#define LOOPGRAD_TRANSFORMS_BATCH_RULES_H_

#include <optional>
#include <vector>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// A batched tensor has a first axis with one row for each problem, and so has each item of a batched list.
class Batch {
 public:
  // `count` is an int32 scalar.
  explicit Batch(Tensor count) : count_(std::move(count)) {}

  const Tensor& count() const { return count_; }
  // The shape of a batched tensor whose rows have `sizes`.
  Tensor ShapeFor(const Sizes& sizes) const;
  // `x`, which is the same for all the problems and has the static `type`, as a batched value.
  Tensor Repeat(const Tensor& x, const Type& type) const;

  // `node` of `graph` on `inputs`, some of which are batched. All its outputs are. Nothing if there is no rule for it.
  std::optional<Tensors> Apply(const FuncGraph& graph, const Node& node, const Tensors& inputs,
                               const std::vector<bool>& is_batched) const;

 private:
  Tensor count_;
};

// Whether `node` multiplies a few rows or columns of each problem by a large matrix that they share.
bool IsSharedProduct(const FuncGraph& graph, const Node& node, const std::vector<bool>& is_batched);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_BATCH_RULES_H_
