// The one way to walk a graph and build another from it. A rule says what happens to one node:
//
//   Rebuild(function, [](NodeId id, const Node& node, const Tensors& inputs) {
//     return Is(node, "Neg") ? Tensors{0 - inputs[0]} : CopyNode(id, node, inputs);
//   });
//
// What a rule makes has its node's line, waits for all that the node waited for, and is waited for in its place. A
// tensor that it only hands on waits for nothing more.

#ifndef LOOPGRAD_GRAPH_REWRITER_H_
#define LOOPGRAD_GRAPH_REWRITER_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {

// Gives what stands for the outputs of `node`, from what stands for its inputs. It applies ops in the current context.
// An output that nothing reads may be undefined, and one that carries an error ends the walk.
using RewriteRule = absl::FunctionRef<Tensors(NodeId id, const Node& node, const Tensors& inputs)>;

// The rule that changes nothing. It does not go into bodies.
Tensors CopyNode(NodeId id, const Node& node, const Tensors& inputs);

// A copy of `node` with each body replaced by what `rewrite` makes of it and of its index in Node::functions.
Tensors CopyWithBodies(Node node, const Tensors& inputs,
                       absl::FunctionRef<absl::StatusOr<Function>(const FuncGraph& body, int index)> rewrite);

// What changes in a function besides its nodes.
struct Outline {
  // By default, those of the old arguments.
  std::optional<std::vector<Type>> argument_types;
  // The nodes and arguments to keep; by default, all.
  std::optional<std::vector<bool>> kept;
  // The ports to return; by default, the old results.
  std::optional<std::vector<Port>> results;
};

class Rewriter {
 public:
  // Control edges may be dropped if the new graph is to run in the order in which it is built.
  enum class ControlEdges : uint8_t { kKeep, kDrop };

  explicit Rewriter(const FuncGraph& source, ControlEdges edges = ControlEdges::kKeep);

  // Makes `tensor` stand for `port`, whatever a rule gives for it.
  void Bind(Port port, Tensor tensor);
  void BindArguments(absl::Span<const Tensor> arguments);

  // A new function with the name and the custom gradient of the source. It is the context of `visit`, which finds its
  // arguments bound.
  absl::StatusOr<Function> Build(const Outline& outline, absl::FunctionRef<absl::Status()> visit);

  // Applies `rule` to each of `nodes` but the arguments, in that order.
  absl::Status Visit(absl::Span<const NodeId> nodes, RewriteRule rule);

  // What stands for each port; undefined if its node was left out.
  Tensors At(absl::Span<const Port> ports) const;

 private:
  const FuncGraph& source_;
  ControlEdges edges_;
  std::vector<Tensors> values_;
  // For each node, the new ones to wait for in its place.
  std::vector<absl::InlinedVector<NodeId, 1>> stand_ins_;
};

// The nodes of `graph` that are `kept`, in the order in which they run.
std::vector<NodeId> OrderOf(const FuncGraph& graph, const std::vector<bool>& kept);

// Rewriter::Build, with `rule` for each node.
absl::StatusOr<Function> Rebuild(const FuncGraph& function, RewriteRule rule = CopyNode, const Outline& outline = {});

// A function that captures nothing, from what `build` makes of arguments of these types.
absl::StatusOr<Function> TraceAlone(std::string name, absl::Span<const Type> arguments,
                                    absl::FunctionRef<Tensors(const Tensors&)> build);

// Applies the ops that the results of the pure `function` need to `arguments`, where they would go.
Tensors Inline(const FuncGraph& function, absl::Span<const Tensor> arguments);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_REWRITER_H_
