// The reverse pass over the nodes of one graph.
#ifndef LOOPGRAD_GRADIENTS_SWEEP_H_
#define LOOPGRAD_GRADIENTS_SWEEP_H_

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "loopgrad/gradients/frame.h"
#include "loopgrad/gradients/tie_terms.h"

namespace loopgrad::internal {

// Its ops go to the current context, which must be the frame's backward graph.
class Sweep {
 public:
  // The cotangents of `kept` stay apart from those of the values that they are copies of.
  Sweep(Frame& frame, absl::Span<const Port> kept) : frame_(frame), kept_(kept.begin(), kept.end()) {}

  Frame& frame() const { return frame_; }
  bool IsActive(Port port) const { return frame_.activity.IsActive(port) || active_in_expansions_.contains(port); }

  // Lets values that are computed alike share one cotangent, and so one derivative. It is for a finished body, whose
  // values no later derivative can tell apart. Call it first.
  void JoinTwins();

  // Adds to the cotangent of `port`, if it is active.
  void Add(Port port, const Tensor& cotangent);
  // The sum so far; undefined if there is none.
  Tensor Sum(Port port) const;
  // Removes that sum, so that the caller can add to it in place and give it back.
  Tensor Take(Port port);

  // Visits every node, from the last to the first.
  absl::Status Run();

 private:
  Port Owner(Port port) const;
  absl::Status Visit(NodeId id);
  absl::Status Differentiate(NodeId id, const Tensors& cotangents);
  absl::Status ThroughExpansion(NodeId id, const Tensors& cotangents);
  absl::Status ThroughSymbolicGradient(NodeId id, const Tensors& cotangents);
  absl::Status ThroughCall(NodeId id, const Function& callee, const Tensors& cotangents);

  Frame& frame_;
  absl::flat_hash_set<Port> kept_;
  absl::flat_hash_set<Port> active_in_expansions_;
  absl::flat_hash_map<Port, Tensor> sums_;
  // The port that has the sum for a copy or a twin.
  mutable absl::flat_hash_map<Port, Port> owners_;
  TieTerms ties_;
  absl::Status status_;
};

// The rules of control flow. Each replaces the node `id` by one that also records what its backward node needs,
// applies that, and adds to the cotangents of its inputs. `inside` is the activity of its body, or of each branch.
absl::Status DifferentiateLoop(Sweep& sweep, NodeId id, const Activity& inside, const Tensors& cotangents);
absl::Status DifferentiateBranches(Sweep& sweep, NodeId id, absl::Span<const Activity> inside,
                                   const Tensors& cotangents);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_SWEEP_H_
