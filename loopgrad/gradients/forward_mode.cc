// Forward mode. A loop or a branch is replaced by one that also carries the tangents, so nothing is stored.

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/implicit.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/tangent_rules.h"
#include "loopgrad/graph/effects.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/bodies.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad {
namespace internal {
namespace {

// The forward pass over the nodes of one graph, to which it adds the nodes of the tangents.
class TangentPass {
 public:
  TangentPass(FuncGraph& graph, Activity activity) : graph_(graph), activity_(std::move(activity)) {}

  // Gives a source its tangent. `given` tangents may be computed from the graph's own loops.
  void Seed(Port port, const Tensor& tangent) {
    tangents_[port] = Accumulate(tangents_[port], tangent);
    if (GraphOf(tangent) == &graph_) seed_nodes_.push_back(PortOf(tangent).node);
  }

  // Undefined for zero.
  Tensor At(Port port) const {
    const auto found = tangents_.find(port);
    return found == tangents_.end() ? Tensor() : found->second;
  }

  Tensor OrZeros(Port port) const { return At(port).defined() ? At(port) : ZeroTangent(TensorAt(graph_, port)); }

  absl::Status Run() {
    behind_seeds_ = graph_.Needed(seed_nodes_);
    for (NodeId id : graph_.Order()) {
      const auto is_active = [&](const Tensor& output) { return activity_.IsActive(PortOf(output)); };
      if (std::ranges::none_of(OutputsOf(graph_, id), is_active)) continue;
      if (const absl::Status status = Visit(id); !status.ok()) return NodeError(graph_.node(id), {}, status);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Visit(NodeId id) {
    const Node& node = graph_.node(id);
    Tensors tangents;
    for (Port input : node.inputs) tangents.push_back(At(input));
    if (std::ranges::none_of(tangents, &Tensor::defined) || node.op->has(kZeroDerivative)) return absl::OkStatus();
    LG_ASSIGN_OR_RETURN(const Tensors results, TangentsOf(id, tangents));
    for (int i = 0; i < std::ssize(results); ++i) {
      if (!results[i].defined() || !graph_.type({id, i}).is_differentiable()) continue;
      Tensor& tangent = tangents_[Port{id, i}];
      tangent = Accumulate(tangent, results[i]);
      LG_RETURN_IF_ERROR(tangent.status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensors> TangentsOf(NodeId id, const Tensors& tangents) {
    const Node& node = graph_.node(id);
    if (PassesDerivativeOn(node)) return tangents;
    if (IsFixedPoint(node)) return FixedPointTangents(graph_, id, ActiveArguments(id), tangents);
    if (node.op->is_control_flow() && !HasCustomGradient(node)) return ThroughBodies(id);
    if (!node.op->is_control_flow() && !HasOwnTangents(*node.op)) return ThroughExpansion(id);
    const NamePrefix prefix(TangentScope(node.name));
    const Tensors inputs = TensorsAt(graph_, node.inputs);
    const Tensors outputs = OutputsOf(graph_, id);
    const OpValues values(inputs, outputs, node.attrs);
    if (!node.op->is_control_flow()) return OwnTangents(*node.op, values, tangents);
    return CustomTangents(*node.functions()[0], values, tangents);
  }

  absl::StatusOr<Tensors> ThroughExpansion(NodeId id) {
    if (!graph_.node(id).op->expand) return NoDerivative(graph_.node(id));
    const NodeId first = graph_.size();
    LG_ASSIGN_OR_RETURN(Tensors results, ExpandBeside(graph_, id));
    for (NodeId step = first, end = graph_.size(); step < end; ++step) LG_RETURN_IF_ERROR(Visit(step));
    for (Tensor& result : results) result = GraphOf(result) ? At(PortOf(result)) : Tensor();
    return results;
  }

  // Those that are active in any of the node's bodies.
  std::vector<int> ActiveArguments(NodeId id) const {
    const std::vector<Function> functions = graph_.node(id).functions();
    std::vector<int> arguments;
    for (int i = 0; i < functions[0]->argument_count(); ++i) {
      bool is_active = false;
      for (int f = 0; f < std::ssize(functions); ++f)
        is_active |= activity_.Inside(id, f).IsActive(functions[f]->argument(i));
      if (is_active) arguments.push_back(i);
    }
    return arguments;
  }

  absl::StatusOr<Tensors> ThroughBodies(NodeId id) {
    Node node = graph_.node(id);
    const bool is_loop = node.op->role == Role::kWhile;
    std::vector<Function> functions = node.functions();
    const std::vector<int> arguments = ActiveArguments(id);
    for (int i : arguments) {
      LG_ASSIGN_OR_RETURN(const Port tangent, graph_.Import(OrZeros(node.inputs[FirstOperand(node) + i])));
      node.inputs.push_back(tangent);
    }
    const int count = static_cast<int>(node.outputs.size());
    std::vector<int> results = is_loop ? arguments : std::vector<int>();
    for (int i = 0; i < count && !is_loop; ++i) {
      if (activity_.IsActive({id, i})) results.push_back(i);
    }
    for (int f = 0; f < std::ssize(functions); ++f) {
      const bool is_cond = is_loop && f == 0;
      LG_ASSIGN_OR_RETURN(functions[f], WithTangents(*functions[f], activity_.Inside(id, f), arguments,
                                                     is_cond ? std::vector<int>() : results));
    }
    SetFunctions(node, std::move(functions));
    LG_ASSIGN_OR_RETURN(const NodeId carrier, Install(id, std::move(node)));
    Tensors tangents(count);
    for (int k = 0; k < std::ssize(results); ++k) tangents[results[k]] = TensorAt(graph_, {carrier, count + k});
    return tangents;
  }

  // A node that a given tangent is computed from cannot also take it, so a copy does.
  absl::StatusOr<NodeId> Install(NodeId id, Node node) {
    if (!behind_seeds_[id]) {
      LG_RETURN_IF_ERROR(graph_.Replace(id, std::move(node)));
      return id;
    }
    if (!IsPure(node)) return Unimplemented("a tangent depends on this node, which uses state and so cannot run twice");
    node.name += "_jvp";
    return graph_.Add(std::move(node));
  }

  // `function` with more arguments and results: the tangents of those listed.
  static absl::StatusOr<Function> WithTangents(const FuncGraph& function, const Activity& activity,
                                               absl::Span<const int> arguments, absl::Span<const int> results) {
    const std::shared_ptr<FuncGraph> body = function.Clone();
    const Context context(body.get());
    TangentPass pass(*body, activity);
    for (int i : arguments) {
      const Port argument = body->argument(i);
      const Port tangent =
          body->AddArgument(DerivativeType(body->type(argument)), body->node(argument.node).name + "_jvp");
      pass.Seed(argument, TensorAt(*body, tangent));
    }
    LG_RETURN_IF_ERROR(pass.Run());
    for (int i : results) {
      LG_ASSIGN_OR_RETURN(const Port tangent, body->Import(pass.OrZeros(function.results()[i])));
      body->AddResult(tangent);
    }
    return body->Finish();
  }

  FuncGraph& graph_;
  Activity activity_;
  absl::flat_hash_map<Port, Tensor> tangents_;
  std::vector<NodeId> seed_nodes_;
  std::vector<bool> behind_seeds_;
};

absl::StatusOr<Tensors> Propagate(std::vector<Layer>& layers, const Tensors& ys, const Tensors& xs,
                                  const Tensors& given) {
  if (given.size() != xs.size())
    return InvalidArgument(xs.size(), " tensors need as many tangents, but there are ", given.size());
  Tensors results(ys.size());
  std::optional<TangentPass> outer;
  for (const Layer& layer : std::views::reverse(layers)) {
    FuncGraph& graph = *layer.graph;
    // The caller's control dependencies may wait for a loop that is to take these tangents, which would close a cycle.
    const Context context(&graph);
    TangentPass pass(graph, layer.activity);
    for (size_t i = 0; i < xs.size(); ++i) {
      if (GraphOf(xs[i]) != &graph) continue;
      LG_ASSIGN_OR_RETURN(const Tensor tangent, FitDerivative(given[i], xs[i]));
      pass.Seed(PortOf(xs[i]), tangent);
    }
    for (const auto& [port, argument] : std::vector(graph.captures())) {
      if (outer) pass.Seed({argument, 0}, outer->At(port));
    }
    LG_RETURN_IF_ERROR(pass.Run());
    for (size_t i = 0; i < ys.size(); ++i) {
      if (GraphOf(ys[i]) == &graph) results[i] = pass.At(PortOf(ys[i]));
    }
    outer.emplace(std::move(pass));
  }
  for (size_t i = 0; i < ys.size(); ++i) {
    if (!results[i].defined()) results[i] = ZeroTangent(ys[i]);
    if (!Context::Current().control_dependencies.empty()) results[i] = Identity(results[i]);
  }
  return results;
}

}  // namespace
}  // namespace internal

std::vector<Tensor> Jvp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& tangents, const GradientOptions& /*options*/) {
  return internal::DeriveInGraph(ys, xs, ys.size(), [&](std::vector<internal::Layer>& layers) {
    return internal::Propagate(layers, internal::AsCaptured(ys), internal::AsCaptured(xs), tangents);
  });
}

}  // namespace loopgrad
