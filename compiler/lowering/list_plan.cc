#include "loopgrad/compiler/lowering/list_plan.h"

#include <algorithm>

#include "loopgrad/compiler/lowering/list_ops.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/lists/list_support.h"

namespace loopgrad::internal::native {
namespace {

// The argument that `port` is made from, and what happens to its length on the way.
struct History {
  int argument;
  std::string changes;
};

std::optional<History> HistoryOf(const FuncGraph& graph, Port port) {
  std::string changes;
  for (;;) {
    const Node& node = graph.node(port.node);
    const std::string& op = node.op->name;
    if (node.op->role == Role::kArgument) {
      return History{static_cast<int>(std::ranges::find(graph.arguments(), port.node) - graph.arguments().begin()),
                     changes};
    }
    int input = 0;
    if (op == "TensorListPushBack" || op == "TensorListPopBack") {
      changes += op == "TensorListPushBack" ? '+' : '-';
    } else if (node.op->is_control_flow()) {
      std::optional<int> source;
      for (const Function& body :
           node.op->role == Role::kWhile ? std::vector{WhileOp(node).body()} : node.functions()) {
        const std::optional<History> inside = HistoryOf(*body, body->results()[port.index]);
        if (!inside || source.value_or(inside->argument) != inside->argument) return std::nullopt;
        source = inside->argument;
        changes += Text(port.node, "(", inside->changes, ")");
      }
      if (node.op->role == Role::kWhile && source != port.index) return std::nullopt;
      input = static_cast<int>(ControlOp(node).selector().size()) + *source;
    } else if (op != "TensorListSetItem" || node.attrs.Bool("resize_if_index_out_of_bounds")) {
      return std::nullopt;
    }
    port = node.inputs[input];
  }
}

}  // namespace

ListPlan::ListPlan(const FuncGraph& function) {
  Visit(function);
  for (Port result : function.results()) Learn(Member(function, result), {.is_boxed = true});
  for (NodeId id : function.arguments()) Learn(Member(function, {id, 0}), {.is_boxed = true});
}

const Type* ListPlan::ItemOf(const FuncGraph& graph, Port port) const {
  const auto member = members_.find(std::pair(&graph, port));
  if (member == members_.end()) return nullptr;
  const Family& family = families_[Root(member->second)];
  const bool is_raw = family.item && !family.is_boxed && !(family.is_asked_for_shape && family.is_declared_in_part);
  return is_raw ? &*family.item : nullptr;
}

// kNone for what is no variant.
int ListPlan::Member(const FuncGraph& graph, Port port) {
  if (graph.type(port).dtype() != kVariant) return kNone;
  const auto [entry, is_new] = members_.try_emplace(std::pair(&graph, port), parents_.size());
  if (is_new) {
    parents_.push_back(entry->second);
    families_.push_back({.is_boxed = !graph.type(port).is_list()});
  }
  return entry->second;
}

int ListPlan::Root(int member) const {
  while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
  return member;
}

void ListPlan::Learn(int member, const Family& facts) {
  if (member == kNone) return;
  Family& family = families_[Root(member)];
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
  Learn(a, Family(families_[Root(b)]));
  parents_[Root(b)] = Root(a);
}

void ListPlan::Visit(const FuncGraph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const OpDef& op = *graph.node(id).op;
    if (op.role != Role::kArgument) op.is_control_flow() ? VisitBodies(graph, id) : VisitOp(graph, id);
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

  const ListRule* rule = node.typing == Typing::kDeferred ? nullptr : FindListRule(node.op->name);
  Family facts{.is_boxed = rule == nullptr, .is_asked_for_shape = node.op->name == "TensorListElementShape"};
  for (int i = 0; rule && i < std::ssize(node.inputs); ++i) {
    const Type& input = graph.type(node.inputs[i]);
    const bool may_be_boxed =
        i == rule->shape_input || (node.op->name == "TensorListFromTensor" && !IsDenseType(input));
    facts.is_boxed |= !may_be_boxed && !input.is_list() && (!IsDenseType(input) || input.element_count() == 0);
  }
  if (rule && rule->shape_input != kNone && node.outputs.size() == 1 && node.outputs[0].is_list()) {
    const std::optional<Sizes> declared = graph.type(node.inputs[rule->shape_input]).known_values();
    facts.is_declared_in_part = !declared || std::ranges::count(*declared, kUnknownDim) > 0;
  }
  if (rule && rule->items != ListRule::Items::kNone) {
    const Type& items = rule->items_input == kNone ? node.outputs.back() : graph.type(node.inputs[rule->items_input]);
    facts.item = rule->items == ListRule::Items::kOne ? items : RowType(items).value_or(Type());
  }
  Learn(lists[0], facts);
}

std::optional<std::string> LengthChange(const FuncGraph& body, int i) {
  std::optional<History> history = HistoryOf(body, body.results()[i]);
  return history && history->argument == i ? std::optional(std::move(history->changes)) : std::nullopt;
}

}  // namespace loopgrad::internal::native
