// The backward pass of one body: a loop's, a branch or a called function.
#ifndef LOOPGRAD_GRADIENTS_BODY_GRADIENT_H_
#define LOOPGRAD_GRADIENTS_BODY_GRADIENT_H_

#include <functional>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/gradients/frame.h"
#include "loopgrad/gradients/tape_plan.h"

namespace loopgrad::internal {

// It works on a clone of the body. The derivative rules first run in a sketch whose captures are their requests for
// forward values. The tape plan then decides how each is met, and the sketch is copied into the real backward body.
class BodyGradient {
 public:
  // For `body`, which belongs to the node `owner` of the forward graph of `outer`.
  BodyGradient(Frame& outer, NodeId owner, const FuncGraph& body, Activity activity);

  // Differentiates from cotangents of the `seeded` ports to those of the `wanted` arguments, and makes the clone
  // push what must be stored.
  absl::Status Plan(absl::Span<const Port> seeded, absl::Span<const int> wanted);

  // The clone. It has one more argument for each tape, and no more results yet.
  GraphBuilder& forward() { return *forward_; }
  const Frame& frame() const { return frame_; }
  const std::vector<Supply>& supplies() const { return supplies_; }
  // Nodes of the outer graph that must run before the forward node.
  const std::vector<NodeId>& reads() const { return reads_; }

  // Finishes the clone, without the new nodes that nothing needs.
  absl::StatusOr<Function> FinishForward();

  // Gives the supplies that only the owner can: induction variables, existing lists, carried values, and whatever a
  // call stores, which it returns instead of pushing it.
  using Provider = std::function<Tensor(const Supply&)>;

  // Applies the backward pass in the current context, and returns the wanted cotangents. `lists` has one for each
  // tape, and is updated.
  Tensors EmitBackward(const Tensors& seeds, absl::Span<Tensor> lists, const Provider& provide);

  // After that, the tensor that stands for a supplied forward value.
  Tensor Supplied(Port port) const { return values_.at(SourceOf(*forward_, port)); }

 private:
  bool is_call() const;
  absl::Status Sketch(absl::Span<const Port> seeded, absl::Span<const int> wanted);
  void Record(const Supply& supply);
  void Explain(absl::Span<const Port> needed) const;
  Tensor Direct(const Supply& supply, const Provider& provide) const;
  void Recompute(NodeId id);

  Frame& outer_;
  BodySite site_;
  int original_size_;
  std::shared_ptr<GraphBuilder> forward_;
  std::shared_ptr<GraphBuilder> sketch_;
  Frame frame_;
  std::vector<Port> seeds_;  // In the sketch.
  std::vector<Undo> undos_;
  std::vector<Supply> supplies_;
  std::vector<NodeId> reads_;
  absl::flat_hash_map<Port, int> tape_of_;
  absl::flat_hash_map<Port, Tensor> values_;
};

// Pops a value of `type` from `list`, which is updated.
Tensor PopFrom(Tensor& list, const Type& type, std::string_view name);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_BODY_GRADIENT_H_
