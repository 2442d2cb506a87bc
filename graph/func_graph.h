// A graph of nodes: the top level, or the body of a loop, a branch or a function.

#ifndef LOOPGRAD_GRAPH_FUNC_GRAPH_H_
#define LOOPGRAD_GRAPH_FUNC_GRAPH_H_

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/census.h"
#include "loopgrad/graph/effects.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal {

// Bodies nest at most this deep, which bounds the stack of every walk into them.
inline constexpr int kMaxNesting = 100;

// It cannot be changed: a GraphBuilder makes one. In a body, every node with effects runs; at the top level, only what
// a run needs.
class FuncGraph {
 public:
  const std::string& name() const { return name_; }

  int size() const { return static_cast<int>(nodes_.size()); }
  // References stay valid as nodes are added.
  const Node& node(NodeId id) const { return nodes_[id]; }
  const Type& type(Port port) const { return nodes_[port.node].outputs[port.index]; }
  std::vector<Type> types(absl::Span<const Port> ports) const;
  // kNoNode if there is none.
  NodeId Find(std::string_view name) const;
  // The tensor called "node" or "node:2".
  absl::StatusOr<Port> FindTensor(std::string_view name) const;
  // "node:2", or "node" for port 0 if `terse`.
  std::string TensorName(Port port, bool terse = false) const;

  // Every node, each after its inputs and control inputs, otherwise in the order of their ids.
  std::vector<NodeId> Order() const;
  // Marks the nodes that `roots` need, themselves included, without looking behind `barriers`.
  std::vector<bool> Needed(absl::Span<const NodeId> roots, absl::Span<const Port> barriers = {}) const;
  // The same for the nodes of its results.
  std::vector<bool> NeededByResults() const;
  // Whether any node passes `test`, here or in a body at any depth.
  bool HasNode(absl::FunctionRef<bool(const Node&)> test) const;
  // The port behind any chain of Identity and IdentityN.
  Port SkipIdentities(Port port) const;
  // The value of the Const behind any such chain, or null.
  const Array* ConstantAt(Port port) const;

  const std::vector<NodeId>& arguments() const { return arguments_; }
  Port argument(int i) const { return {arguments_[i], 0}; }
  int argument_count() const { return static_cast<int>(arguments_.size()); }
  std::vector<Type> argument_types() const;
  // Which argument the node `id` is, if any.
  std::optional<int> ArgumentIndex(NodeId id) const;
  const std::vector<Port>& results() const { return results_; }
  // Whether a loop body returns argument i untouched, at its own position.
  bool IsInvariant(int i) const { return SkipIdentities(results_[i]) == argument(i); }

  // The function that replaces this one's derivative: from its arguments and its results' cotangents to its
  // arguments' cotangents. Null for most.
  const Function& custom_gradient() const { return custom_gradient_; }

  // Whether its builder is done with it. Only then does it know its effects and its nesting.
  bool finished() const { return finished_; }
  const Effects& effects() const { return effects_; }
  int nesting() const { return nesting_; }

 private:
  friend class GraphBuilder;

  FuncGraph() = default;

  std::string name_;
  std::deque<Node> nodes_;
  absl::flat_hash_map<std::string, NodeId> ids_;
  std::vector<NodeId> arguments_;
  std::vector<Port> results_;
  Function custom_gradient_;
  Effects effects_;
  int nesting_ = 0;
  bool finished_ = false;
  [[no_unique_address]] Counted<FuncGraph> counted_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_FUNC_GRAPH_H_
