#include "loopgrad/transforms/raise_v1/raise_v1.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/transforms/raise_v1/isolation.h"
#include "loopgrad/transforms/raise_v1/steps.h"

namespace loopgrad::internal {
namespace raise_v1 {
namespace {

bool NeedsRaising(const NodeDefs& nodes) {
  return std::ranges::any_of(nodes, [](const proto::NodeDef& node) {
    const Kind kind = KindOf(node.op());
    return (kind != Kind::kOther && kind != Kind::kIdentity) || node.op() == "TensorArrayV3";
  });
}

// Marks the nodes that have not moved into functions.
std::vector<bool> Remaining(const FlowGraph& graph, const Scopes& scopes) {
  std::vector<bool> stays(scopes.all.size(), true);
  for (size_t id = 1; id < stays.size(); ++id) {
    const Scope& scope = scopes.all[id];
    stays[id] =
        scope.role == Scope::Role::kBranch && scopes.all[scope.first_branch].merges.empty() && stays[scope.parent];
  }
  std::vector<bool> remaining(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    remaining[id] = graph[id].kind != Kind::kArgument && stays[scopes.Of(graph, {id})];
  }
  return remaining;
}

// A node that remains waits for the inputs of a Switch that does not, in its place.
std::vector<int> ControlInputs(const FlowGraph& graph, const FlowNode& node, const std::vector<bool>& remaining) {
  std::vector<int> controls = node.controls;
  for (size_t i = 0; i < controls.size(); ++i) {
    const FlowNode& before = graph[controls[i]];
    if (remaining[controls[i]] || before.kind != Kind::kSwitch) continue;
    controls[i] = before.inputs[0].node;
    controls.push_back(before.inputs[1].node);
    controls.insert(controls.end(), before.controls.begin(), before.controls.end());
  }
  return controls;
}

absl::StatusOr<NodeDefs> Raise(const NodeDefs& nodes, const proto::OpDef* signature, File& file) {
  LG_ASSIGN_OR_RETURN(FlowGraph graph, FlowGraph::Create(nodes, signature, file));
  LG_ASSIGN_OR_RETURN(Scopes scopes, FindScopes(graph));
  SeparateValueIndices(graph, scopes);
  ReplaceTensorArrays(graph);
  for (int scope = static_cast<int>(scopes.all.size()) - 1; scope > 0; --scope) {
    if (scopes.all[scope].role == Scope::Role::kLoop) LG_RETURN_IF_ERROR(RaiseLoop(graph, scopes, scope));
    if (scopes.all[scope].first_branch == scope) LG_RETURN_IF_ERROR(RaiseConditional(graph, scopes, scope));
  }
  const std::vector<bool> remaining = Remaining(graph, scopes);
  NodeDefs raised;
  for (int id = 0; id < graph.size(); ++id) {
    if (!remaining[id]) continue;
    proto::NodeDef& def = *raised.Add() = graph[id].def;
    for (const Edge& input : graph[id].inputs) def.add_input(graph.TensorName(input, signature != nullptr));
    for (int before : ControlInputs(graph, graph[id], remaining)) def.add_input("^" + graph[before].def.name());
  }
  return raised;
}

// Reads all that `function` returns or must run, so that its results are rewritten as any node's inputs are.
proto::NodeDef ReturnNode(const proto::FunctionDef& function) {
  proto::NodeDef node;
  node.set_name("_return");
  node.set_op("NoOp");
  for (const proto::OpDef::ArgDef& result : function.signature().output_arg()) {
    const auto found = function.ret().find(result.name());
    node.add_input(found == function.ret().end() ? "" : found->second);
  }
  for (const auto& [name, target] : function.control_ret()) node.add_input("^" + target);
  return node;
}

void RaiseFunction(proto::FunctionDef& function, File& file) {
  NodeDefs nodes;
  *nodes.Add() = ReturnNode(function);
  nodes.MergeFrom(function.node_def());
  absl::StatusOr<NodeDefs> raised = Raise(nodes, &function.signature(), file);
  if (!raised.ok() || raised->empty() || raised->Get(0).name() != nodes[0].name()) return;
  for (int i = 0; i < function.signature().output_arg_size(); ++i) {
    (*function.mutable_ret())[function.signature().output_arg(i).name()] = raised->Get(0).input(i);
  }
  raised->DeleteSubrange(0, 1);
  *function.mutable_node_def() = *std::move(raised);
}

// Debug info knows a node by its name and its function, which raising may change.
void NoteOrigins(NodeDefs& nodes, const std::string& function) {
  for (proto::NodeDef& node : nodes) {
    if (node.has_experimental_debug_info()) continue;
    node.mutable_experimental_debug_info()->add_original_node_names(node.name());
    node.mutable_experimental_debug_info()->add_original_func_names(function);
  }
}

// Each failure sets one node aside, with all that need it, and starts again.
absl::Status RaiseTopLevel(proto::GraphDef& def, const OpTable& ops) {
  constexpr int kMaxAttempts = 100;
  LG_RETURN_IF_ERROR(GiveUpLoopGradients(*def.mutable_node()));
  auto& functions = *def.mutable_library()->mutable_function();
  const int function_count = functions.size();
  for (int attempt = 1;; ++attempt) {
    File file(def, ops);
    absl::StatusOr<NodeDefs> raised = Raise(def.node(), nullptr, file);
    if (raised.ok()) {
      *def.mutable_node() = *std::move(raised);
      return absl::OkStatus();
    }
    const std::string culprit = CulpritOf(raised.status());
    if (culprit.empty() || attempt == kMaxAttempts) return raised.status();
    LG_ASSIGN_OR_RETURN(const bool is_set_aside,
                        GiveUp(*def.mutable_node(), culprit, std::string(raised.status().message())));
    if (!is_set_aside) return raised.status();
    functions.DeleteSubrange(function_count, functions.size() - function_count);
  }
}

absl::Status RaiseFile(proto::GraphDef& def, const OpTable& ops) {
  File file(def, ops);
  const int count = def.library().function_size();
  for (int i = 0; i < count; ++i) {
    proto::FunctionDef& function = *def.mutable_library()->mutable_function(i);
    if (!NeedsRaising(function.node_def())) continue;
    if (def.has_debug_info()) NoteOrigins(*function.mutable_node_def(), function.signature().name());
    RaiseFunction(function, file);
  }
  if (!NeedsRaising(def.node())) return absl::OkStatus();
  if (def.has_debug_info()) NoteOrigins(*def.mutable_node(), /*function=*/"");
  return RaiseTopLevel(def, ops);
}

}  // namespace
}  // namespace raise_v1

absl::Status RaiseV1ControlFlow(proto::GraphDef& file, const OpTable& ops) { return raise_v1::RaiseFile(file, ops); }

}  // namespace loopgrad::internal
