// A graph under construction.

#ifndef LOOPGRAD_GRAPH_GRAPH_BUILDER_H_
#define LOOPGRAD_GRAPH_GRAPH_BUILDER_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal {

// Keeps the uses of variables, and the ops with kIsOrdered, in the order in which a program wrote them.
class ProgramOrder {
 public:
  // Makes `node`, which is about to be the next of `graph`, wait for the earlier ones that it could disturb.
  void Add(const FuncGraph& graph, Node& node);

 private:
  struct Accesses {
    NodeId last_write = kNoNode;
    std::vector<NodeId> reads_since;
  };

  // By the name of the variable. An empty one stands for any.
  absl::flat_hash_map<std::string, Accesses> accesses_;
  NodeId last_ordered_ = kNoNode;
};

// Nodes keep their ids for life. The top level of a Graph is never finished.
class GraphBuilder : public FuncGraph, public std::enable_shared_from_this<GraphBuilder> {
 public:
  // A value of the parent that this graph uses, and the argument that stands for it.
  struct Capture {
    Port outer;
    NodeId argument;
  };
  class Transaction;

  // `parent` is the graph that this one captures from until it is finished.
  static std::shared_ptr<GraphBuilder> Create(std::string name, GraphBuilder* parent = nullptr);
  // One that starts with the nodes of `graph`, under the same ids.
  static std::shared_ptr<GraphBuilder> CopyOf(const FuncGraph& graph, GraphBuilder* parent = nullptr);

  std::shared_ptr<GraphBuilder> parent() const { return parent_.lock(); }
  // `base`, with a number after it if that is taken.
  std::string UniqueName(std::string_view base);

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
  const std::vector<Capture>& captures() const { return outside_.captures; }

  // Makes this a traced function. The eager variables, lists and floats that exist by now become further arguments
  // when it or a body inside it first uses them, so that derivatives reach them.
  void CaptureEagerTensors() { outside_.first_own_id = FenceTensorIds(); }
  // Those tensors, in the order of their arguments. Finish forgets them.
  const std::vector<Tensor>& eager_captures() const { return outside_.eager; }
  // The argument for `tensor` of the traced function that this graph is or lies in, if it captures that; else `tensor`.
  Tensor AsCaptured(const Tensor& tensor);

  // Appends an argument. Captures are arguments too, in the order of their first use.
  Port AddArgument(const Type& type, std::string_view name = "arg");
  // Puts the arguments in another order.
  void set_arguments(std::vector<NodeId> arguments) { arguments_ = std::move(arguments); }
  void AddResult(Port port) { results_.push_back(port); }
  // Imports each of `tensors`, and adds it as a result.
  absl::Status AddResults(absl::Span<const Tensor> tensors);
  void set_results(std::vector<Port> results) { results_ = std::move(results); }
  void set_custom_gradient(Function gradient) { custom_gradient_ = std::move(gradient); }

  // Ends building. The arguments now say all that it needs from outside.
  Function Finish();

  // The first error of an op that was meant for this graph.
  const absl::Status& status() const { return status_; }
  void RecordError(const absl::Status& error) { status_.Update(error); }

 private:
  // What it has taken from outside.
  struct Outside {
    std::vector<Capture> captures;
    absl::flat_hash_map<Port, NodeId> argument_of_port;
    // Set if it captures eager tensors, which are those with lower ids.
    std::optional<TensorId> first_own_id;
    std::vector<Tensor> eager;
    absl::flat_hash_map<TensorId, Port> argument_of_eager;
  };

  explicit GraphBuilder(const FuncGraph& graph) : FuncGraph(graph) {}

  absl::Status Infer(Node& node) const;
  NodeId Append(Node node);
  // The node `id`, once the open transactions know what it was.
  Node& Change(NodeId id);
  absl::StatusOr<Port> ImportPort(const GraphBuilder& owner, Port port);

  std::weak_ptr<GraphBuilder> parent_;
  absl::flat_hash_map<std::string, int> name_uses_;
  Outside outside_;
  ProgramOrder program_order_;
  absl::Status status_;
  Transaction* innermost_transaction_ = nullptr;
};

// A copy of `function` whose derivative is `gradient`.
Function WithCustomGradient(const FuncGraph& function, Function gradient);

// Undoes every change to a graph since it was made, unless it is committed. It copies only the nodes that change.
class GraphBuilder::Transaction {
 public:
  explicit Transaction(GraphBuilder& graph);
  ~Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  void Commit() { is_committed_ = true; }

 private:
  friend class GraphBuilder;

  GraphBuilder& graph_;
  Transaction* outer_;
  bool is_committed_ = false;
  // The graph as it was.
  int size_;
  absl::flat_hash_map<NodeId, Node> changed_nodes_;
  std::vector<NodeId> arguments_;
  std::vector<Port> results_;
  Outside outside_;
  ProgramOrder program_order_;
  absl::Status status_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_GRAPH_BUILDER_H_
