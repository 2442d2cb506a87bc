#include "loopgrad/passes/block_sums.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/match.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/bodies.h"
#include "loopgrad/ops/control_flow.h"
#include "loopgrad/ops/elementwise.h"
#include "loopgrad/ops/operators.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/passes/prune.h"
#include "loopgrad/passes/simplify.h"

namespace loopgrad::internal {
namespace {

constexpr int kTripsPerBlock = 64;

// A sum that gets only some rows per trip still takes a whole pass for each block, and for each run of its loop. In
// any loop that is little for a tiny one. In an outermost loop it is for a small one, or for one of few rows.
constexpr int64_t kMaxTinyElements = 64;
constexpr int64_t kMaxSmallElements = 1024;
constexpr int64_t kMaxRows = 8;

// Ours and TensorFlow's are named after the loops that they differentiate.
bool IsBackwardLoop(const Node& node) {
  return node.op->role == Role::kWhile && node.typing != Typing::kDeferred && absl::StrContains(node.name, "_grad");
}

// The way from an argument of a body to a result, on which the value is only added to and is not otherwise read.
struct Chain {
  int result;
  int64_t largest_term;  // In elements; 0 if nothing is added.
};

class ChainFinder {
 public:
  std::optional<Chain> OfVariable(const Node& loop, int variable) {
    if (UsesIn(*CondOf(loop)).contains(CondOf(loop)->argument(variable))) return std::nullopt;
    const std::optional<Chain> chain = From(*BodyOf(loop), variable);
    return chain && chain->result == variable ? chain : std::nullopt;
  }

 private:
  // An input of a node, or with kNoNode a result of the graph.
  struct Use {
    NodeId node;
    int index;
  };
  using Uses = absl::flat_hash_map<Port, std::vector<Use>>;

  const Uses& UsesIn(const FuncGraph& graph) {
    const auto [entry, is_new] = uses_.try_emplace(&graph);
    Uses& uses = entry->second;
    if (!is_new) return uses;
    for (int i = 0; i < std::ssize(graph.results()); ++i) uses[graph.results()[i]].push_back({kNoNode, i});
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Ports& inputs = graph.node(id).inputs;
      for (int i = 0; i < std::ssize(inputs); ++i) uses[inputs[i]].push_back({id, i});
    }
    return uses;
  }

  std::optional<Chain> From(const FuncGraph& graph, int argument) {
    const Uses& uses = UsesIn(graph);
    int64_t largest_term = 0;
    for (Port sum = graph.argument(argument);;) {
      const auto found = uses.find(sum);
      if (found == uses.end() || found->second.size() != 1) return std::nullopt;
      const Use use = found->second[0];
      if (use.node == kNoNode) return Chain{use.index, largest_term};
      const std::optional<Chain> step = Through(graph, graph.node(use.node), use.index);
      if (!step || !graph.type({use.node, step->result}).SameShape(graph.type(sum))) return std::nullopt;
      largest_term = std::max(largest_term, step->largest_term);
      sum = {use.node, step->result};
    }
  }

  // From an input of `node` to one of its outputs.
  std::optional<Chain> Through(const FuncGraph& graph, const Node& node, int input) {
    const auto adds = [](const Type& term) { return Chain{0, term.is_static() ? term.element_count().value() : 1}; };
    const std::string& op = node.op->name;
    if (node.typing == Typing::kDeferred) return std::nullopt;
    if (op == "AddV2" || (op == "Sub" && input == 0)) return adds(node.outputs[0]);
    if (op == "TensorScatterAdd" && input == 0) return adds(graph.type(node.inputs[2]));
    if (node.op->role == Role::kWhile) return OfVariable(node, input);
    if (!node.op->is_control_flow() || input < FirstOperand(node)) return std::nullopt;
    std::optional<Chain> joint;
    for (const Function& branch : node.functions()) {
      const std::optional<Chain> own = From(*branch, input - FirstOperand(node));
      if (!own || (joint && own->result != joint->result)) return std::nullopt;
      if (!joint || own->largest_term > joint->largest_term) joint = own;
    }
    return joint;
  }

  absl::node_hash_map<const FuncGraph*, Uses> uses_;
};

std::vector<int> FindSums(const Node& loop, bool is_outermost) {
  ChainFinder chains;
  std::vector<int> sums;
  for (int i = 0; i < std::ssize(loop.outputs); ++i) {
    const Type& type = loop.outputs[i];
    if (type.dtype() != kFloat32 || !type.is_static()) continue;
    const std::optional<Chain> chain = chains.OfVariable(loop, i);
    if (!chain || chain->largest_term == 0) continue;
    const int64_t most = is_outermost ? std::max(kMaxSmallElements, kMaxRows * chain->largest_term)
                                      : std::max(kMaxTinyElements, chain->largest_term);
    if (type.element_count().value() <= most) sums.push_back(i);
  }
  return sums;
}

// Negative zeros, which change nothing that they are added to.
Tensor EmptySum(const Tensor& like) { return Op("BroadcastTo", {Constant(-0.0F), like.shape().dims()}); }

Tensor Plus(const Tensor& total, const Tensor& sum) { return total + Cast(sum, kFloat64); }

// Gives `loop` a variable for each total, and then one that counts the trips of a block.
void AddTotals(Node& loop, const std::vector<int>& sums) {
  const std::shared_ptr<FuncGraph> cond = CondOf(loop)->Clone();
  const std::shared_ptr<FuncGraph> body = BodyOf(loop)->Clone();
  const Context in_body(body.get());
  const auto add_variable = [&](const Type& type, std::string_view name) {
    cond->AddArgument(type, name);
    return TensorAt(*body, body->AddArgument(type, name));
  };
  std::vector<Port> results = body->results();
  const size_t count = sums.size();
  Tensors state;  // The totals, and then the sums.
  for (int i : sums) state.push_back(add_variable(loop.outputs[i].WithDType(kFloat64), "total"));
  for (int i : sums) state.push_back(TensorAt(*body, results[i]));
  const Tensor trips = add_variable(Type::Scalar(kInt32), "block_trips") + 1;
  const Tensor is_full = trips == kTripsPerBlock;
  const auto move_to_totals = [&] {
    Tensors moved;
    for (size_t k = 0; k < count; ++k) moved.push_back(Plus(state[k], state[count + k]));
    for (size_t k = 0; k < count; ++k) moved.push_back(EmptySum(state[count + k]));
    return moved;
  };
  const Tensors next = If(is_full, move_to_totals, [&] { return state; });
  for (size_t k = 0; k < count; ++k) {
    results.push_back(PortOf(next[k]));
    results[sums[k]] = PortOf(next[count + k]);
  }
  results.push_back(PortOf(Op("SelectV2", {is_full, 0, trips})));
  body->set_results(std::move(results));
  SetFunctions(loop, {cond->Finish(), body->Finish()});
}

Tensors ApplyInBlocks(Node loop, Tensors inputs, const std::vector<int>& sums) {
  const size_t first_total = inputs.size();
  AddTotals(loop, sums);
  for (int i : sums) {
    inputs.push_back(Cast(inputs[i], kFloat64));
    inputs[i] = EmptySum(inputs[i]);
  }
  inputs.push_back(Constant(0));
  Tensors outputs = ApplyToTensors(*loop.op, inputs, loop.attrs, loop.name).all(std::ssize(inputs));
  for (size_t k = 0; k < sums.size(); ++k)
    outputs[sums[k]] = Cast(Plus(outputs[first_total + k], outputs[sums[k]]), kFloat32);
  outputs.resize(first_total);
  return outputs;
}

using Bodies = absl::flat_hash_set<const FuncGraph*>;

// Returns whether any loop in `graph` has sums to block, and collects the bodies of the outermost loops.
bool Survey(const FuncGraph& graph, bool in_loop, Bodies& outermost) {
  bool has_sums = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    const bool is_loop = node.op->role == Role::kWhile;
    if (is_loop && !in_loop) outermost.insert(BodyOf(node).get());
    has_sums = has_sums || (IsBackwardLoop(node) && !FindSums(node, !in_loop).empty());
    for (const Function& body : node.functions()) has_sums |= Survey(*body, in_loop || is_loop, outermost);
  }
  return has_sums;
}

}  // namespace

absl::StatusOr<Function> BlockSums(const Function& function) {
  Bodies outermost;
  if (!Survey(*function, /*in_loop=*/false, outermost)) return function;
  const auto rewrite = [&](const Node& loop, absl::Span<const Type> inputs) -> Function {
    if (!IsBackwardLoop(loop)) return nullptr;
    const std::vector<int> sums = FindSums(loop, outermost.contains(BodyOf(loop).get()));
    if (sums.empty()) return nullptr;
    const auto blocked =
        Trace(loop.name, nullptr, inputs, [&](const Tensors& given) { return ApplyInBlocks(loop, given, sums); });
    return blocked.ok() ? (*blocked)->Finish() : nullptr;
  };
  LG_ASSIGN_OR_RETURN(const Function blocked, Simplify(*function, rewrite));
  return Prune(*blocked);
}

}  // namespace loopgrad::internal
