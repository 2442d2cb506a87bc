#include "loopgrad/graph/verify.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {
namespace {

template <typename... Pieces>
absl::Status Broken(const Pieces&... pieces) {
  return absl::InternalError(Text(pieces...));
}

bool Exists(const FuncGraph& graph, NodeId id) { return id >= 0 && id < graph.size(); }

bool Exists(const FuncGraph& graph, Port port) {
  return Exists(graph, port.node) && port.index >= 0 && port.index < std::ssize(graph.node(port.node).outputs);
}

absl::Status CheckReferences(const FuncGraph& graph) {
  const auto exists = [&](auto reference) { return Exists(graph, reference); };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (graph.Find(node.name) != id) return Broken(node.Describe(), ": its name is not its own");
    if (!std::ranges::all_of(node.inputs, exists)) return Broken(node.Describe(), ": an input does not exist");
    if (!std::ranges::all_of(node.control_inputs, exists)) {
      return Broken(node.Describe(), ": a control input does not exist");
    }
  }
  return std::ranges::all_of(graph.results(), exists) ? absl::OkStatus() : Broken("a result does not exist");
}

absl::Status CheckArguments(const FuncGraph& graph) {
  std::vector<int> mentions(graph.size());
  for (NodeId id : graph.arguments()) {
    if (!Exists(graph, id)) return Broken("an argument does not exist");
    ++mentions[id];
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (mentions[id] != (graph.node(id).op->role == Role::kArgument ? 1 : 0)) {
      return Broken(graph.node(id).Describe(), ": it is listed ", mentions[id], " times among the arguments");
    }
  }
  return absl::OkStatus();
}

// Order() puts a node before one that it needs only where it closes a cycle.
absl::Status CheckAcyclic(const FuncGraph& graph) {
  std::vector<bool> done(graph.size());
  const auto is_done = [&](NodeId id) -> bool { return done[id]; };
  for (NodeId id : graph.Order()) {
    const Node& node = graph.node(id);
    if (!std::ranges::all_of(node.inputs, is_done, &Port::node) || !std::ranges::all_of(node.control_inputs, is_done)) {
      return Broken(node.Describe(), ": it lies on a cycle");
    }
    done[id] = true;
  }
  return absl::OkStatus();
}

// How closely two types must agree. Either may know more than the other, as a node keeps its types when it is replaced.
enum class Match : uint8_t { kDTypes, kShapes };

absl::Status CheckAgree(std::string_view what, absl::Span<const Type> found, absl::Span<const Type> wanted,
                        Match match) {
  if (found.size() != wanted.size()) return Broken("there are ", found.size(), " ", what, "s, not ", wanted.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i].dtype() == kNoDType || wanted[i].dtype() == kNoDType) continue;
    if (found[i].dtype() != wanted[i].dtype() || (match == Match::kShapes && !Merge(found[i], wanted[i]))) {
      return Broken(what, " ", i, " is ", found[i], ", not ", wanted[i]);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFits(const FuncGraph& body, bool is_condition, const Node& node, absl::Span<const Type> inputs) {
  if (!body.finished()) return Broken("it is not finished");
  const bool is_branch = node.op->role == Role::kIf || node.op->role == Role::kCase;
  const Match match = node.typing == Typing::kDeferred ? Match::kDTypes : Match::kShapes;
  const std::vector<Type> arguments = body.argument_types();
  LG_RETURN_IF_ERROR(CheckAgree("argument", arguments, inputs.subspan(is_branch ? 1 : 0), match));
  const std::vector<Type> results = body.types(body.results());
  if (is_condition) return results.size() == 1 ? absl::OkStatus() : Broken("it has ", results.size(), " results");
  if (node.op->role == Role::kWhile) LG_RETURN_IF_ERROR(CheckAgree("result", results, arguments, match));
  // A branch that is known not to be taken has no say in the node's shapes.
  return CheckAgree("result", results, node.outputs, is_branch ? Match::kDTypes : match);
}

absl::Status CheckBound(const Node& node, absl::Span<const Type> inputs) {
  Attrs bound = node.attrs;
  LG_RETURN_IF_ERROR(node.op->signature.Bind(DTypesOf(inputs), bound));
  for (const auto& [name, value] : bound) {
    if (node.attrs.Find(name) == nullptr) return Broken("it has no attribute ", Quoted(name));
  }
  return absl::OkStatus();
}

absl::Status CheckOutputs(const Node& node, absl::Span<const Type> inputs) {
  Attrs attrs = node.attrs;
  const absl::StatusOr<Inferred> fresh = InferOutputs(*node.op, inputs, attrs);
  if (!fresh.ok()) return node.typing == Typing::kDeferred ? absl::OkStatus() : fresh.status();
  return CheckAgree("output", node.outputs, fresh->outputs, Match::kShapes);
}

class Verifier {
 public:
  absl::Status CheckGraph(const FuncGraph& graph) {
    if (!seen_.insert(&graph).second) return absl::OkStatus();
    LG_RETURN_IF_ERROR(CheckReferences(graph));
    LG_RETURN_IF_ERROR(CheckArguments(graph));
    LG_RETURN_IF_ERROR(CheckAcyclic(graph));
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      if (absl::Status status = CheckNode(graph, node); !status.ok()) return WithContext(status, node.Describe());
    }
    if (!graph.custom_gradient()) return absl::OkStatus();
    return WithContext(CheckGraph(*graph.custom_gradient()), "its custom gradient");
  }

 private:
  absl::Status CheckNode(const FuncGraph& graph, const Node& node) {
    if (node.op->role == Role::kArgument || node.op->role == Role::kForeign) return absl::OkStatus();
    const std::vector<Type> inputs = graph.types(node.inputs);
    LG_RETURN_IF_ERROR(CheckBound(node, inputs));
    // Inference would type the bodies anew, rather than check those that are there.
    return node.op->is_control_flow() ? CheckBodies(node, inputs) : CheckOutputs(node, inputs);
  }

  absl::Status CheckBodies(const Node& node, absl::Span<const Type> inputs) {
    const std::vector<Function> bodies = node.functions();
    for (size_t i = 0; i < bodies.size(); ++i) {
      absl::Status status = CheckGraph(*bodies[i]);
      if (status.ok()) status = CheckFits(*bodies[i], node.op->role == Role::kWhile && i == 0, node, inputs);
      if (!status.ok()) return WithContext(status, Text("function ", Quoted(bodies[i]->name())));
    }
    return absl::OkStatus();
  }

  absl::flat_hash_set<const FuncGraph*> seen_;
};

}  // namespace

absl::Status Verify(const FuncGraph& graph) { return Verifier().CheckGraph(graph); }

}  // namespace loopgrad::internal
