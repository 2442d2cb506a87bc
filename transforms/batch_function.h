// Applying a function to many problems at once, op by op.
#ifndef LOOPGRAD_TRANSFORMS_BATCH_FUNCTION_H_
#define LOOPGRAD_TRANSFORMS_BATCH_FUNCTION_H_

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "loopgrad/transforms/batch_rules.h"

namespace loopgrad::internal {

// An op that has no rule, and a loop or a branch whose way differs from problem to problem, become a Map.
class Batcher {
 public:
  using Flags = std::vector<bool>;

  explicit Batcher(Batch batch) : batch_(std::move(batch)) {}

  // Applies `function` where ops go, to `arguments` of which those that are flagged are batched. All its results are.
  // `reads` has what stands for some of its nodes.
  absl::StatusOr<Tensors> Apply(const Function& function, const Tensors& arguments, const Flags& is_batched,
                                const std::map<NodeId, Tensor>& reads = {});

  // Whether any product that IsSharedProduct has become one for all the problems.
  bool has_gained() const { return has_gained_; }

 private:
  // Which values of a graph are batched.
  struct Marks {
    absl::flat_hash_set<Port> batched;

    Flags Of(absl::Span<const Port> ports) const;
  };

  const Marks& MarksOf(const Function& function, const Flags& arguments);
  // For a node with bodies: which of their arguments are batched, and which of its outputs. Nothing if it becomes a
  // Map.
  std::optional<std::pair<Flags, Flags>> Signature(const Node& node, const Flags& inputs);

  absl::StatusOr<Tensors> Walk(const Function& function, const Tensors& arguments, const Flags& is_batched,
                               const Flags& wanted, const std::map<NodeId, Tensor>& reads = {});
  absl::StatusOr<Tensors> ApplyNode(const FuncGraph& graph, const Node& node, const Tensors& inputs,
                                    const Flags& is_batched);
  absl::StatusOr<Tensors> ApplyBodies(const Node& node, Tensors inputs, const Flags& is_batched,
                                      const std::pair<Flags, Flags>& signature);

  Batch batch_;
  std::map<std::pair<Function, Flags>, Marks> marks_;
  bool has_gained_ = false;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_TRANSFORMS_BATCH_FUNCTION_H_
