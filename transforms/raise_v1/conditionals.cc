// The branches of a predicate as Ifs, or those of an index as Cases.

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_set.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/transforms/raise_v1/outliner.h"
#include "loopgrad/transforms/raise_v1/steps.h"

namespace loopgrad::internal::raise_v1 {
namespace {

// Merges whose branches overlap.
struct Group {
  std::vector<int> merges;
  std::vector<int> shared;  // The nodes at which the walk from one Merge met that from another.
};

std::vector<int> Producers(const FlowNode& node) {
  std::vector<int> producers = node.controls;
  for (const Edge& input : node.inputs) producers.push_back(input.node);
  return producers;
}

// Whether it is a Switch's output under another name, which any number of Ifs may copy.
bool IsEntrance(const FlowGraph& graph, const FlowNode& node) {
  return node.kind == Kind::kIdentity && node.controls.empty() && graph[node.inputs[0].node].kind == Kind::kSwitch;
}

int FindLeader(std::vector<int>& leaders, int i) {
  while (leaders[i] != i) i = leaders[i] = leaders[leaders[i]];
  return i;
}

std::map<int, Group> GroupMerges(const FlowGraph& graph, const Scope& conditional) {
  const std::vector<int>& merges = conditional.merges;
  std::vector<int> leaders(merges.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  absl::flat_hash_map<int, int> owners;
  std::vector<int> shared;
  for (int i = 0; i < std::ssize(merges); ++i) {
    std::vector<int> pending = Producers(graph[merges[i]]);
    while (!pending.empty()) {
      const int id = pending.back();
      pending.pop_back();
      const FlowNode& node = graph[id];
      if (!conditional.IsBeside(node.scope) || IsEntrance(graph, node)) continue;
      if (const auto [owner, is_new] = owners.try_emplace(id, i); is_new) {
        std::ranges::copy(Producers(node), std::back_inserter(pending));
      } else if (owner->second != i) {
        leaders[FindLeader(leaders, owner->second)] = i;
        shared.push_back(id);
      }
    }
  }
  std::map<int, Group> groups;
  for (int i = 0; i < std::ssize(merges); ++i) groups[FindLeader(leaders, i)].merges.push_back(merges[i]);
  for (int id : shared) groups[FindLeader(leaders, owners[id])].shared.push_back(id);
  return groups;
}

// Visits `pending` and, behind each node for which `visit` returns true, its producers.
void WalkBack(const FlowGraph& graph, std::vector<int> pending, absl::FunctionRef<bool(int)> visit) {
  absl::flat_hash_set<int> seen;
  while (!pending.empty()) {
    const int id = pending.back();
    pending.pop_back();
    if (seen.insert(id).second && visit(id)) std::ranges::copy(Producers(graph[id]), std::back_inserter(pending));
  }
}

// Whether one of `merges` needs another, as the Merges of a gradient need those of the forward pass.
bool DependOnEachOther(const FlowGraph& graph, const std::vector<int>& merges) {
  const absl::flat_hash_set<int> members(merges.begin(), merges.end());
  std::vector<int> inputs;
  int first = graph[merges[0]].rank;
  for (int merge : merges) {
    std::ranges::copy(Producers(graph[merge]), std::back_inserter(inputs));
    first = std::min(first, graph[merge].rank);
  }
  bool found = false;
  WalkBack(graph, std::move(inputs), [&](int id) {
    found |= members.contains(id);
    return !found && graph[id].rank >= first;
  });
  return found;
}

// Ifs that must stay apart each compute what they have in common, which is wrong for a node with state.
absl::Status CheckRepeatable(const FlowGraph& graph, const Group& group, const Scope& conditional) {
  absl::Status status;
  WalkBack(graph, group.shared, [&](int id) {
    const FlowNode& node = graph[id];
    if (!conditional.IsBeside(node.scope)) return false;
    if (graph.file().HasState(node.def)) {
      status.Update(CannotRaise(node, "it has state, and would have to run in two conditionals"));
    }
    return true;
  });
  return status;
}

// Makes `node`, which has its selector, an If or a Case of `branches`.
void SetBranches(FlowNode& node, bool is_indexed, const Outliner& outliner, std::vector<proto::FunctionDef> branches) {
  const std::string& name = node.def.name();
  if (!is_indexed) {
    node.attr("Tcond").set_type(proto::DT_BOOL);
    outliner.Finish(name + "_true", std::move(branches[1]), *node.attr("then_branch").mutable_func());
    outliner.Finish(name + "_false", std::move(branches[0]), *node.attr("else_branch").mutable_func());
    return;
  }
  for (size_t i = 0; i < branches.size(); ++i) {
    outliner.Finish(Text(name, "_branch", i), std::move(branches[i]),
                    *node.attr("branches").mutable_list()->add_func());
  }
}

// Gives the Identity that was a Merge a second output again, which says which of its two inputs arrived.
void KeepValueIndex(FlowGraph& graph, int merge, Edge predicate, bool is_else_first) {
  FlowNode& node = graph[merge];
  if (!is_else_first) predicate = {graph.Add(node.def.name() + "/is_second", "LogicalNot", {predicate}, merge)};
  const int index = graph.Add(node.def.name() + "/value_index", "Cast", {predicate}, merge);
  graph[index].attr("SrcT").set_type(proto::DT_BOOL);
  graph[index].attr("DstT").set_type(proto::DT_INT32);
  const proto::DataType dtype = node.dtype();
  node.Become("IdentityN", {node.inputs[0], {index}});
  for (const proto::DataType each : {dtype, proto::DT_INT32}) node.attr("T").mutable_list()->add_type(each);
}

absl::Status ReplaceMerges(FlowGraph& graph, const Scopes& scopes, const Scope& conditional,
                           const std::vector<int>& merges) {
  std::vector<std::vector<Edge>> results(conditional.branch_count);
  std::vector<proto::DataType> dtypes;
  for (int merge : merges) {
    for (const Edge& input : graph[merge].inputs) {
      results[scopes.Of(graph, input) - conditional.first_branch].push_back(input);
    }
    dtypes.push_back(graph[merge].dtype());
  }
  Outliner outliner(graph, scopes);
  std::vector<proto::FunctionDef> branches(results.size());
  for (int i = 0; i < conditional.branch_count; ++i) {
    LG_ASSIGN_OR_RETURN(branches[i], outliner.Outline(conditional.first_branch + i, results[i], dtypes));
  }
  const int id = graph.Add(NameScopeOf(graph[merges[0]], "cond"), conditional.is_indexed ? "Case" : "If",
                           {conditional.selector}, merges.back());
  FlowNode& node = graph[id];
  node.attr("Tin").mutable_list();
  for (const Outliner::Argument& argument : outliner.arguments()) {
    node.inputs.push_back(argument.outer);
    node.attr("Tin").mutable_list()->add_type(argument.dtype);
  }
  node.controls = outliner.awaited();
  SetBranches(node, conditional.is_indexed, outliner, std::move(branches));
  for (int i = 0; i < std::ssize(merges); ++i) {
    node.attr("Tout").mutable_list()->add_type(dtypes[i]);
    const bool may_be_fetched = conditional.parent == 0 && graph.is_top_level() && !conditional.is_indexed;
    const bool is_else_first = scopes.Of(graph, graph[merges[i]].inputs[0]) == conditional.first_branch;
    graph[merges[i]].BecomeIdentity({id, i});
    if (may_be_fetched) KeepValueIndex(graph, merges[i], conditional.selector, is_else_first);
  }
  return absl::OkStatus();
}

int AddValueIndex(FlowGraph& graph, Scopes& scopes, int merge) {
  const std::string name = graph[merge].def.name() + "/value_index";
  std::vector<Edge> indices;
  for (const Edge& input : graph[merge].inputs) {
    const int index = graph.AddConstant(name + "/index", Array::FromInts(kInt32, {}, {std::ssize(indices)}), merge);
    graph[index].scope = scopes.Of(graph, input);
    indices.push_back({index});
  }
  const int first_branch = scopes.all[graph[indices[0].node].scope].first_branch;
  const int id = graph.Add(name, "Merge", std::move(indices), merge);
  graph[id].attr("T").set_type(proto::DT_INT32);
  scopes.all[first_branch].merges.push_back(id);
  return id;
}

}  // namespace

void SeparateValueIndices(FlowGraph& graph, Scopes& scopes) {
  std::map<int, int> twins;
  for (int id = 0; id < graph.size(); ++id) {
    for (Edge& input : graph[id].inputs) {
      const FlowNode& producer = graph[input.node];
      if (producer.kind != Kind::kMerge || input.port != 1) continue;
      if (graph[producer.inputs[1].node].kind == Kind::kNextIteration) continue;
      if (!twins.contains(input.node)) twins[input.node] = AddValueIndex(graph, scopes, input.node);
      input = {twins[input.node]};
    }
  }
}

absl::Status RaiseConditional(FlowGraph& graph, const Scopes& scopes, int first_branch) {
  const Scope& conditional = scopes.all[first_branch];
  for (const auto& [leader, group] : GroupMerges(graph, conditional)) {
    if (group.merges.size() == 1 || !DependOnEachOther(graph, group.merges)) {
      LG_RETURN_IF_ERROR(ReplaceMerges(graph, scopes, conditional, group.merges));
      continue;
    }
    LG_RETURN_IF_ERROR(CheckRepeatable(graph, group, conditional));
    for (int merge : group.merges) LG_RETURN_IF_ERROR(ReplaceMerges(graph, scopes, conditional, {merge}));
  }
  return absl::OkStatus();
}

}  // namespace loopgrad::internal::raise_v1
