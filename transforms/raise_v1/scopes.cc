#include "loopgrad/transforms/raise_v1/scopes.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/cord.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::raise_v1 {
namespace {

constexpr int kMaxBranches = 1 << 12;
constexpr char kCulpritKey[] = "loopgrad/culprit";

using Frames = std::map<std::string, std::vector<int>>;  // From a frame's name to its Enter nodes.

const std::string& FrameName(const FlowNode& enter) {
  const proto::AttrValue* name = FindAttr(enter.def, "frame_name");
  return (name ? *name : proto::AttrValue::default_instance()).s();
}

bool IsBackEdge(const FlowGraph& graph, const FlowNode& consumer, const Edge& edge) {
  return consumer.kind == Kind::kMerge && graph[edge.node].kind == Kind::kNextIteration;
}

absl::Status CheckEdges(const FlowGraph& graph, const FlowNode& node) {
  for (const Edge& input : node.inputs) {
    const FlowNode& producer = graph[input.node];
    if (producer.kind == Kind::kOther || producer.kind == Kind::kArgument) continue;
    if (input.port >= producer.output_count() || !input.suffix.empty()) {
      return InvalidArgument(Describe(node.def), ": it reads an output that ", Describe(producer.def), " lacks");
    }
    if (producer.kind == Kind::kNextIteration && node.kind != Kind::kMerge) {
      return CannotRaise(node, "only a Merge may read a NextIteration");
    }
  }
  if (node.kind == Kind::kOther || node.kind == Kind::kArgument) return absl::OkStatus();
  const size_t count = node.inputs.size();
  if (node.kind == Kind::kMerge ? count == 0 : count != (node.kind == Kind::kSwitch ? 2 : 1)) {
    return InvalidArgument(Describe(node.def), ": it cannot have ", count, " inputs");
  }
  if (node.output_count() < 1 || node.output_count() > kMaxBranches) {
    return InvalidArgument(Describe(node.def), ": attribute 'num_outs' must be from 1 to ", kMaxBranches);
  }
  if (node.kind != Kind::kLoopCond && node.kind != Kind::kIdentity && node.dtype() == proto::DT_INVALID) {
    return InvalidArgument(Describe(node.def), ": it has no attribute 'T'");
  }
  return absl::OkStatus();
}

// What each node waits for, without the back edges. A frame starts only when all its inputs are there, so each has
// an entry after the nodes', which its Enter nodes wait for.
std::vector<std::vector<int>> Predecessors(const FlowGraph& graph, const Frames& frames) {
  std::vector<std::vector<int>> before(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    before[id] = graph[id].controls;
    for (const Edge& input : graph[id].inputs) {
      if (!IsBackEdge(graph, graph[id], input)) before[id].push_back(input.node);
    }
  }
  for (const auto& [name, enters] : frames) {
    std::vector<int> inputs;
    for (int enter : enters) {
      inputs.insert(inputs.end(), before[enter].begin(), before[enter].end());
      before[enter] = {static_cast<int>(before.size())};
    }
    before.push_back(std::move(inputs));
  }
  return before;
}

absl::StatusOr<std::vector<int>> Sort(const FlowGraph& graph, const Frames& frames) {
  enum class Mark : uint8_t { kNew, kOpen, kDone };
  const std::vector<std::vector<int>> before = Predecessors(graph, frames);
  std::vector<Mark> marks(before.size(), Mark::kNew);
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> stack;  // An entry, and how many of its predecessors were followed.
  for (int root = 0; root < graph.size(); ++root) {
    if (marks[root] == Mark::kNew) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      const int id = stack.back().first;
      const size_t edge = stack.back().second++;
      marks[id] = edge == before[id].size() ? Mark::kDone : Mark::kOpen;
      if (marks[id] == Mark::kDone) {
        if (id < graph.size()) order.push_back(id);
        stack.pop_back();
      } else if (const int next = before[id][edge]; marks[next] == Mark::kNew) {
        stack.emplace_back(next, 0);
      } else if (marks[next] == Mark::kOpen) {
        return InvalidArgument(Describe(graph[std::min(id, next)].def), ": it lies on a cycle that is not a loop's");
      }
    }
  }
  return order;
}

// Gives nodes their scopes, each after its inputs.
class Labeler {
 public:
  Labeler(FlowGraph& graph, const Frames& frames) : graph_(graph), frames_(frames), sources_(graph.size()) {}

  absl::Status Label(int id) {
    FlowNode& node = graph_[id];
    if (IsDead(node)) {
      node.scope = DeadScope();
      return absl::OkStatus();
    }
    if (std::ranges::any_of(node.inputs, [&](const Edge& input) { return IsBackEdge(graph_, node, input); })) {
      return LabelLoopMerge(id);
    }
    if (node.kind == Kind::kMerge && node.inputs.size() == 1) node.BecomeIdentity(node.inputs[0]);
    if (node.kind == Kind::kEnter) return LabelEnter(node);
    if (node.kind == Kind::kMerge) return LabelBranchMerge(id);
    LG_RETURN_IF_ERROR(Deepen(node, node.scope));
    if (node.kind == Kind::kSwitch && !Decide(id)) return LabelSwitch(id);
    if (node.def.op() == "ReadVariableOp" && node.inputs.size() == 1) {
      first_reads_[id] = reads_.try_emplace({Source(node.inputs[0]), node.controls}, id).first->second;
    }
    if (node.kind == Kind::kIdentity) {
      sources_[id] = Source(node.inputs[0]);
      node.is_pivot = node.controls.empty() && graph_[node.inputs[0].node].is_pivot;
    }
    if (node.kind != Kind::kExit && node.kind != Kind::kLoopCond) return absl::OkStatus();
    Scope& loop = scopes_.all[node.scope];
    if (loop.role != Scope::Role::kLoop) return CannotRaise(node, "it does not lie directly in a loop");
    (node.kind == Kind::kExit ? loop.exits : loop.loop_conds).push_back(id);
    if (node.kind == Kind::kExit) node.scope = loop.parent;
    return absl::OkStatus();
  }

  Scopes& scopes() { return scopes_; }

 private:
  // tf.cond reads a predicate that is a variable once for each use, so reads that wait for the same count as one.
  Edge Source(const Edge& edge) const {
    if (const auto read = first_reads_.find(edge.node); read != first_reads_.end()) return {read->second};
    return graph_[edge.node].kind == Kind::kIdentity ? sources_[edge.node] : edge;
  }

  int DeadScope() {
    if (dead_scope_ == 0) {
      dead_scope_ = static_cast<int>(scopes_.all.size());
      scopes_.all.push_back({.role = Scope::Role::kDead});
    }
    return dead_scope_;
  }

  // A Switch on a predicate that it already lies under takes one side for sure, and becomes an Identity for that.
  bool Decide(int id) {
    FlowNode& node = graph_[id];
    const Edge predicate = Source(node.inputs[1]);
    for (int scope = node.scope; !node.is_indexed() && scopes_.all[scope].role == Scope::Role::kBranch;
         scope = scopes_.all[scope].parent) {
      const Scope& branch = scopes_.all[scope];
      if (branch.is_indexed || Source(branch.selector) != predicate) continue;
      taken_sides_[id] = scope - branch.first_branch;
      node.BecomeIdentity(node.inputs[0]);
      return true;
    }
    return false;
  }

  // Whether it needs the other side of such a Switch. A Merge only loses that input.
  bool IsDead(FlowNode& node) {
    if (taken_sides_.empty()) return false;
    const auto is_in_dead_scope = [&](int id) { return dead_scope_ != 0 && graph_[id].scope == dead_scope_; };
    std::vector<Edge> live;
    for (const Edge& input : node.inputs) {
      const auto taken = taken_sides_.find(input.node);
      if (is_in_dead_scope(input.node) || (taken != taken_sides_.end() && taken->second != input.port)) continue;
      live.push_back(taken == taken_sides_.end() ? input : Edge{input.node});
    }
    const auto is_forward = [&](const Edge& input) { return !IsBackEdge(graph_, node, input); };
    const bool is_dead = node.kind == Kind::kMerge
                             ? std::ranges::none_of(live, is_forward)
                             : live.size() < node.inputs.size() || std::ranges::any_of(node.controls, is_in_dead_scope);
    if (is_dead) return true;
    node.inputs = std::move(live);
    std::erase_if(node.controls, is_in_dead_scope);
    return false;
  }

  bool Encloses(int outer, int inner) const {
    while (scopes_.all[inner].depth > scopes_.all[outer].depth) inner = scopes_.all[inner].parent;
    return inner == outer;
  }

  // Narrows `scope` to the innermost of those of the inputs of `node`.
  absl::Status Deepen(const FlowNode& node, int& scope) const {
    std::vector<int> sources;
    sources.reserve(node.inputs.size() + node.controls.size());
    for (const Edge& input : node.inputs) sources.push_back(scopes_.Of(graph_, input));
    for (int before : node.controls) sources.push_back(graph_[before].scope);
    for (int source : sources) {
      if (scopes_.all[source].frame != scopes_.all[sources[0]].frame) {
        return CannotRaise(node, "its inputs come from different frames");
      }
      if (Encloses(scope, source)) scope = source;
      if (!Encloses(source, scope)) return CannotRaise(node, "its inputs come from branches that do not nest");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int> AddScope(const FlowNode& opener, Scope::Role role, int parent) {
    const int id = static_cast<int>(scopes_.all.size());
    const int depth = scopes_.all[parent].depth + 1;
    if (depth > kMaxNesting) return CannotRaise(opener, Text("bodies nest more than ", kMaxNesting, " deep"));
    const int frame = role == Scope::Role::kLoop ? id : scopes_.all[parent].frame;
    scopes_.all.push_back({.role = role, .parent = parent, .depth = depth, .frame = frame});
    return id;
  }

  absl::Status LabelEnter(FlowNode& node) {
    const std::string& name = FrameName(node);
    if (!loops_.contains(name)) {
      int parent = 0;
      for (int enter : frames_.at(name)) LG_RETURN_IF_ERROR(Deepen(graph_[enter], parent));
      LG_ASSIGN_OR_RETURN(loops_[name], AddScope(node, Scope::Role::kLoop, parent));
      scopes_.all.back().frame_name = name;
    }
    node.scope = loops_[name];
    return absl::OkStatus();
  }

  absl::Status LabelSwitch(int id) {
    FlowNode& node = graph_[id];
    const Edge predicate = Source(node.inputs[1]);
    if (graph_[predicate.node].kind == Kind::kLoopCond && !node.is_indexed()) {
      node.is_pivot = node.controls.empty() && graph_[node.inputs[0].node].is_pivot;
      return absl::OkStatus();
    }
    node.is_pivot = node.controls.empty() && node.inputs[0] == node.inputs[1];
    const int count = static_cast<int>(node.output_count());
    const auto [entry, is_new] = conditionals_.try_emplace({node.scope, predicate, count}, scopes_.all.size());
    scopes_.switches[id] = entry->second;
    for (int i = 0; is_new && i < count; ++i) {
      LG_RETURN_IF_ERROR(AddScope(node, Scope::Role::kBranch, node.scope).status());
      Scope& branch = scopes_.all.back();
      branch.first_branch = entry->second;
      branch.branch_count = count;
      branch.is_indexed = node.is_indexed();
      branch.selector = node.inputs[1];
    }
    return absl::OkStatus();
  }

  absl::Status LabelLoopMerge(int id) {
    FlowNode& node = graph_[id];
    if (node.inputs.size() != 2) return CannotRaise(node, "it must have two inputs");
    if (IsBackEdge(graph_, node, node.inputs[0])) std::swap(node.inputs[0], node.inputs[1]);
    const FlowNode& enter = graph_[Source(node.inputs[0]).node];
    if (enter.kind != Kind::kEnter) return CannotRaise(node, "it must join an Enter and a NextIteration");
    node.scope = enter.scope;
    node.is_pivot = true;
    scopes_.all[node.scope].merges.push_back(id);
    return absl::OkStatus();
  }

  absl::Status LabelBranchMerge(int id) {
    FlowNode& node = graph_[id];
    const Scope& branch = scopes_.all[scopes_.Of(graph_, node.inputs[0])];
    std::map<int, Edge*> by_branch;
    for (Edge& input : node.inputs) {
      if (const int scope = scopes_.Of(graph_, input); branch.IsBeside(scope)) by_branch[scope] = &input;
    }
    if (by_branch.size() != node.inputs.size() || std::ssize(by_branch) != branch.branch_count) {
      return CannotRaise(node, "it must have one input from each branch of one predicate");
    }
    node.scope = branch.parent;
    scopes_.all[branch.first_branch].merges.push_back(id);
    for (int before : std::exchange(node.controls, {})) {
      if (const int scope = graph_[before].scope; Encloses(scope, node.scope)) {
        node.controls.push_back(before);
      } else if (branch.IsBeside(scope)) {
        Delay(*by_branch[scope], before, node);
      } else {
        return CannotRaise(node, "it waits for a node in another conditional or loop");
      }
    }
    return absl::OkStatus();
  }

  // Makes the `input` of `merge` wait for `before`, which lies in the same branch.
  void Delay(Edge& input, int before, const FlowNode& merge) {
    const int delayed = graph_.Add(merge.def.name() + "/after", "Identity", {input}, before);
    graph_[delayed].attr("T").set_type(merge.dtype());
    graph_[delayed].controls = {before};
    graph_[delayed].rank = merge.rank;
    input = {delayed};
  }

  FlowGraph& graph_;
  const Frames& frames_;
  Scopes scopes_;
  std::vector<Edge> sources_;                               // For each Identity, the tensor behind its chain.
  std::map<std::pair<Edge, std::vector<int>>, int> reads_;  // By the handle and the control inputs.
  std::map<int, int> first_reads_;
  std::map<int, int> taken_sides_;
  int dead_scope_ = 0;
  std::map<std::string, int> loops_;
  // The first branches, by the enclosing scope, the predicate and the number of branches.
  std::map<std::tuple<int, Edge, int>, int> conditionals_;
};

}  // namespace

int Scopes::Of(const FlowGraph& graph, const Edge& edge) const {
  const auto found = switches.find(edge.node);
  return found == switches.end() ? graph[edge.node].scope : found->second + edge.port;
}

absl::StatusOr<Scopes> FindScopes(FlowGraph& graph) {
  Frames frames;
  for (int id = 0; id < graph.size(); ++id) {
    LG_RETURN_IF_ERROR(CheckEdges(graph, graph[id]));
    if (graph[id].kind == Kind::kEnter) frames[FrameName(graph[id])].push_back(id);
  }
  LG_ASSIGN_OR_RETURN(const std::vector<int> order, Sort(graph, frames));
  Labeler labeler(graph, frames);
  int rank = 0;
  for (int id : order) {
    graph[id].rank = rank++;
    LG_RETURN_IF_ERROR(labeler.Label(id));
  }
  return std::move(labeler.scopes());
}

absl::Status CannotRaise(const FlowNode& node, std::string_view why) {
  absl::Status error = Unimplemented(Describe(node.def), ": cannot be made part of a While or an If: ", why);
  error.SetPayload(kCulpritKey, absl::Cord(node.def.name()));
  return error;
}

std::string CulpritOf(const absl::Status& error) {
  return std::string(error.GetPayload(kCulpritKey).value_or(absl::Cord()));
}

}  // namespace loopgrad::internal::raise_v1
