#include "loopgrad/compiler/lowering/rounding.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "loopgrad/compiler/lowering/tensor_ops.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/transforms/decisions.h"

namespace loopgrad::internal::native {
namespace {

using NodeMarks = absl::flat_hash_map<const FuncGraph*, std::vector<bool>>;

bool IsAddition(const Node& node) { return Is(node, {"AddV2", "Sub"}); }
bool IsExtreme(const Node& node) { return Is(node, {"Max", "Min", "Maximum", "Minimum"}); }

// Whether each element is one product, as those of a column times a row are.
bool IsProduct(const FuncGraph& graph, const Node& node) {
  return IsMatrixProduct(node) ? DepthOf(graph, node) == 1 : Is(node, {"Mul", "MulNoNan", "Pow"});
}

// Whether its results may be elements of its inputs, apart from their signs.
bool PassesElementsOn(const FuncGraph& graph, const Node& node) {
  const auto is_container = [](const Type& type) { return type.dtype() == kVariant; };
  return node.op->has(kMovesData) || IsExtreme(node) || Is(node, {"Neg", "Abs", "SelectV2", "Cast"}) ||
         std::ranges::any_of(node.outputs, is_container) ||
         std::ranges::any_of(node.inputs, [&](Port input) { return is_container(graph.type(input)); });
}

// Whether the last bit of an input can decide between far different results, or between a number and NaN.
bool IsSensitive(const Node& node) {
  return IsDecision(node) || IsExtreme(node) || (node.op->cost == Cost::kTranscendental && !Is(node, "RealDiv"));
}

// The values that may hold rounded products, followed through lists, loops and branches.
class ProductHolders {
 public:
  explicit ProductHolders(const FuncGraph& function) {
    size_t count = 0;
    do {
      count = holders_.size();
      Spread(function);
    } while (holders_.size() > count);
  }

  bool Contains(const FuncGraph& graph, Port port) const { return holders_.contains({&graph, port}); }

 private:
  void Spread(const FuncGraph& graph) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      if (node.op->is_control_flow()) {
        for (const Function& body : node.functions()) SpreadThrough(graph, id, *body);
        continue;
      }
      const bool is_given = std::ranges::any_of(node.inputs, [&](Port input) { return Contains(graph, input); });
      if (!IsProduct(graph, node) && !(is_given && PassesElementsOn(graph, node))) continue;
      for (int i = 0; i < std::ssize(node.outputs); ++i) {
        if (node.outputs[i].is_differentiable()) holders_.insert({&graph, Port{id, i}});
      }
    }
  }

  void SpreadThrough(const FuncGraph& graph, NodeId id, const FuncGraph& body) {
    const Node& node = graph.node(id);
    const bool is_loop = node.op->role == Role::kWhile;
    const auto pass = [&](const FuncGraph& from, Port source, const FuncGraph& to, Port target) {
      if (Contains(from, source)) holders_.insert({&to, target});
    };
    for (int i = 0; i < body.argument_count(); ++i) {
      const Port input = ControlOp(node).operands()[i];
      // A loop's output stands for its variable on every trip.
      if (is_loop) pass(graph, input, graph, {id, i});
      pass(graph, is_loop ? Port{id, i} : input, body, body.argument(i));
    }
    Spread(body);
    if (is_loop && &body != WhileOp(node).body().get()) return;
    for (int i = 0; i < std::ssize(body.results()); ++i) pass(body, body.results()[i], graph, {id, i});
  }

  absl::flat_hash_set<std::pair<const FuncGraph*, Port>> holders_;
};

// Marks the nodes that lead to a sensitive op, in `graph` and in all its bodies.
void MarkStrictNodes(const FuncGraph& graph, NodeMarks& marks) {
  if (marks.contains(&graph)) return;
  std::vector<bool> strict(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.node(id);
    if (node.op->is_control_flow()) {
      for (const Function& body : node.functions()) {
        MarkStrictNodes(*body, marks);
        for (int i = 0; i < body->argument_count(); ++i) {
          const bool passes = node.op->role != Role::kWhile || WhileOp(node).body()->IsInvariant(i);
          if (passes && marks[body.get()][body->arguments()[i]]) strict[ControlOp(node).operands()[i].node] = true;
        }
      }
      continue;
    }
    const bool is_sum = Is(node, "Sum") || (node.op->cost == Cost::kHeavy && !IsProduct(graph, node));
    if (!IsSensitive(node) && (!strict[id] || is_sum)) continue;
    for (Port input : node.inputs) strict[input.node] = true;
  }
  marks[&graph] = std::move(strict);
}

// For each node, the one node that uses it once; kNoNode if it is used in any other way.
std::vector<NodeId> SoleUsers(const FuncGraph& graph) {
  std::vector<NodeId> users(graph.size(), kNoNode);
  std::vector<bool> is_used(graph.size());
  for (Port result : graph.results()) is_used[result.node] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (Port input : graph.node(id).inputs) {
      users[input.node] = is_used[input.node] ? kNoNode : id;
      is_used[input.node] = true;
    }
  }
  return users;
}

bool GoesToSumAlone(const FuncGraph& graph, NodeId product, const std::vector<NodeId>& users,
                    const ProductHolders& holders) {
  NodeId term = product;
  while (users[term] != kNoNode && Is(graph.node(users[term]), {"Neg", "Reshape"})) term = users[term];
  if (users[term] == kNoNode) return false;
  const Node& sum = graph.node(users[term]);
  // A Sum over axes of size 1 hands the product on.
  if (Is(sum, "Sum")) return sum.outputs[0].element_count().Contradicts(graph.type({term, 0}).element_count());
  return IsAddition(sum) && !holders.Contains(graph, sum.inputs[sum.inputs[0].node == term ? 1 : 0]);
}

}  // namespace

Rounding::Rounding(const FuncGraph& function) {
  const ProductHolders holders(function);
  NodeMarks strict;
  MarkStrictNodes(function, strict);
  for (const auto& [graph, is_strict] : strict) {
    const std::vector<NodeId> users = SoleUsers(*graph);
    std::vector<bool>& may_fuse = may_fuse_[graph];
    for (NodeId id = 0; id < graph->size(); ++id) {
      const Node& node = graph->node(id);
      may_fuse.push_back(IsAddition(node) ||
                         (IsProduct(*graph, node) && !is_strict[id] && GoesToSumAlone(*graph, id, users, holders)));
    }
  }
}

}  // namespace loopgrad::internal::native
