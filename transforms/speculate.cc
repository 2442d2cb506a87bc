#include "loopgrad/transforms/speculate.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/dataflow.h"
#include "loopgrad/transforms/independence.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {
namespace {

// Whether each element of `divisor` serves several of `dividend`.
bool IsBroadcastOver(const Tensor& divisor, const Tensor& dividend) {
  return IsAtMost(3 * TypeOf(divisor).element_count(), TypeOf(dividend).element_count());
}

// For each node, whether it is only ever a factor of the careful products before `end`. Nothing can then tell how it
// was rounded, and a NaN in it is checked for with theirs.
std::vector<bool> FindMereFactors(const FuncGraph& graph, NodeId end) {
  std::vector<bool> is_factor(graph.size(), true);
  for (Port result : graph.results()) is_factor[result.node] = false;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.node(id);
    const bool multiplies = id < end && IsCareful(node) && Is(node, "MulNoNan");
    const bool hands_on = is_factor[id] && Is(node, {"BroadcastTo", "Mul", "Neg", "Reshape", "StridedSlice"});
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const bool is_used_as_factor = hands_on || (multiplies && i == 0);
      if (!is_used_as_factor) is_factor[node.inputs[i].node] = false;
    }
  }
  return is_factor;
}

// The careful quotients, and those of the forward pass that are computed again only for derivatives.
std::vector<bool> FindQuotientsOfDerivatives(const FuncGraph& graph, NodeId end) {
  std::vector<bool> found = FindMereFactors(graph, end);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    found[id] = id < end && (IsCareful(node) ? Is(node, "Xdivy") : found[id] && Is(node, "RealDiv"));
  }
  return found;
}

// Of two or more such `quotients`. A few numbers are left out: they wait for the divider's result, not for the divider.
absl::flat_hash_set<Port> SharedDivisors(const FuncGraph& graph, const std::vector<bool>& quotients) {
  constexpr int64_t kMinElements = 32;
  absl::flat_hash_set<Port> seen;
  absl::flat_hash_set<Port> shared;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!quotients[id] || node.outputs[0].element_count().most() < kMinElements) continue;
    if (!seen.insert(node.inputs[1]).second) shared.insert(node.inputs[1]);
  }
  return shared;
}

// It fails the check if it overflows, and is NaN, which does too, where it would be subnormal. That of a root never is.
Tensor CheckedReciprocal(const Tensor& x) {
  return Is(GraphOf(x)->node(PortOf(x).node), "Sqrt") ? 1 / x : 1 / x + 0 * (4 * x);
}

// The plain form of a careful node. It keeps the mark, which from then on says where a NaN may arise.
Tensors PlainForm(NodeId id, Node node, const Tensors& inputs, bool divides_often) {
  const auto as = [&](OpName op, const Tensors& operands) {
    node.op = &OpNamed(op);
    return CopyNode(id, node, operands);
  };
  if (node.op->role == Role::kIf) {
    if (const absl::Status status = Assert(!inputs[0], kFailedSpeculation).status(); !status.ok())
      return {Tensor(status)};
    return Inline(*node.functions()[1], absl::MakeConstSpan(inputs).subspan(1));
  }
  if (Is(node, "MulNoNan")) return as("Mul", {inputs[1], inputs[0]});
  if (Is(node, {"Xdivy", "RealDiv"}))
    return divides_often ? as("Mul", {inputs[0], CheckedReciprocal(inputs[1])}) : as("RealDiv", inputs);
  if (Is(node, "SelectV2")) {
    const Type kept = TypeOf(inputs[2]);
    const Type type = Broadcast(kept, TypeOf(inputs[0])).value_or(Type());
    if (type.SameShape(kept)) return as("Identity", {inputs[2]});
    if (type.is_fixed()) return as("BroadcastTo", {inputs[2], FixedShape(type)});
  }
  return CopyNode(id, node, inputs);
}

// `function` with the plain forms of the nodes before `end`, at any depth. They multiply by the reciprocal of a
// divisor that is broadcast, the same on each trip, or that of several large quotients.
absl::StatusOr<Function> WithPlainForms(const FuncGraph& function, NodeId end, bool is_loop_body = false) {
  const auto is_fixed = [&](Port port) {
    const std::optional<int> argument = function.ArgumentIndex(port.node);
    return is_loop_body && (argument ? function.IsInvariant(*argument) : function.ConstantAt(port) != nullptr);
  };
  const std::vector<bool> quotients = FindQuotientsOfDerivatives(function, end);
  const absl::flat_hash_set<Port> shared = SharedDivisors(function, quotients);
  return Rebuild(function, [&](NodeId id, const Node& node, const Tensors& inputs) {
    const bool divides_often = quotients[id] && (is_fixed(node.inputs[1]) || shared.contains(node.inputs[1]) ||
                                                 IsBroadcastOver(inputs[1], inputs[0]));
    if (divides_often || (id < end && IsCareful(node))) return PlainForm(id, node, inputs, divides_often);
    if (id >= end || !node.op->is_control_flow()) return CopyNode(id, node, inputs);
    return CopyWithBodies(node, inputs, [&](const FuncGraph& body, int index) {
      return WithPlainForms(body, body.size(), node.op->role == Role::kWhile && !ControlOp(node).IsCondition(index));
    });
  });
}

bool IsSpeculative(const Node& node) { return IsCareful(node) && !Is(node, {"MulNoNan", "Xdivy", "SelectV2"}); }

void FindSpeculative(const FuncGraph& graph, const Dataflow::Scope& scope, std::vector<Dataflow::Vertex>& found) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (IsSpeculative(node)) found.push_back(scope.Of(Port{id, 0}));
    if (!Dataflow::Enters(node)) continue;
    const std::vector<Function> bodies = node.functions();
    for (int b = 0; b < std::ssize(bodies); ++b) FindSpeculative(*bodies[b], scope.Inner(id, b), found);
  }
}

bool Swallows(const Node& node, int input) {
  if (node.op->is_control_flow()) return !ControlOp(node).OperandIndex(input);
  return !node.op->has(kReadsShapeOnly) && !Dataflow::IsLinearIn(node, input);
}

// The inputs that nodes swallow, within `loops` or more loops of `graph`.
void FindSwallowed(const FuncGraph& graph, const Dataflow::Scope& scope, int loops,
                   std::vector<Dataflow::Vertex>& found) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    for (int i = 0; loops <= 0 && i < std::ssize(node.inputs); ++i) {
      if (Swallows(node, i)) found.push_back(scope.Of(node.inputs[i]));
    }
    if (!Dataflow::Enters(node)) continue;
    const std::vector<Function> bodies = node.functions();
    const int inside = node.op->role == Role::kWhile ? loops - 1 : loops;
    for (int b = 0; b < std::ssize(bodies); ++b) FindSwallowed(*bodies[b], scope.Inner(id, b), inside, found);
  }
}

// Finds the suspects that a loop hands to its next trip, where an inner loop would swallow them, as an optimiser does
// its parameters. One check of each spares those on every inner trip. Only a sum is taken, which costs as much as its
// check: a table may have a single new row.
class GateFinder {
 public:
  GateFinder(const FuncGraph& function, const Dataflow& flow, const Dataflow::Marks& suspects)
      : suspects_(suspects), gates_(suspects.size()) {
    std::vector<Dataflow::Vertex> swallowed;
    FindSwallowed(function, flow.root(), /*loops=*/2, swallowed);
    if (swallowed.empty()) return;
    leads_inside_ = flow.Upstream(std::move(swallowed));
    Search(function, flow.root());
  }

  const Dataflow::Marks& gates() const { return gates_; }

 private:
  void Search(const FuncGraph& graph, const Dataflow::Scope& scope) {
    const NodeId end = FirstIrreversible(graph);
    for (NodeId id = 0; id < end; ++id) {
      if (graph.node(id).op->role != Role::kWhile) continue;
      const WhileOp loop(graph.node(id));
      if (loop.body()->nesting() == 0) continue;
      const Dataflow::Scope& body = scope.Inner(id, 1);
      for (const LoopVariable& variable : loop.variables()) {
        const Dataflow::Vertex next = body.Of(variable.next);
        const bool is_sum = Is(loop.body()->node(variable.next.node), {"AddV2", "Sub"});
        if (is_sum && suspects_[next] && leads_inside_[body.Of(variable.in_body)]) gates_[next] = true;
      }
      Search(*loop.body(), body);
    }
  }

  const Dataflow::Marks& suspects_;
  Dataflow::Marks leads_inside_;
  Dataflow::Marks gates_;
};

// Asserts that `values` are finite. A sum that overflows is a false alarm, which costs only time.
absl::Status AssertFinite(const Tensors& values) {
  Tensor total;
  for (const Tensor& value : values) {
    if (!TypeOf(value).is_tensor()) return Unimplemented("a list cannot be checked");
    const Tensor sum = Cast(Sum(value), kFloat64);
    total = total.defined() ? total + sum : sum;
  }
  return total.defined() ? Assert(IsFinite(total), kFailedSpeculation).status() : absl::OkStatus();
}

// Adds the assertions to one graph.
class Checker {
 public:
  // `suspects` marks the values that may hold a NaN or an infinity which the careful products would not have made.
  // `gates` marks those that are checked as soon as they are made, and so are no suspects.
  Checker(const FuncGraph& function, const Dataflow::Scope& scope, const Dataflow::Marks& suspects,
          const Dataflow::Marks& gates)
      : function_(function),
        scope_(scope),
        suspects_(suspects),
        gates_(gates),
        rewriter_(function, Rewriter::ControlEdges::kDrop) {}

  // Every suspect that is used from node `end` on is checked before that node, and so is each result if they
  // `leave` the reach of the marks.
  absl::StatusOr<Function> Run(NodeId end, bool leave) && {
    const std::vector<NodeId> order = function_.Order();
    const absl::Span<const NodeId> late = absl::MakeConstSpan(order).subspan(end);
    std::vector<Port> used_late = leave ? function_.results() : std::vector<Port>();
    for (NodeId id : late) std::ranges::copy(function_.node(id).inputs, std::back_inserter(used_late));
    // What is made from `end` on comes from values that were checked by then.
    std::erase_if(used_late, [&](Port port) { return port.node >= end; });

    return rewriter_.Build({}, [&] {
      LG_RETURN_IF_ERROR(
          rewriter_.Visit(absl::MakeConstSpan(order).first(end), std::bind_front(&Checker::Visit, this)));
      LG_RETURN_IF_ERROR(Check(used_late));
      return rewriter_.Visit(late, CopyNode);
    });
  }

 private:
  Tensors Visit(NodeId id, const Node& node, const Tensors& inputs) {
    std::vector<Port> swallowed;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (Swallows(node, i)) swallowed.push_back(node.inputs[i]);
    }
    if (const absl::Status status = Check(swallowed); !status.ok()) return {Tensor(status)};
    const auto check_body = [&](const FuncGraph& body, int b) {
      return Checker(body, scope_.Inner(id, b), suspects_, gates_).Run(body.size(), ControlOp(node).IsCondition(b));
    };
    Tensors outputs =
        node.op->is_control_flow() ? CopyWithBodies(node, inputs, check_body) : CopyNode(id, node, inputs);
    Tensors gates;
    for (int i = 0; i < std::min(std::ssize(outputs), std::ssize(node.outputs)); ++i) {
      if (gates_[scope_.Of(Port{id, i})]) gates.push_back(outputs[i]);
    }
    const absl::Status status = AssertFinite(gates);
    return status.ok() ? outputs : Tensors{Tensor(status)};
  }

  absl::Status Check(std::vector<Port> ports) {
    std::erase_if(ports, [&](Port port) { return !suspects_[scope_.Of(port)] || !checked_.insert(port).second; });
    return AssertFinite(rewriter_.At(ports));
  }

  const FuncGraph& function_;
  const Dataflow::Scope& scope_;
  const Dataflow::Marks& suspects_;
  const Dataflow::Marks& gates_;
  Rewriter rewriter_;
  absl::flat_hash_set<Port> checked_;
};

absl::StatusOr<Function> TrySpeculating(const FuncGraph& function) {
  LG_ASSIGN_OR_RETURN(Function plain, WithPlainForms(function, FirstIrreversible(function)));
  // The masks are dead now, and would count as comparisons.
  LG_ASSIGN_OR_RETURN(plain, Prune(*plain));
  const Dataflow flow(*plain, Dataflow::Edges::kLinear);
  std::vector<Dataflow::Vertex> sources;
  FindSpeculative(*plain, flow.root(), sources);
  if (sources.empty()) return nullptr;
  Dataflow::Marks suspects = flow.Downstream(sources);
  const Dataflow::Marks gates = GateFinder(*plain, flow, suspects).gates();
  if (std::ranges::count(gates, true) > 0) suspects = flow.Downstream(std::move(sources), gates);
  return Checker(*plain, flow.root(), suspects, gates).Run(FirstIrreversible(*plain), /*leave=*/true);
}

}  // namespace

NodeId FirstIrreversible(const FuncGraph& graph) {
  NodeId id = 0;
  while (id < graph.size() && !LeavesTraces(graph.node(id))) ++id;
  return id;
}

Function Speculate(const FuncGraph& function) {
  const SpecializationCache cache;
  return function.HasNode(IsCareful) ? TrySpeculating(function).value_or(nullptr) : nullptr;
}

bool IsFailedSpeculation(const absl::Status& error) { return absl::StrContains(error.message(), kFailedSpeculation); }

}  // namespace loopgrad::internal
