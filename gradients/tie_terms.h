// Adding to a derivative what the rules of Eigh and Svd leave out where values repeat. The nodes that use the vectors
// run again for that, in a branch that only a tie takes.
#ifndef LOOPGRAD_GRADIENTS_TIE_TERMS_H_
#define LOOPGRAD_GRADIENTS_TIE_TERMS_H_

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "loopgrad/gradients/activity.h"

namespace loopgrad::internal {

// For one pass of either mode over one graph. Its ops go to the current context, and its results may carry errors.
class TieTerms {
 public:
  TieTerms() = default;
  TieTerms(GraphBuilder& graph, const Activity& activity, absl::Span<const Port> sources, absl::Span<const Port> sinks);

  // What to give the node's own rule, so that it leaves out just what the terms supply.
  const Attrs& AttrsForRule(NodeId id) const;

  // What to add to the tangents of later ports, for that of the node's first input. Empty for most nodes.
  std::vector<std::pair<Port, Tensor>> Forward(NodeId id, const Tensor& tangent) const;
  // What to add to the cotangent of its first input, once those of later ports are whole. Undefined for most nodes.
  Tensor Backward(NodeId id, absl::FunctionRef<Tensor(Port)> cotangent_of) const;

 private:
  // From the values at `inputs` and a change of the matrix to the terms of the tangents at `targets`.
  struct Term {
    std::vector<Port> inputs;
    std::vector<Port> targets;
    absl::StatusOr<Function> function;
    bool is_smooth;
  };

  // Applies `function` if the node has a tie, and else gives zeros like `results`.
  Tensors IfTied(NodeId id, const absl::StatusOr<Function>& function, const Tensors& arguments,
                 const Tensors& results) const;

  GraphBuilder* graph_ = nullptr;
  // By the first decomposition of each region.
  absl::flat_hash_map<NodeId, Term> terms_;
  absl::flat_hash_map<NodeId, Attrs> attrs_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TIE_TERMS_H_
