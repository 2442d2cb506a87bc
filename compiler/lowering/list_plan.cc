#include "loopgrad/compiler/lowering/list_plan.h"

#include <algorithm>

#include "loopgrad/compiler/lowering/list_ops.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/lists/list_support.h"

namespace loopgrad::internal::native {

ListPlan::ListPlan(const FuncGraph& function, absl::Span<const std::optional<Type>> argument_items) {
  Visit(function);
  for (Port result : function.results()) Learn(Member(function, result), {.is_boxed = true});
  for (int i = 0; i < function.argument_count(); ++i) {
    const std::optional<Type> item = argument_items.empty() ? std::nullopt : argument_items[i];
    Learn(Member(function, function.argument(i)), {.item = item, .is_boxed = !item});
  }
}

const Type* ListPlan::ItemOf(const FuncGraph& graph, Port port) const {
  const auto member = members_.find(std::pair(&graph, port));
  if (member == members_.end()) return nullptr;
  const Family& family = families_[sets_.Root(member->second)];
  const bool is_raw = family.item && !family.is_boxed && !(family.is_asked_for_shape && family.is_declared_in_part);
  return is_raw ? &*family.item : nullptr;
}

int ListPlan::FamilyOf(const FuncGraph& graph, Port port) const {
  return ItemOf(graph, port) ? sets_.Root(members_.at(std::pair(&graph, port))) : kNone;
}

// The number of a list or an optional; kNone for a plain tensor.
int ListPlan::Member(const FuncGraph& graph, Port port) {
  if (graph.type(port).dtype() != kVariant) return kNone;
  const auto [entry, is_new] = members_.try_emplace(std::pair(&graph, port), kNone);
  if (is_new) {
    entry->second = sets_.Add();
    families_.push_back({.is_boxed = !graph.type(port).is_list()});
  }
  return entry->second;
}

void ListPlan::Learn(int member, const Family& facts) {
  if (member == kNone) return;
  Family& family = families_[sets_.Root(member)];
  family.is_boxed |= facts.is_boxed;
  family.is_asked_for_shape |= facts.is_asked_for_shape;
  family.is_declared_in_part |= facts.is_declared_in_part;
  if (!facts.item) return;
  const Type item = facts.item->WithoutValues();
  family.is_boxed |= !IsDenseType(item) || item.element_count() == 0 || family.item.value_or(item) != item;
  family.item = item;
}

void ListPlan::Unite(int a, int b) {
  if (a == kNone || b == kNone) return Learn(std::max(a, b), {.is_boxed = true});
  Learn(a, Family(families_[sets_.Root(b)]));
  sets_.Join(b, a);
}

void ListPlan::Visit(const FuncGraph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const OpDef& op = *graph.node(id).op;
    if (op.is_control_flow()) {
      VisitBodies(graph, id);
    } else if (op.role != Role::kArgument) {
      VisitOp(graph, id);
    }
  }
}

void ListPlan::VisitBodies(const FuncGraph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const bool is_loop = node.op->role == Role::kWhile;
  for (const Function& body : node.functions()) {
    Visit(*body);
    for (int i = 0; i < body->argument_count(); ++i) {
      const int input = Member(graph, ControlOp(node).operands()[i]);
      Unite(input, Member(*body, body->argument(i)));
      if (is_loop) Unite(input, Member(graph, {id, i}));
    }
    if (is_loop && body == WhileOp(node).cond()) continue;
    for (int i = 0; i < std::ssize(node.outputs); ++i) Unite(Member(graph, {id, i}), Member(*body, body->results()[i]));
  }
}

void ListPlan::VisitOp(const FuncGraph& graph, NodeId id) {
  const Node& node = graph.node(id);
  std::vector<int> lists;
  for (Port input : node.inputs) lists.push_back(Member(graph, input));
  for (int i = 0; i < std::ssize(node.outputs); ++i) lists.push_back(Member(graph, {id, i}));
  std::erase(lists, kNone);
  if (lists.empty()) return;
  for (int list : lists) Unite(lists[0], list);

  const ListRule* rule = node.typing == Typing::kDeferred ? nullptr : FindListRule(*node.op);
  if (rule == nullptr) return Learn(lists[0], {.is_boxed = true});

  Family facts{.is_asked_for_shape = Is(node, "TensorListElementShape")};
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Type& input = graph.type(node.inputs[i]);
    if (input.is_list() || i == rule->shape_input) continue;
    // Rules take dense tensors that are not empty. One also takes a box, with any number of rows.
    facts.is_boxed |= IsDenseType(input) ? input.element_count() == 0 : !Is(node, "TensorListFromTensor");
  }
  if (rule->shape_input != kNone && node.outputs.size() == 1 && node.outputs[0].is_list()) {
    const std::optional<Sizes> declared = graph.type(node.inputs[rule->shape_input]).known_values();
    facts.is_declared_in_part = !declared || std::ranges::count(*declared, kUnknownDim) > 0;
  }
  if (rule->items != ListRule::Items::kNone) {
    const Type& items = rule->items_input == kNone ? node.outputs.back() : graph.type(node.inputs[rule->items_input]);
    facts.item = rule->items == ListRule::Items::kOne ? items : RowType(items).value_or(Type());
  }
  Learn(lists[0], facts);
}

}  // namespace loopgrad::internal::native
