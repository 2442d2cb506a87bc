// What a tape or an accumulator would have followed, had the ops of a graph run at once.

#ifndef LOOPGRAD_EAGER_GRAPH_WATCH_H_
#define LOOPGRAD_EAGER_GRAPH_WATCH_H_

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "loopgrad/gradients/variable_flow.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// In a graph nothing is recorded: the graph itself is differentiated. This makes sure that the answer is the same.
class GraphWatch {
 public:
  // It starts at the graph's next node.
  GraphWatch(GraphBuilder& graph, bool watches_variables);

  // Starts if it is stopped, and stops if it is started.
  void Switch() { switches_.push_back(graph_->size()); }
  void Watch(const Tensor& tensor);
  // The handles of the variables that it watches.
  Tensors Variables() const;

  // `xs` as tensors of the graph, each undefined unless a path that was followed leads from it to one of `ys`. It
  // fails if the graph has further paths from those, which its derivative would not leave out.
  absl::StatusOr<Tensors> Connected(const Tensors& ys, const Tensors& xs) const;
  // For the derivative that is then built. It refers to this object.
  Watching watching() const;

 private:
  absl::StatusOr<Port> PortHere(const Tensor& tensor) const;
  bool WasStartedAt(NodeId id) const;
  bool IsWatchedAt(Port port, NodeId id) const;
  // Whether it watches the variable of `handle` unasked because of the node `id`.
  bool SeesVariable(Port handle, NodeId id) const;
  // The size of the graph if it never was.
  NodeId FirstWatched(Port handle) const;
  // Connected, for the ports of `sources` as FollowVariables has left them. Its new nodes start at `first_new`.
  absl::StatusOr<std::vector<bool>> AreConnected(const std::vector<Port>& sinks, const std::vector<Port>& sources,
                                                 NodeId first_new) const;

  std::shared_ptr<GraphBuilder> graph_;
  bool watches_variables_;
  // The sizes of the graph at which it started and stopped, by turns.
  std::vector<NodeId> switches_;
  // From which node on each tensor is watched, and the variables among them.
  absl::flat_hash_map<Port, NodeId> watched_;
  std::vector<Port> variables_;
  absl::Status status_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_GRAPH_WATCH_H_
