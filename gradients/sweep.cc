#include "loopgrad/gradients/sweep.h"

#include <algorithm>

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/hoist_invariants.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/pick_extremes.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/twin_ports.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/batch_products.h"

namespace loopgrad::internal {
namespace {

// What a rule sees of a node of a graph.
class NodeVjp : public VjpContext {
 public:
  NodeVjp(Sweep& sweep, const Node& node, const Attrs& attrs, const Tensors& inputs, const Tensors& outputs,
          Tensors cotangents)
      : VjpContext(inputs, outputs, attrs), sweep_(sweep), node_(node), cotangents_(std::move(cotangents)) {}

  bool has_cotangent(int i) const override { return cotangents_[i].defined(); }
  Tensor cotangent(int i) override { return has_cotangent(i) ? cotangents_[i] : ZerosOf(output(i)); }
  bool wants(int i) const override { return sweep_.IsActive(node_.inputs[i]); }
  void Add(int i, const Tensor& gradient) override { sweep_.Add(node_.inputs[i], gradient); }

  void Update(int i, const std::function<Tensor(const Tensor& sum)>& add_to) override {
    if (!wants(i)) return;
    const Tensor sum = sweep_.Take(node_.inputs[i]);
    Add(i, add_to(sum.defined() ? sum : ZerosOf(input(i))));
  }

 private:
  Sweep& sweep_;
  const Node& node_;
  Tensors cotangents_;
};

Port CopiedPort(const Node& copy, int output) { return copy.inputs[DerivativeSource(copy, output)]; }

}  // namespace

// Copies share one sum, so that an update in place reaches the running total of a loop's invariant.
Port Sweep::Owner(Port port) const {
  std::vector<Port> chain;
  for (; !owners_.contains(port) && !kept_.contains(port) && PassesDerivativeOn(frame_.forward.node(port.node));
       port = CopiedPort(frame_.forward.node(port.node), port.index)) {
    chain.push_back(port);
  }
  if (const auto known = owners_.find(port); known != owners_.end()) port = known->second;
  for (Port copy : chain) owners_[copy] = port;
  return port;
}

void Sweep::JoinTwins() {
  const FuncGraph& graph = frame_.forward;
  // The terms at a tie read the sum of each port by itself.
  if (graph.HasNode([](const Node& node) { return IsSpectral(*node.op); })) return;
  const std::vector<NodeId> order = graph.Order();
  const TwinPorts twins(graph, order, /*sources=*/{});
  absl::flat_hash_map<Port, Port> first_active;
  for (NodeId id : order) {
    const Node& node = graph.node(id);
    if (node.outputs.size() != 1 || !node.outputs[0].is_tensor() || PassesDerivativeOn(node) || !IsActive({id, 0}))
      continue;
    const auto [first, is_new] = first_active.try_emplace(twins.FirstLike({id, 0}), Port{id, 0});
    if (!is_new) owners_[{id, 0}] = first->second;
  }
}

void Sweep::Add(Port port, const Tensor& cotangent) {
  if (!IsActive(port) || !cotangent.defined()) return;
  Tensor& sum = sums_[Owner(port)];
  sum = Accumulate(sum, cotangent);
  status_.Update(sum.status());
}

Tensor Sweep::Sum(Port port) const {
  const auto found = sums_.find(Owner(port));
  return found == sums_.end() ? Tensor() : found->second;
}

Tensor Sweep::Take(Port port) { return IsActive(port) ? std::exchange(sums_[Owner(port)], {}) : Tensor(); }

absl::Status Sweep::Run() {
  std::vector<Port> seeded;
  for (const auto& [port, sum] : sums_) seeded.push_back(port);
  ties_ = TieTerms(frame_.forward, frame_.activity, std::vector(kept_.begin(), kept_.end()), seeded);
  const std::vector<NodeId> order = frame_.forward.Order();
  for (auto id = order.rbegin(); id != order.rend() && status_.ok(); ++id) {
    if (const absl::Status status = Visit(*id); !status.ok()) return NodeError(frame_.forward.node(*id), {}, status);
    const Tensor at_ties = ties_.Backward(*id, [&](Port port) { return Sum(port); });
    if (at_ties.defined()) Add(frame_.forward.node(*id).inputs[0], at_ties);
  }
  return status_;
}

absl::Status Sweep::Visit(NodeId id) {
  const Node& node = frame_.forward.node(id);
  Tensors cotangents(node.outputs.size());
  for (int i = 0; i < std::ssize(cotangents); ++i) {
    if (Owner({id, i}) == Port{id, i}) cotangents[i] = Sum({id, i});
  }
  if (std::ranges::none_of(cotangents, &Tensor::defined) || node.op->has(kZeroDerivative) ||
      std::ranges::none_of(node.inputs, [&](Port input) { return IsActive(input); })) {
    return absl::OkStatus();
  }
  LG_RETURN_IF_ERROR(Differentiate(id, cotangents));
  return status_;
}

absl::Status Sweep::Differentiate(NodeId id, const Tensors& cotangents) {
  const Node& node = frame_.forward.node(id);
  const bool is_custom = HasCustomGradient(node);
  if (is_custom || HasOwnRule(*node.op)) {
    const NamePrefix prefix(BackwardScope(node.name));
    const Tensors inputs = TensorsAt(frame_.forward, node.inputs);
    const Tensors outputs = OutputsOf(frame_.forward, id);
    NodeVjp context(*this, node, ties_.AttrsForRule(id), inputs, outputs, cotangents);
    is_custom ? ApplyCustomGradient(*node.functions()[0], context) : ApplyOwnRule(*node.op, context);
    return absl::OkStatus();
  }
  if (node.op->role == Role::kWhile) {
    // The gradient of a matrix that the problems share is then one product too.
    const auto batch = frame_.forward.name().empty() ? BatchProductsOfFedLoop : BatchProducts;
    if (const Function batched = batch(node, frame_.forward.types(node.inputs)))
      return ThroughCall(id, batched, cotangents);
    std::vector<bool> is_active;
    for (Port input : node.inputs) is_active.push_back(IsActive(input));
    if (const Function hoisted = HoistInvariants(node, frame_.forward.types(node.inputs), is_active))
      return ThroughCall(id, hoisted, cotangents);
    const Activity inside = frame_.activity.Inside(id, 1);
    if (const Function picking = PickExtremes(node, frame_.forward.types(node.inputs), inside))
      return ThroughCall(id, picking, cotangents);
    return DifferentiateLoop(*this, id, inside, cotangents);
  }
  if (node.op->is_control_flow()) {
    std::vector<Activity> inside;
    for (int b = 0; b < std::ssize(node.functions()); ++b) inside.push_back(frame_.activity.Inside(id, b));
    return DifferentiateBranches(*this, id, inside, cotangents);
  }
  if (Is(node, "SymbolicGradient")) return ThroughSymbolicGradient(id, cotangents);
  return node.op->expand ? ThroughExpansion(id, cotangents) : NoDerivative(node);
}

absl::Status Sweep::ThroughExpansion(NodeId id, const Tensors& cotangents) {
  GraphBuilder& graph = frame_.forward;
  const NodeId first = graph.size();
  LG_ASSIGN_OR_RETURN(const Tensors results, ExpandBeside(graph, id));
  // A loop or a branch needs a frame of its own. The nodes just made stay unused.
  if (HasBodiesFrom(graph, first)) {
    LG_ASSIGN_OR_RETURN(const Function expansion, ExpansionOf(graph, id));
    return ThroughCall(id, expansion, cotangents);
  }
  const NodeId end = graph.size();
  for (NodeId step = first; step < end; ++step) {
    const Node& node = graph.node(step);
    if (node.op->has(kZeroDerivative) || std::ranges::none_of(node.inputs, [&](Port p) { return IsActive(p); }))
      continue;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (node.outputs[i].is_differentiable()) active_in_expansions_.insert({step, i});
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (GraphOf(results[i])) Add(PortOf(results[i]), cotangents[i]);
  }
  for (NodeId step = end; step-- > first;) LG_RETURN_IF_ERROR(Visit(step));
  return absl::OkStatus();
}

absl::Status Sweep::ThroughSymbolicGradient(NodeId id, const Tensors& cotangents) {
  const Node& node = frame_.forward.node(id);
  LG_ASSIGN_OR_RETURN(const Function gradient,
                      GradientFunction(node.functions()[0], frame_.forward.types(node.inputs)));
  return ThroughCall(id, gradient, cotangents);
}

// Puts a call of `callee` in the place of the node.
absl::Status Sweep::ThroughCall(NodeId id, const Function& callee, const Tensors& cotangents) {
  GraphBuilder& graph = frame_.forward;
  Node call = graph.node(id);
  call.op = &OpNamed("StatefulPartitionedCall");
  call.attrs = {{"f", callee}};
  LG_RETURN_IF_ERROR(graph.Replace(id, std::move(call)));

  const Node& node = graph.node(id);
  const Function function = node.functions()[0];
  std::vector<Port> sources;
  for (int i = 0; i < function->argument_count(); ++i) {
    if (IsActive(node.inputs[i])) sources.push_back(function->argument(i));
  }
  Activity inside(*function);
  inside.Vary(sources);
  std::vector<Port> sinks;
  for (size_t i = 0; i < cotangents.size(); ++i) {
    if (cotangents[i].defined()) sinks.push_back(function->results()[i]);
  }
  inside.Use(sinks);
  return DifferentiateBranches(*this, id, {inside}, cotangents);
}

}  // namespace loopgrad::internal
