// A frame as a While.

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/transforms/raise_v1/outliner.h"
#include "loopgrad/transforms/raise_v1/steps.h"

namespace loopgrad::internal::raise_v1 {
namespace {

class LoopRaiser {
 public:
  LoopRaiser(FlowGraph& graph, const Scopes& scopes, int scope)
      : graph_(graph),
        loop_(scopes.all[scope]),
        scope_(scope),
        outliner_(graph, scopes),
        id_(graph.Add(NameScopeOf(graph[loop_.loop_conds[0]], "while"), "While", {}, loop_.loop_conds[0])),
        name_(graph[id_].def.name()) {
    graph[id_].scope = loop_.parent;
  }

  absl::Status Raise() {
    AddCounterAndLimit();
    for (int merge : loop_.merges) LG_RETURN_IF_ERROR(AddVariable(merge));
    LG_ASSIGN_OR_RETURN(proto::FunctionDef cond, outliner_.Outline(scope_, {{loop_.loop_conds[0]}}, {proto::DT_BOOL}));
    LG_ASSIGN_OR_RETURN(proto::FunctionDef body, outliner_.Outline(scope_, next_values_, dtypes_));
    FlowNode& node = graph_[id_];
    for (const Outliner::Argument& argument : outliner_.arguments()) {
      if (node.inputs.size() >= next_values_.size()) outliner_.AddResult(argument.name, argument.dtype, body);
      node.inputs.push_back(argument.outer);
      node.attr("T").mutable_list()->add_type(argument.dtype);
    }
    node.controls = outliner_.awaited();
    outliner_.Finish(name_ + "_cond", std::move(cond), *node.attr("cond").mutable_func());
    outliner_.Finish(name_ + "_body", std::move(body), *node.attr("body").mutable_func());
    for (int exit : loop_.exits) LG_RETURN_IF_ERROR(ReplaceExit(graph_[exit]));
    return absl::OkStatus();
  }

 private:
  void AddVariable(int inner, const Edge& initial, const Edge& next, proto::DataType dtype) {
    positions_[inner] = static_cast<int>(next_values_.size());
    outliner_.AddVariable(inner, initial, dtype);
    next_values_.push_back(next);
    dtypes_.push_back(dtype);
  }

  // TensorFlow's gradient takes these two for granted. Inside the functions, the nodes stand for the variables.
  void AddCounterAndLimit() {
    const int inside = loop_.loop_conds[0];
    const int counter = graph_.AddConstant(name_ + "/loop_counter", Array::Scalar(kInt32, 0), id_);
    const int limit = graph_.AddConstant(name_ + "/maximum_iterations", Array::Scalar(kInt32, -1), id_);
    const int one = graph_.AddConstant(name_ + "/count/y", Array::Scalar(kInt32, 1), inside);
    const int next = graph_.Add(name_ + "/count", "AddV2", {{counter}, {one}}, inside);
    graph_[next].attr("T").set_type(proto::DT_INT32);
    AddVariable(counter, {counter}, {next}, proto::DT_INT32);
    AddVariable(limit, {limit}, {limit}, proto::DT_INT32);
  }

  absl::Status AddVariable(int merge) {
    const FlowNode& node = graph_[merge];
    const FlowNode& enter = graph_[graph_.SkipIdentities(node.inputs[0]).node];
    if (graph_[node.inputs[1].node].scope != scope_) {
      return CannotRaise(node, "its NextIteration does not lie directly in its loop");
    }
    outliner_.Await(enter.controls);
    graph_[id_].InheritGradientName(enter.def);
    graph_[id_].InheritGradientName(node.def);
    AddVariable(merge, enter.inputs[0], node.inputs[1], node.dtype());
    return absl::OkStatus();
  }

  absl::Status ReplaceExit(FlowNode& exit) {
    const Edge last = graph_.SkipIdentities(exit.inputs[0]);
    const FlowNode& gate = graph_[last.node];
    const auto position = gate.kind == Kind::kSwitch && last.port == 0
                              ? positions_.find(graph_.SkipIdentities(gate.inputs[0]).node)
                              : positions_.end();
    if (position == positions_.end()) return CannotRaise(exit, "it does not read the last value of a loop variable");
    if (!std::ranges::all_of(exit.controls, [&](int before) { return graph_[before].is_pivot; })) {
      return CannotRaise(exit, "it waits for a node in its loop");
    }
    exit.controls.clear();
    exit.BecomeIdentity({id_, position->second});
    return absl::OkStatus();
  }

  FlowGraph& graph_;
  const Scope& loop_;
  int scope_;
  Outliner outliner_;
  int id_;  // Of the While.
  std::string name_;
  std::vector<Edge> next_values_;
  std::vector<proto::DataType> dtypes_;
  std::map<int, int> positions_;  // From a Merge to its place among the loop variables.
};

}  // namespace

absl::Status RaiseLoop(FlowGraph& graph, const Scopes& scopes, int scope) {
  const Scope& loop = scopes.all[scope];
  if (loop.exits.empty()) return absl::OkStatus();
  if (loop.loop_conds.size() != 1) {
    return CannotRaise(graph[loop.exits[0]], Text("its frame ", Quoted(loop.frame_name),
                                                  " must have one LoopCond, but has ", loop.loop_conds.size()));
  }
  return LoopRaiser(graph, scopes, scope).Raise();
}

}  // namespace loopgrad::internal::raise_v1
