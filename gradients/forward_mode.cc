// Forward mode. A loop or a branch is replaced by one that also carries the tangents, so nothing is stored.

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/implicit.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/tangent_rules.h"
#include "loopgrad/gradients/tie_terms.h"
#include "loopgrad/graph/effects.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad {
namespace internal {
namespace {

// The tangents of the values are made from the vectors alone, and a derivative that seems to need only those leaves out
// their turning at a tie. So they are made to read the values too, which changes no number.
Tensors SpectralTangents(const OpDef& op, const OpValues& values, const Tensors& tangents) {
  Tensors results = OwnTangents(op, values, tangents);
  results[0] = Where(false, values.output(0), results[0]);
  return results;
}

// The forward pass over the nodes of one graph. The nodes of the tangents go to the current context: that graph, or a
// body that is being built inside it.
class TangentPass {
 public:
  TangentPass(GraphBuilder& graph, Activity activity) : graph_(graph), activity_(std::move(activity)) {}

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

  // `sinks` are the ports whose tangents will be asked for.
  absl::Status Run(absl::Span<const Port> sinks) {
    behind_seeds_ = graph_.Needed(seed_nodes_);
    std::vector<Port> seeded;
    for (const auto& [port, tangent] : tangents_) seeded.push_back(port);
    ties_ = TieTerms(graph_, activity_, seeded, sinks);
    for (NodeId id : graph_.Order()) {
      if (!activity_.HasActiveOutput(graph_, id)) continue;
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
      // An output that nothing uses need not have a derivative.
      if (!results[i].ok() && activity_.Knows(id) && !activity_.IsUseful({id, i})) continue;
      LG_RETURN_IF_ERROR(Add({id, i}, results[i]));
    }
    for (const auto& [port, term] : ties_.Forward(id, tangents[0])) LG_RETURN_IF_ERROR(Add(port, term));
    return absl::OkStatus();
  }

  absl::Status Add(Port port, const Tensor& term) {
    Tensor& tangent = tangents_[port];
    tangent = Accumulate(tangent, term);
    return tangent.status();
  }

  absl::StatusOr<Tensors> TangentsOf(NodeId id, const Tensors& tangents) {
    const Node& node = graph_.node(id);
    if (PassesDerivativeOn(node)) {
      Tensors copied;
      for (int i = 0; i < std::ssize(node.outputs); ++i) copied.push_back(tangents[DerivativeSource(node, i)]);
      return copied;
    }
    if (IsFixedPoint(node)) return FixedPointTangents(graph_, id, ActiveArguments(id), tangents);
    if (node.op->is_control_flow() && !HasCustomGradient(node)) {
      return CanTakeTangents(id) || IsPure(node) ? ThroughBodies(id) : ByTransposing(id, tangents);
    }
    if (!node.op->is_control_flow() && !HasOwnTangents(*node.op)) return ThroughExpansion(id, tangents);
    const NamePrefix prefix(TangentScope(node.name));
    const Tensors inputs = TensorsAt(graph_, node.inputs);
    const Tensors outputs = OutputsOf(graph_, id);
    const OpValues values(inputs, outputs, ties_.AttrsForRule(id));
    if (node.op->has(kIsOrdered) && Context::Current().graph() == &graph_) return RightAfter(id, values, tangents);
    if (IsSpectral(*node.op)) return SpectralTangents(*node.op, values, tangents);
    if (!node.op->is_control_flow()) return OwnTangents(*node.op, values, tangents);
    return CustomTangents(*node.functions()[0], values, tangents);
  }

  // The tangent of a collective follows that one in program order. At the end, it would wait for the loops that take
  // it.
  Tensors RightAfter(NodeId id, const OpValues& values, const Tensors& tangents) {
    Context beside(&graph_);
    beside.orders_state = false;
    beside.name_prefix = TangentScope(graph_.node(id).name) + "/";
    beside.control_dependencies = {TensorAt(graph_, {id, -1})};
    Tensors results = OwnTangents(*graph_.node(id).op, values, tangents);
    for (NodeId next = 0; next < std::ssize(behind_seeds_) && results[0].ok(); ++next) {
      if (!behind_seeds_[next] && std::ranges::count(graph_.node(next).control_inputs, id) > 0)
        graph_.AddControlInput(next, PortOf(results[0]).node);
    }
    return results;
  }

  absl::StatusOr<Tensors> ThroughExpansion(NodeId id, const Tensors& tangents) {
    if (!graph_.node(id).op->expand) return NoDerivative(graph_.node(id));
    const NodeId first = graph_.size();
    LG_ASSIGN_OR_RETURN(Tensors results, ExpandBeside(graph_, id));
    if (HasBodiesFrom(graph_, first)) return ThroughOwnExpansion(id, tangents);
    for (NodeId step = first, end = graph_.size(); step < end; ++step) LG_RETURN_IF_ERROR(Visit(step));
    for (Tensor& result : results) result = GraphOf(result) ? At(PortOf(result)) : Tensor();
    return results;
  }

  // Expands the node once more, on copies of its inputs, for a derivative of its own.
  absl::StatusOr<Tensors> ThroughOwnExpansion(NodeId id, const Tensors& tangents) {
    LG_ASSIGN_OR_RETURN(const Function expansion, ExpansionOf(graph_, id));
    Tensors inputs = TensorsAt(graph_, graph_.node(id).inputs);
    Derivation own{.is_prepared = true};
    Tensors given;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!tangents[i].defined()) continue;
      inputs[i] = own.xs.emplace_back(Identity(inputs[i]));
      given.push_back(tangents[i]);
    }
    own.ys = Inline(*expansion, inputs);
    return PushForward(own, given);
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
    Tensors inputs = TensorsAt(graph_, node.inputs);
    for (int i : arguments) inputs.push_back(OrZeros(ControlOp(node).operands()[i]));
    const int count = static_cast<int>(node.outputs.size());
    std::vector<int> results = is_loop ? arguments : std::vector<int>();
    for (int i = 0; i < count && !is_loop; ++i) {
      if (activity_.IsActive({id, i})) results.push_back(i);
    }
    for (int f = 0; f < std::ssize(functions); ++f) {
      const bool is_cond = ControlOp(node).IsCondition(f);
      LG_ASSIGN_OR_RETURN(functions[f], WithTangents(*functions[f], activity_.Inside(id, f), arguments,
                                                     is_cond ? std::vector<int>() : results));
    }
    node.set_functions(std::move(functions));
    LG_ASSIGN_OR_RETURN(const Tensors outputs, Install(id, std::move(node), inputs));
    Tensors tangents(count);
    for (int k = 0; k < std::ssize(results); ++k) tangents[results[k]] = outputs[count + k];
    return tangents;
  }

  // Not if they lie in a body inside this graph, or if one is computed from the node itself.
  bool CanTakeTangents(NodeId id) const { return Context::Current().graph() == &graph_ && !behind_seeds_[id]; }

  // Puts `node` in the place of `id` if that can take the tangents among `inputs`, and else beside it.
  absl::StatusOr<Tensors> Install(NodeId id, Node node, const Tensors& inputs) {
    if (!CanTakeTangents(id)) {
      const Results copy = ApplyToTensors(*node.op, inputs, node.attrs, TangentScope(node.name), node.location);
      LG_RETURN_IF_ERROR(copy.status());
      return copy.all();
    }
    for (size_t i = node.inputs.size(); i < inputs.size(); ++i) {
      LG_ASSIGN_OR_RETURN(node.inputs.emplace_back(), graph_.Import(inputs[i]));
    }
    LG_RETURN_IF_ERROR(graph_.Replace(id, std::move(node)));
    return OutputsOf(graph_, id);
  }

  // Refuses the custom gradients in the node's bodies that are not linear.
  absl::Status CheckBackwardPassIsLinear(NodeId id) const {
    absl::Status error;
    const auto is_refused = [&](const FuncGraph& body, NodeId inner, const Activity& activity) {
      const Node& call = body.node(inner);
      const auto is_active = [&](int output) { return activity.IsActive({inner, output}); };
      if (!HasCustomGradient(call) || IsFixedPoint(call)) return false;
      if (std::ranges::none_of(std::views::iota(0, static_cast<int>(call.outputs.size())), is_active)) return false;
      error = CheckCustomTangents(body, call, activity);
      return !error.ok();
    };
    const std::vector<Function> bodies = graph_.node(id).functions();
    for (int f = 0; f < std::ssize(bodies); ++f) {
      const std::vector<const Node*> path = FindNode(*bodies[f], activity_.Inside(id, f), is_refused);
      if (!path.empty()) return NodeError(*path.back(), {}, error);
    }
    return absl::OkStatus();
  }

  // For a node that cannot take its tangents, and uses state and so cannot run twice. Its backward pass is linear in
  // the cotangents, so the gradient of that by those is its forward derivative.
  absl::StatusOr<Tensors> ByTransposing(NodeId id, const Tensors& tangents) {
    LG_RETURN_IF_ERROR(CheckBackwardPassIsLinear(id));
    Derivation backward{.options = {.ignore_custom_gradients = true}, .is_prepared = true};
    Derivation transposed = backward;
    Tensors weights;
    Tensors results(graph_.node(id).outputs.size());
    {
      const Context beside(&graph_);
      // Copies, as one input may be computed from another.
      Node node = graph_.node(id);
      for (size_t i = 0; i < tangents.size(); ++i) {
        if (!tangents[i].defined()) continue;
        node.inputs[i] = PortOf(backward.xs.emplace_back(Identity(TensorAt(graph_, node.inputs[i]))));
        weights.push_back(tangents[i]);
      }
      LG_RETURN_IF_ERROR(graph_.Replace(id, std::move(node)));
      for (const Tensor& output : OutputsOf(graph_, id)) {
        if (!activity_.IsActive(PortOf(output))) continue;
        backward.ys.push_back(output);
        transposed.xs.push_back(Identity(StandInCotangent(output)));
      }
      transposed.ys = Differentiate(backward, transposed.xs);
    }
    const Tensors derived = Differentiate(transposed, weights);
    LG_RETURN_IF_ERROR(FirstError(derived));
    for (size_t k = 0; k < derived.size(); ++k) results[PortOf(backward.ys[k]).index] = derived[k];
    return results;
  }

  // `function` with more arguments and results: the tangents of those listed.
  static absl::StatusOr<Function> WithTangents(const FuncGraph& function, const Activity& activity,
                                               absl::Span<const int> arguments, absl::Span<const int> results) {
    const std::shared_ptr<GraphBuilder> body = GraphBuilder::CopyOf(function);
    const Context context(body.get());
    TangentPass pass(*body, activity);
    for (int i : arguments) {
      const Port argument = body->argument(i);
      const Port tangent =
          body->AddArgument(DerivativeType(body->type(argument)), body->node(argument.node).name + "_jvp");
      pass.Seed(argument, TensorAt(*body, tangent));
    }
    LG_RETURN_IF_ERROR(pass.Run(function.results()));
    for (int i : results) LG_RETURN_IF_ERROR(body->AddResults({pass.OrZeros(function.results()[i])}));
    return body->Finish();
  }

  GraphBuilder& graph_;
  Activity activity_;
  absl::flat_hash_map<Port, Tensor> tangents_;
  std::vector<NodeId> seed_nodes_;
  std::vector<bool> behind_seeds_;
  TieTerms ties_;
};

absl::StatusOr<Tensors> Propagate(std::vector<Layer>& layers, const Tensors& ys, const Tensors& xs,
                                  const Tensors& given) {
  if (given.size() != xs.size())
    return InvalidArgument(xs.size(), " tensors need as many tangents, but there are ", given.size());
  Tensors results(ys.size());
  std::optional<TangentPass> outer;
  // The tangents of an outer graph are computed there, unless one that is given lies in a body inside it.
  const auto holds_a_tangent = [&](const Layer& layer) {
    return std::ranges::count(given, layer.graph.get(), GraphOf) > 0;
  };
  const auto innermost = static_cast<size_t>(std::ranges::find_if(layers, holds_a_tangent) - layers.begin());
  for (size_t k = layers.size(); k-- > 0;) {
    const Layer& layer = layers[k];
    GraphBuilder& graph = *layer.graph;
    // The caller's control dependencies may wait for a loop that is to take these tangents, which would close a cycle.
    const Context context(layers[std::min(k, innermost)].graph.get());
    TangentPass pass(graph, layer.activity);
    for (size_t i = 0; i < xs.size(); ++i) {
      if (GraphOf(xs[i]) != &graph) continue;
      LG_ASSIGN_OR_RETURN(const Tensor tangent, FitDerivative(given[i], xs[i]));
      pass.Seed(PortOf(xs[i]), tangent);
    }
    for (const auto& [port, argument] : std::vector(graph.captures())) {
      if (outer) pass.Seed({argument, 0}, outer->At(port));
    }
    LG_RETURN_IF_ERROR(pass.Run(layer.sinks));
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

Tensors PushForward(Derivation derivation, const Tensors& tangents) {
  const size_t count = derivation.ys.size();
  return DeriveInGraph(std::move(derivation), count, [&](std::vector<Layer>& layers, const Derivation& prepared) {
    return Propagate(layers, prepared.ys, prepared.xs, tangents);
  });
}

}  // namespace internal

std::vector<Tensor> Jvp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& tangents, const GradientOptions& options) {
  return internal::PushForward({ys, xs, options}, tangents);
}

}  // namespace loopgrad
