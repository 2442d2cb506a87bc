#include "loopgrad/transforms/dataflow.h"

#include <numeric>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/lost_gradient.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kMaxInlinedNodes = 5'000'000;

int64_t InlinedSize(const FuncGraph& graph, absl::flat_hash_map<const FuncGraph*, int64_t>& known) {
  if (const auto found = known.find(&graph); found != known.end()) return found->second;
  int64_t size = graph.size();
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Function& function : graph.node(id).functions()) {
      size = std::min(size + InlinedSize(*function, known), kMaxInlinedNodes + 1);
    }
  }
  return known[&graph] = size;
}

}  // namespace

absl::Status CheckInlinedSize(const FuncGraph& graph) {
  absl::flat_hash_map<const FuncGraph*, int64_t> known;
  if (InlinedSize(graph, known) <= kMaxInlinedNodes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Text("the graph has over ", kMaxInlinedNodes, " nodes once its calls are inlined"));
}

Dataflow::Dataflow(const FuncGraph& graph, Edges edges) : kind_(edges) { root_ = Build(graph); }

bool Dataflow::Enters(const Node& node) {
  return node.op->role == Role::kCall ? node.functions()[0]->custom_gradient() == nullptr : node.op->is_control_flow();
}

std::unique_ptr<Dataflow::Scope> Dataflow::Build(const FuncGraph& graph) {
  auto scope = std::make_unique<Scope>();
  for (NodeId id = 0; id < graph.size(); ++id) {
    scope->first_.push_back(vertex_count_);
    vertex_count_ += 1 + static_cast<Vertex>(graph.node(id).outputs.size());
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (HasEffects(node)) effects_.push_back(scope->Of(id));
    if (!Enters(node) || (kind_ == Edges::kDifferentiable && HasLostGradient(node))) ConnectOrdinary(graph, *scope, id);
    if (!Enters(node)) continue;
    for (const Function& function : node.functions()) {
      std::unique_ptr<Scope> inner = Build(*function);
      scope->inner_[id].push_back(std::move(inner));
    }
    for (int i = 0; FollowsControl() && i < std::ssize(node.outputs); ++i) {
      edges_.emplace_back(scope->Of(id), scope->Of(Port{id, i}));
    }
    node.op->role == Role::kWhile ? ConnectLoop(graph, *scope, id) : ConnectBranches(graph, *scope, id);
  }
  return scope;
}

void Dataflow::Connect(Vertex from, Vertex to, const Type& type) {
  const bool counts =
      kind_ == Edges::kKnownValues ? type.values() || type.element().values() : type.is_differentiable();
  if (counts || FollowsControl()) edges_.emplace_back(from, to);
}

bool Dataflow::IsLinearIn(const Node& node, int i) {
  const OpDef& op = *node.op;
  if (Is(op, "CheckNumerics") || node.outputs.empty() || !std::ranges::all_of(node.outputs, &Type::is_differentiable)) {
    return false;
  }
  if (Is(op, {"RealDiv", "Xdivy"})) return i == 0;
  if (Is(op, {"MatrixSolve", "MatrixTriangularSolve"})) return i == 1;
  return node.op->has(kLinear | kMultilinear) || Is(op, "MulNoNan");
}

bool Dataflow::Follows(const Node& node, int input) const {
  switch (kind_) {
    case Edges::kAll:
      return true;
    case Edges::kValues:
      // The mask of a careful select changes no finite value.
      if (input == 0 && IsCareful(node) && Is(node, "SelectV2")) return false;
      return !node.op->has(kReadsShapeOnly);
    case Edges::kDifferentiable:
      return !node.op->has(kZeroDerivative) || HasLostGradient(node);
    case Edges::kLinear:
      return IsLinearIn(node, input);
    case Edges::kKnownValues:
      return !node.op->has(kReadsShapeOnly);
  }
  return true;
}

void Dataflow::ConnectOrdinary(const FuncGraph& graph, const Scope& scope, NodeId id) {
  const Node& node = graph.node(id);
  if (!FollowsControl() && node.op->has(kIdentity) && !HasLostGradient(node)) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Port source = node.inputs[kind_ == Edges::kDifferentiable ? DerivativeSource(node, i) : i];
      Connect(scope.Of(source), scope.Of(Port{id, i}), node.outputs[i]);
    }
    return;
  }
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (Follows(node, i)) Connect(scope.Of(node.inputs[i]), scope.Of(id), graph.type(node.inputs[i]));
  }
  for (int i = 0; i < std::ssize(node.outputs); ++i) Connect(scope.Of(id), scope.Of(Port{id, i}), node.outputs[i]);
}

void Dataflow::ConnectLoop(const FuncGraph& graph, const Scope& scope, NodeId id) {
  const Node& loop = graph.node(id);
  const Scope& in_cond = scope.Inner(id, 0);
  const Scope& in_body = scope.Inner(id, 1);
  if (FollowsControl()) edges_.emplace_back(in_cond.Of(WhileOp(loop).cond()->results()[0]), scope.Of(id));
  for (const LoopVariable& variable : WhileOp(loop).variables()) {
    const Vertex state = in_body.Of(variable.in_body);
    const Type& type = loop.outputs[variable.index];
    Connect(scope.Of(variable.initial), state, type);
    Connect(in_body.Of(variable.next), state, type);
    Connect(state, scope.Of(Port{id, variable.index}), type);
    if (kind_ != Edges::kDifferentiable) Connect(state, in_cond.Of(variable.in_cond), type);
  }
}

void Dataflow::ConnectBranches(const FuncGraph& graph, const Scope& scope, NodeId id) {
  const Node& node = graph.node(id);
  const ControlOp control(node);
  if (FollowsControl() && !control.selector().empty())
    edges_.emplace_back(scope.Of(control.selector()[0]), scope.Of(id));
  const std::vector<Function> branches = node.functions();
  for (int b = 0; b < std::ssize(branches); ++b) {
    const FuncGraph& branch = *branches[b];
    const Scope& inside = scope.Inner(id, b);
    for (int i = 0; i < branch.argument_count(); ++i) {
      Connect(scope.Of(control.operands()[i]), inside.Of(branch.argument(i)), graph.type(control.operands()[i]));
    }
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      Connect(inside.Of(branch.results()[i]), scope.Of(Port{id, i}), node.outputs[i]);
    }
  }
}

Dataflow::Marks Dataflow::Search(std::vector<Vertex> pending, bool forward, const Marks& barriers) const {
  std::vector<int32_t> start(vertex_count_ + 1);
  for (const auto& [from, to] : edges_) ++start[forward ? from : to];
  std::partial_sum(start.begin(), start.end(), start.begin());
  std::vector<Vertex> neighbours(edges_.size());
  for (const auto& [from, to] : edges_) neighbours[--start[forward ? from : to]] = forward ? to : from;

  Marks marks(vertex_count_);
  while (!pending.empty()) {
    const Vertex vertex = pending.back();
    pending.pop_back();
    if (marks[vertex] || (!barriers.empty() && barriers[vertex])) continue;
    marks[vertex] = true;
    pending.insert(pending.end(), neighbours.begin() + start[vertex], neighbours.begin() + start[vertex + 1]);
  }
  return marks;
}

}  // namespace loopgrad::internal
