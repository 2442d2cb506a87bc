#include "loopgrad/gradients/handles.h"

#include <algorithm>
#include <optional>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// The argument that `body` returns as its result i.
std::optional<int> ReturnedArgument(const FuncGraph& body, int i) {
  return body.ArgumentIndex(FirstHandle(body, body.results()[i]).node);
}

// The argument that output i of a node with bodies is in every run.
std::optional<int> PassedArgument(const Node& node, int i) {
  if (node.op->role == Role::kWhile)
    return ReturnedArgument(*WhileOp(node).body(), i) == i ? std::optional(i) : std::nullopt;
  const std::vector<Function> bodies = node.functions();
  const std::optional<int> first = ReturnedArgument(*bodies[0], i);
  const auto agrees = [&](const Function& body) { return ReturnedArgument(*body, i) == first; };
  return std::all_of(bodies.begin() + 1, bodies.end(), agrees) ? first : std::nullopt;
}

}  // namespace

Port FirstHandle(const FuncGraph& graph, Port port) {
  for (;;) {
    port = graph.SkipIdentities(port);
    const Node& node = graph.node(port.node);
    const std::optional<int> passed = node.op->is_control_flow() ? PassedArgument(node, port.index) : std::nullopt;
    if (!passed) return port;
    port = ControlOp(node).operands()[*passed];
  }
}

Handles::Handles(const Handles& outer, const Node& owner, const GraphBuilder& body) : graph_(body) {
  for (int i = 0; i < body.argument_count(); ++i) {
    if (!body.type(body.argument(i)).is_resource()) continue;
    const bool changes = owner.op->role == Role::kWhile && !PassedArgument(owner, i);
    arguments_[body.arguments()[i]] = changes ? Handle() : outer.Of(ControlOp(owner).operands()[i]);
  }
}

Handle Handles::Of(Port port) const {
  bool is_stopped = false;
  const auto stops = [](const Node& node) { return Is(node, {"StopGradient", "PreventGradient"}); };
  for (port = FirstHandle(graph_, port); stops(graph_.node(port.node)); is_stopped = true) {
    port = FirstHandle(graph_, graph_.node(port.node).inputs[0]);
  }
  const Node& source = graph_.node(port.node);
  Handle handle;
  if (source.op->role == Role::kArgument) handle = OfArgument(port.node);
  if (source.op->role == Role::kPlaceholder) handle.variable = Text("placeholder ", source.name);
  if (Is(source, "VarHandleOp")) handle.variable = Text("variable ", graph_.type(port).variable());
  handle.is_stopped |= is_stopped;
  return handle;
}

Handle Handles::OfArgument(NodeId id) const {
  if (const auto given = arguments_.find(id); given != arguments_.end()) return given->second;
  const auto capture = std::ranges::find(graph_.captures(), id, &GraphBuilder::Capture::argument);
  if (capture != graph_.captures().end()) return Handles(*graph_.parent()).Of(capture->outer);
  // Eager variables may share a name. A traced function gets each through one argument.
  return {Text("argument ", id, " of ", graph_.name())};
}

}  // namespace loopgrad::internal
