// A graph of nodes: the top level, or the body of a loop, a branch or a function.

#ifndef LOOPGRAD_GRAPH_FUNC_GRAPH_H_
#define LOOPGRAD_GRAPH_FUNC_GRAPH_H_

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/census.h"
#include "loopgrad/graph/effects.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal {

// Bodies nest at most this deep, which bounds the stack of every walk into them.
inline constexpr int kMaxNesting = 100;

// Nodes keep their ids for life. In a body, every node with effects runs; at the top level, only what a run needs.
class FuncGraph : public std::enable_shared_from_this<FuncGraph> {
 public:
  // A value of the parent that this graph uses, and the argument that stands for it.
  struct Capture {
    Port outer;
    NodeId argument;
  };

  // `parent` is the graph that this one captures from until it is finished.
  static std::shared_ptr<FuncGraph> Create(std::string name, FuncGraph* parent = nullptr);
  // An unfinished copy with the same ids.
  std::shared_ptr<FuncGraph> Clone() const;

  const std::string& name() const { return name_; }
  std::shared_ptr<FuncGraph> parent() const { return parent_.lock(); }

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
  // `base`, with a number after it if that is taken.
  std::string UniqueName(std::string_view base);

  // Every node, each after its inputs and control inputs, otherwise in the order of their ids.
  std::vector<NodeId> Order() const;
  // Marks the nodes that `roots` need, themselves included, without looking behind `barriers`.
  std::vector<bool> Needed(absl::Span<const NodeId> roots, absl::Span<const Port> barriers = {}) const;
  // The port behind any chain of Identity and IdentityN.
  Port SkipIdentities(Port port) const;
  // The value of the Const behind any such chain, or null.
  const Array* ConstantAt(Port port) const;

  // Checks `node` against its op, infers its outputs and appends it. A name that is taken is made unique.
  absl::StatusOr<NodeId> Add(Node node);
  // The same for a node that already has outputs. If its shapes do not fit, it fails only when a run reaches it,
  // as it may lie in a branch that is not taken.
  NodeId AddOrDefer(Node node);
  // Add, but a node that uses variables waits for the earlier ones added this way that it could disturb.
  absl::StatusOr<NodeId> AddInProgramOrder(Node node);
  // Puts `node` in the place of `id`, under that name. It must have at least the old outputs.
  absl::Status Replace(NodeId id, Node node);
  void AddControlInput(NodeId id, NodeId before);

  // The port of `tensor` here: its own, a Const if it is eager, or a capture through any depth of nesting.
  absl::StatusOr<Port> Import(const Tensor& tensor);
  const std::vector<Capture>& captures() const { return captures_; }

  // Makes this a traced function. The eager variables, lists and floats that exist by now become further arguments
  // when it or a body inside it first uses them, so that derivatives reach them.
  void CaptureEagerTensors() { first_own_id_ = FenceTensorIds(); }
  // Those tensors, in the order of their arguments. Finish forgets them.
  const std::vector<Tensor>& eager_captures() const { return eager_captures_; }
  // The argument for `tensor` of the traced function that this graph is or lies in, if it captures that; else `tensor`.
  Tensor AsCaptured(const Tensor& tensor);

  // Appends an argument. Captures are arguments too, in the order of their first use.
  Port AddArgument(const Type& type, std::string_view name = "arg");
  // Turns node `id`, which has one output, into the next argument, of the widest type.
  void ConvertToArgument(NodeId id);
  const std::vector<NodeId>& arguments() const { return arguments_; }
  Port argument(int i) const { return {arguments_[i], 0}; }
  int argument_count() const { return static_cast<int>(arguments_.size()); }
  // Puts the arguments in another order.
  void set_arguments(std::vector<NodeId> arguments) { arguments_ = std::move(arguments); }

  const std::vector<Port>& results() const { return results_; }
  void AddResult(Port port) { results_.push_back(port); }
  void set_results(std::vector<Port> results) { results_ = std::move(results); }
  // Whether a loop body returns argument i untouched, at its own position.
  bool IsInvariant(int i) const { return SkipIdentities(results_[i]) == argument(i); }

  // The function that replaces this one's derivative: from its arguments and its results' cotangents to its
  // arguments' cotangents. Null for most.
  const Function& custom_gradient() const { return custom_gradient_; }
  void set_custom_gradient(Function gradient) { custom_gradient_ = std::move(gradient); }

  // Ends building. The arguments now say all that it needs from outside.
  Function Finish();
  bool finished() const { return finished_; }
  // Of a finished graph.
  const Effects& effects() const { return effects_; }
  int nesting() const { return nesting_; }

  // The first error of an op that was meant for this graph.
  const absl::Status& status() const { return status_; }
  void RecordError(const absl::Status& error) { status_.Update(error); }

  // Undoes every change to a graph's nodes since it was made, unless it is committed.
  class Transaction {
   public:
    explicit Transaction(FuncGraph& graph);
    ~Transaction();
    Transaction(const Transaction&) = delete;
    Transaction& operator=(const Transaction&) = delete;
    void Commit() { before_.reset(); }

   private:
    FuncGraph& graph_;
    std::unique_ptr<FuncGraph> before_;
  };

 private:
  // The stateful nodes that a later one on the same variable must follow.
  struct Accesses {
    NodeId last_write = kNoNode;
    std::vector<NodeId> reads_since;
  };

  FuncGraph() = default;
  FuncGraph(const FuncGraph&) = default;
  FuncGraph& operator=(const FuncGraph&) = default;

  absl::Status Infer(Node& node) const;
  NodeId Append(Node node);
  absl::StatusOr<Port> ImportPort(const FuncGraph& owner, Port port);

  std::string name_;
  std::weak_ptr<FuncGraph> parent_;
  std::deque<Node> nodes_;
  absl::flat_hash_map<std::string, NodeId> ids_;
  absl::flat_hash_map<std::string, int> name_uses_;
  std::vector<NodeId> arguments_;
  std::vector<Port> results_;
  std::vector<Capture> captures_;
  absl::flat_hash_map<Port, NodeId> captured_;
  std::optional<TensorId> first_own_id_;
  std::vector<Tensor> eager_captures_;
  absl::flat_hash_map<TensorId, Port> eager_captured_;
  absl::flat_hash_map<std::string, Accesses> accesses_;
  Function custom_gradient_;
  absl::Status status_;
  Effects effects_;
  int nesting_ = 0;
  bool finished_ = false;
  [[no_unique_address]] Counted<FuncGraph> counted_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_FUNC_GRAPH_H_
