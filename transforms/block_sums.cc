#include "loopgrad/transforms/block_sums.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/loop_rewrites.h"
#include "loopgrad/transforms/prune.h"
#include "loopgrad/transforms/simplify.h"

namespace loopgrad::internal {
namespace {

// A block ends with a pass over the whole sum. If that gets only some rows per trip, its blocks are longer, so that the
// passes cost about as much as the additions, none of which is cheaper than one of kMinTerm elements.
constexpr int kMinBlock = 128;
constexpr int kMaxBlock = 8192;
constexpr int64_t kMinTerm = 16;
constexpr int64_t kPassCost = 4;  // For each element, in additions.
// An inner loop also makes a pass each time that it runs, which it can afford only for a sum that is no larger than
// its terms, or than this.
constexpr int64_t kMaxTinySum = 64;

// Ours and TensorFlow's are named after the loops that they differentiate.
bool IsBackwardLoop(const Node& node) {
  return node.op->role == Role::kWhile && node.typing != Typing::kDeferred && absl::StrContains(node.name, "_grad");
}

// Whether an index that `node` makes from a counter, its input i, still differs on every trip.
bool KeepsCounting(const Node& node, int i) {
  if (node.outputs.size() != 1 || !IsInteger(node.outputs[0].dtype())) return false;
  if (!node.op->has(kMovesData)) return Is(node, {"AddV2", "Sub", "Mul", "Cast", "SelectV2"});
  return node.op->data_inputs ? node.op->data_inputs(i, static_cast<int>(node.inputs.size())) : i == 0;
}

// The way from an argument of a body to a result, on which the value is only added to and is not otherwise read.
struct Chain {
  int result;
  // The most elements that one addition changes, of those that other trips may change too.
  int64_t largest_term;
};

// For one loop, and the bodies inside it.
class ChainFinder {
 public:
  explicit ChainFinder(const Node& loop) {
    const FuncGraph& body = *WhileOp(loop).body();
    Learn(*WhileOp(loop).cond(), [](int) { return false; });
    Learn(body, [&](int i) { return !body.IsInvariant(i) && IsInteger(loop.outputs[i].dtype()); });
  }

  std::optional<Chain> OfVariable(const Node& loop, int variable) const {
    const FuncGraph& cond = *WhileOp(loop).cond();
    if (facts_.at(&cond).uses.contains(cond.argument(variable))) return std::nullopt;
    const std::optional<Chain> chain = From(*WhileOp(loop).body(), variable);
    return chain && chain->result == variable ? chain : std::nullopt;
  }

 private:
  // An input of a node, or with kNoNode a result of the graph.
  struct Use {
    NodeId node;
    int index;
  };

  struct Facts {
    absl::flat_hash_map<Port, std::vector<Use>> uses;
    std::vector<bool> counts;  // For each node, whether it counts the loop's trips.
  };

  void Learn(const FuncGraph& graph, absl::FunctionRef<bool(int)> argument_counts) {
    Facts facts{.counts = std::vector<bool>(graph.size())};
    for (int i = 0; i < graph.argument_count(); ++i) facts.counts[graph.arguments()[i]] = argument_counts(i);
    for (int i = 0; i < std::ssize(graph.results()); ++i) facts.uses[graph.results()[i]].push_back({kNoNode, i});
    const auto counts = [&](Port port) -> bool { return facts.counts[port.node]; };
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        facts.uses[node.inputs[i]].push_back({id, i});
        if (counts(node.inputs[i]) && KeepsCounting(node, i)) facts.counts[id] = true;
      }
      if (!node.op->is_control_flow()) continue;
      for (const Function& body : node.functions())
        Learn(*body, [&](int i) { return counts(ControlOp(node).operands()[i]); });
    }
    facts_[&graph] = std::move(facts);
  }

  std::optional<Chain> From(const FuncGraph& graph, int argument) const {
    const auto& uses = facts_.at(&graph).uses;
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
  std::optional<Chain> Through(const FuncGraph& graph, const Node& node, int input) const {
    const auto adds = [](const Type& term) { return Chain{0, term.is_fixed() ? term.element_count().typical() : 1}; };
    if (node.typing == Typing::kDeferred) return std::nullopt;
    if (Is(node, "AddV2") || (Is(node, "Sub") && input == 0)) return adds(node.outputs[0]);
    if (Is(node, "TensorScatterAdd") && input == 0) {
      const bool has_own_rows = facts_.at(&graph).counts[node.inputs[1].node];
      return has_own_rows ? Chain{0, 0} : adds(graph.type(node.inputs[2]));
    }
    if (node.op->role == Role::kWhile) return OfVariable(node, input);
    const std::optional<int> operand = node.op->is_control_flow() ? ControlOp(node).OperandIndex(input) : std::nullopt;
    if (!operand) return std::nullopt;
    std::optional<Chain> joint;
    for (const Function& branch : node.functions()) {
      const std::optional<Chain> own = From(*branch, *operand);
      if (!own || (joint && own->result != joint->result)) return std::nullopt;
      if (!joint || own->largest_term > joint->largest_term) joint = own;
    }
    return joint;
  }

  absl::flat_hash_map<const FuncGraph*, Facts> facts_;
};

// The variables of a loop that are to be blocked, by the number of trips in a block.
using Sums = std::map<int, std::vector<int>>;

Sums FindSums(const Node& loop, bool is_outermost) {
  if (!IsBackwardLoop(loop) || std::ranges::count(loop.outputs, kFloat32, &Type::dtype) == 0) return {};
  const ChainFinder chains(loop);
  Sums sums;
  for (int i = 0; i < std::ssize(loop.outputs); ++i) {
    const Type& type = loop.outputs[i];
    if (type.dtype() != kFloat32 || !type.is_fixed()) continue;
    const std::optional<Chain> chain = chains.OfVariable(loop, i);
    if (!chain || chain->largest_term == 0) continue;
    const int64_t size = type.element_count().typical();
    if (!is_outermost && size > std::max(kMaxTinySum, chain->largest_term)) continue;
    int block = kMinBlock;
    while (block <= kMaxBlock && block * std::max(chain->largest_term, kMinTerm) < kPassCost * size) block *= 2;
    if (block <= kMaxBlock) sums[block].push_back(i);
  }
  return sums;
}

// Negative zeros, which change nothing that they are added to.
Tensor EmptySum(const Tensor& like) { return Op("BroadcastTo", {Constant(-0.0F), FixedShape(TypeOf(like))}); }

Tensor Plus(const Tensor& total, const Tensor& sum) { return total + Cast(sum, kFloat64); }

// Gives `loop` a variable that counts a block's trips, and returns new ones for the totals of its variables `sums`.
LoopBuilder::Group AddTotals(LoopBuilder& loop, const std::vector<int>& sums, const Tensors& first_totals, int block) {
  LoopBuilder::Group totals = loop.AddAll(first_totals, TypesOf(first_totals), "total");
  const LoopBuilder::Variable counter = loop.Add(Constant(0), Type::Scalar(kInt32), "block_trips");
  const Context in_body(loop.body());
  const Tensor trips = counter.in_body + 1;
  Tensors partial;
  for (int i : sums) partial.push_back(loop.next(i));
  const auto end_block = [&] {
    Tensors added;
    Tensors emptied;
    for (size_t k = 0; k < sums.size(); ++k) {
      added.push_back(Plus(totals.in_body[k], partial[k]));
      emptied.push_back(EmptySum(partial[k]));
    }
    return std::tuple(added, Constant(0), emptied);
  };
  const auto [next_totals, next_trips, next_sums] =
      If(trips == block, end_block, [&] { return std::tuple(totals.in_body, trips, partial); });
  loop.SetNext(totals, next_totals);
  loop.SetNext(counter.index, next_trips);
  for (size_t k = 0; k < sums.size(); ++k) loop.SetNext(sums[k], next_sums[k]);
  return totals;
}

Tensors ApplyInBlocks(const Node& original, const Tensors& inputs, const Sums& sums) {
  Tensors initial = inputs;
  for (const auto& [block, variables] : sums) {
    for (int i : variables) initial[i] = EmptySum(inputs[i]);
  }
  LoopBuilder loop(*Context::Current().graph(), original, initial);
  std::map<int, LoopBuilder::Group> totals;
  for (const auto& [block, variables] : sums) {
    Tensors first_totals;
    for (int i : variables) first_totals.push_back(Cast(inputs[i], kFloat64));
    totals.emplace(block, AddTotals(loop, variables, first_totals, block));
  }
  const Results results = loop.Finish();
  Tensors outputs = results.all(std::ssize(inputs));
  outputs.resize(inputs.size());
  for (const auto& [block, variables] : sums) {
    const Tensors last = totals.at(block).Among(results);
    for (size_t k = 0; k < last.size(); ++k)
      outputs[variables[k]] = Cast(Plus(last[k], results[variables[k]]), kFloat32);
  }
  return outputs;
}

// For an addition to a sum that is now float64.
Tensors AddWidened(const FuncGraph& /*graph*/, const Node& node, Tensors inputs) {
  for (Tensor& input : inputs) input = input.dtype() == kFloat32 ? Cast(input, kFloat64) : input;
  return CopyNode(kNoNode, node, inputs);
}

// Blocks would tie the trips of an independent loop together. There, each trip's own terms are added up in float32 if
// they change all of the sum, and else go straight into float64.
Tensors ApplyWidened(const Node& loop, const Tensors& inputs, const Sums& sums, absl::Span<const Sharing> sharing) {
  std::vector<int> widened;
  for (const auto& [block, variables] : sums) std::ranges::copy(variables, std::back_inserter(widened));
  std::erase_if(widened, [&](int i) { return sharing[i].kind != Sharing::Kind::kTotal; });
  Tensors initial = inputs;
  for (int i : widened) initial[i] = Cast(inputs[i], kFloat64);
  Tensors outputs = RebuildLoop(loop, initial, [&](const Tensors& state) {
    Tensors arguments = state;
    for (int i : widened) arguments[i] = sharing[i].is_sparse ? state[i] : EmptySum(state[i]);
    Tensors next = InlineWithNewForms(*WhileOp(loop).body(), arguments, AddWidened);
    for (int i : widened) next[i] = sharing[i].is_sparse ? next[i] : Plus(state[i], next[i]);
    return next;
  });
  for (int i : widened) outputs[i] = Cast(outputs[i], kFloat32);
  return outputs;
}

using Bodies = absl::flat_hash_set<const FuncGraph*>;

// Returns whether any loop in `graph` has sums to block, and collects the bodies of the outermost loops.
bool Survey(const FuncGraph& graph, bool in_loop, Bodies& outermost) {
  bool has_sums = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    const bool is_loop = node.op->role == Role::kWhile;
    if (is_loop && !in_loop) outermost.insert(WhileOp(node).body().get());
    has_sums = has_sums || !FindSums(node, !in_loop).empty();
    for (const Function& body : node.functions()) has_sums |= Survey(*body, in_loop || is_loop, outermost);
  }
  return has_sums;
}

}  // namespace

absl::StatusOr<Function> BlockSums(const Function& function) {
  Bodies outermost;
  if (!Survey(*function, /*in_loop=*/false, outermost)) return function;
  const auto replace = [&](const Node& loop, absl::Span<const Type> inputs) -> Function {
    if (loop.op->role != Role::kWhile) return nullptr;
    const Sums sums = FindSums(loop, outermost.contains(WhileOp(loop).body().get()));
    if (sums.empty()) return nullptr;
    const absl::StatusOr<std::vector<Sharing>> sharing = FindIndependence(loop, inputs);
    const auto is_total = [&](int i) { return (*sharing)[i].kind == Sharing::Kind::kTotal; };
    const auto has_total = [&](const auto& entry) { return std::ranges::any_of(entry.second, is_total); };
    if (sharing.ok() && std::ranges::none_of(sums, has_total)) return nullptr;
    const auto blocked = Trace(loop.name, nullptr, inputs, [&](const Tensors& given) {
      return sharing.ok() ? ApplyWidened(loop, given, sums, *sharing) : ApplyInBlocks(loop, given, sums);
    });
    return blocked.ok() ? (*blocked)->Finish() : nullptr;
  };
  LG_ASSIGN_OR_RETURN(const Function blocked, Simplify(*function, replace));
  return Prune(*blocked);
}

}  // namespace loopgrad::internal
