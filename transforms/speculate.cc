#include "loopgrad/transforms/speculate.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/dataflow.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {
namespace {

constexpr char kFailure[] = "a derivative needs its careful products";

// Whether running the node a second time could be noticed.
bool IsIrreversible(const FuncGraph& graph, const Node& node) {
  if (IsPure(node) || node.op->name == "Assert") return false;
  if (!node.op->is_control_flow()) return HasEffects(node) || EffectsOf(graph, node).unrepeatable;
  return std::ranges::any_of(node.functions(), [](const Function& body) {
    return std::ranges::any_of(body->Order(), [&](NodeId id) { return IsIrreversible(*body, body->node(id)); });
  });
}

// The size of the graph if there is none.
NodeId FirstIrreversible(const FuncGraph& graph) {
  NodeId id = 0;
  while (id < graph.size() && !IsIrreversible(graph, graph.node(id))) ++id;
  return id;
}

// The plain form of a careful node. It keeps the mark, which from then on says where a NaN may arise.
std::optional<Node> PlainForm(FuncGraph& graph, Node node) {
  const auto as = [&](std::string_view op, Ports inputs) {
    node.op = StandardOps().Find(op);
    node.inputs = std::move(inputs);
    return node;
  };
  if (node.op->name == "MulNoNan") return as("Mul", {node.inputs[1], node.inputs[0]});
  if (node.op->name == "Xdivy") return as("RealDiv", node.inputs);
  if (node.op->name != "SelectV2") return std::nullopt;
  const Port kept = node.inputs[2];
  const Type& type = node.outputs[0];
  if (type.SameShape(graph.type(kept))) return as("Identity", {kept});
  if (!type.is_static()) return std::nullopt;
  return as("BroadcastTo", {kept, *graph.Import(EagerTensor(Array::FromInts(kInt64, {type.rank()}, type.sizes())))});
}

bool IsSpeculative(const Node& node) {
  const std::string& op = node.op->name;
  return IsCareful(node) && op != "MulNoNan" && op != "Xdivy" && op != "SelectV2";
}

// `function` with the plain forms of the nodes before `end`, at any depth. Null if it has none.
absl::StatusOr<Function> WithPlainForms(const FuncGraph& function, NodeId end) {
  std::shared_ptr<FuncGraph> plain;
  const auto copy = [&]() -> FuncGraph& { return *(plain ? plain : plain = function.Clone()); };
  for (NodeId id = 0; id < end; ++id) {
    const Node& node = function.node(id);
    if (IsCareful(node)) {
      if (std::optional<Node> form = PlainForm(copy(), node)) LG_RETURN_IF_ERROR(copy().Replace(id, *std::move(form)));
    }
    if (!node.op->is_control_flow()) continue;
    std::vector<Function> bodies = node.functions();
    for (Function& body : bodies) {
      LG_ASSIGN_OR_RETURN(const Function changed, WithPlainForms(*body, body->size()));
      if (changed) body = changed;
    }
    if (bodies == node.functions()) continue;
    Node owner = node;
    SetFunctions(owner, std::move(bodies));
    LG_RETURN_IF_ERROR(copy().Replace(id, std::move(owner)));
  }
  return plain ? plain->Finish() : nullptr;
}

void FindSpeculative(const FuncGraph& graph, const Dataflow::Scope& scope, std::vector<Dataflow::Vertex>& found) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (IsSpeculative(node)) found.push_back(scope.Of(Port{id, 0}));
    if (!Dataflow::Enters(node)) continue;
    const std::vector<Function> bodies = node.functions();
    for (int b = 0; b < std::ssize(bodies); ++b) FindSpeculative(*bodies[b], scope.Inner(id, b), found);
  }
}

// Adds the assertions to one graph.
class Checker {
 public:
  // `suspects` marks the values that may hold a NaN or an infinity which the careful products would not have made.
  Checker(const FuncGraph& function, const Dataflow::Scope& scope, const Dataflow::Marks& suspects)
      : function_(function), scope_(scope), suspects_(suspects), graph_(function.Clone()) {}

  // Every suspect that is used from node `end` on is checked before that node, and so is each result if they
  // `leave` the reach of the marks.
  absl::StatusOr<Function> Run(NodeId end, bool leave) {
    std::vector<Port> at_end = leave ? function_.results() : std::vector<Port>();
    for (NodeId id = 0; id < end; ++id) {
      const Node& node = function_.node(id);
      if (node.op->is_control_flow()) LG_RETURN_IF_ERROR(CheckBodies(id));
      std::vector<Port> swallowed;
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        if (Swallows(node, i)) swallowed.push_back(node.inputs[i]);
      }
      LG_RETURN_IF_ERROR(CheckBefore(id, swallowed));
    }
    for (NodeId id = end; id < function_.size(); ++id) {
      at_end.insert(at_end.end(), function_.node(id).inputs.begin(), function_.node(id).inputs.end());
    }
    // What is made from `end` on comes from values that were checked by then.
    std::erase_if(at_end, [&](Port port) { return port.node >= end; });
    LG_RETURN_IF_ERROR(CheckBefore(end, at_end));
    return graph_->Finish();
  }

 private:
  static bool Swallows(const Node& node, int input) {
    if (node.op->is_control_flow()) return input < FirstOperand(node);
    return !node.op->has(kReadsShapeOnly) && !Dataflow::IsLinearIn(node, input);
  }

  absl::Status CheckBodies(NodeId id) {
    Node node = graph_->node(id);
    std::vector<Function> bodies = node.functions();
    for (int b = 0; b < std::ssize(bodies); ++b) {
      const bool is_condition = node.op->role == Role::kWhile && b == 0;
      LG_ASSIGN_OR_RETURN(bodies[b],
                          Checker(*bodies[b], scope_.Inner(id, b), suspects_).Run(bodies[b]->size(), is_condition));
    }
    SetFunctions(node, std::move(bodies));
    return graph_->Replace(id, std::move(node));
  }

  // A sum that overflows is a false alarm, which costs only time.
  absl::Status CheckBefore(NodeId before, const std::vector<Port>& ports) {
    const Context context(graph_.get());
    Tensor total;
    for (Port port : ports) {
      if (!suspects_[scope_.Of(port)] || !checked_.insert(port).second) continue;
      if (!function_.type(port).is_tensor()) return Unimplemented("a list cannot be checked");
      const Tensor sum = Cast(Sum(TensorAt(*graph_, port)), kFloat64);
      total = total.defined() ? total + sum : sum;
    }
    if (!total.defined()) return absl::OkStatus();
    const Tensor assertion = Assert(IsFinite(total), kFailure);
    if (assertion.ok() && before < function_.size()) graph_->AddControlInput(before, PortOf(assertion).node);
    return assertion.status();
  }

  const FuncGraph& function_;
  const Dataflow::Scope& scope_;
  const Dataflow::Marks& suspects_;
  std::shared_ptr<FuncGraph> graph_;
  absl::flat_hash_set<Port> checked_;
};

}  // namespace

Function Speculate(const FuncGraph& function) {
  const SpecializationCache cache;
  Function plain = WithPlainForms(function, FirstIrreversible(function)).value_or(nullptr);
  if (plain == nullptr) return plain;
  // The masks are dead now, and would count as comparisons.
  plain = Prune(*plain);
  const Dataflow flow(*plain, Dataflow::Edges::kLinear);
  std::vector<Dataflow::Vertex> sources;
  FindSpeculative(*plain, flow.root(), sources);
  const Dataflow::Marks suspects = flow.Downstream(std::move(sources));
  return Checker(*plain, flow.root(), suspects).Run(FirstIrreversible(*plain), /*leave=*/true).value_or(nullptr);
}

bool IsFailedSpeculation(const absl::Status& error) { return absl::StrContains(error.message(), kFailure); }

}  // namespace loopgrad::internal
