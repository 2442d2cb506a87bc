#include "loopgrad/gradients/variable_flow.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Which variable a handle belongs to.
struct Handle {
  // The same for all the handles of one variable. Empty if that depends on the run.
  std::string variable;
  // Whether it came through a StopGradient, so that nothing read from it has a derivative.
  bool is_stopped = false;
};

// The port that the handle `port` is a copy of, through Identities and through bodies that only pass it on.
Port FirstHandle(const FuncGraph& graph, Port port);

// The handles of one use of a graph.
class Handles {
 public:
  // For the top level, or for a body that is being built.
  explicit Handles(const GraphBuilder& graph) : graph_(graph) {}
  // For `body`, which belongs to `owner`, a node of the graph of `outer`.
  Handles(const Handles& outer, const Node& owner, const GraphBuilder& body);

  Handle Of(Port port) const;

 private:
  Handle OfArgument(NodeId id) const;

  const GraphBuilder& graph_;
  absl::flat_hash_map<NodeId, Handle> arguments_;
};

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

bool HoldsFloats(const Type& type) { return type.is_resource() && type.is_differentiable(); }

bool MakesHandleInside(const Node& node, const std::string& name) {
  const auto makes_it = [&](const Node& inner) {
    return Is(inner, "VarHandleOp") && inner.outputs[0].variable() == name;
  };
  return std::ranges::any_of(node.functions(), [&](const Function& body) { return body->HasNode(makes_it); });
}

absl::Status CannotFollow(std::string_view why) {
  return Unimplemented("a derivative cannot follow a value through a variable here, as ", why);
}

// Goes through the nodes of one graph in their order.
class VariableFlow {
 public:
  VariableFlow(GraphBuilder& graph, Handles handles) : graph_(graph), handles_(std::move(handles)) {}

  // From now on, the derivative of what is read from the variable of `handle` goes to `source`. That is the value that
  // it holds, or a handle.
  void SetSource(Port handle, Tensor source) {
    sources_[VariableOf(handle)] = {std::move(source), graph_.type(handle).variable()};
  }
  // Only after SetSource.
  const Tensor& SourceOf(Port handle) const { return sources_.at(VariableOf(handle)).tensor; }
  std::string VariableOf(Port handle) const { return handles_.Of(handle).variable; }

  // A handle among the node's inputs for each variable of floats that it may write.
  absl::StatusOr<std::vector<int>> WrittenInputs(const Node& node) const {
    std::vector<int> written;
    const Effects effects = IsPure(node) ? Effects() : EffectsOf(graph_, node);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Type& type = graph_.type(node.inputs[i]);
      if (!HoldsFloats(type) || !effects.MayWrite(type.variable())) continue;
      const std::string variable = VariableOf(node.inputs[i]);
      if (variable.empty()) return CannotFollow("which variable it writes depends on the run");
      const auto is_same = [&](int earlier) { return VariableOf(node.inputs[earlier]) == variable; };
      if (std::ranges::none_of(written, is_same)) written.push_back(i);
    }
    return written;
  }

  // Links what the node reads, and makes what it leaves in the `written` variables their sources.
  absl::Status Visit(NodeId id, const std::vector<int>& written) {
    const Node& node = graph_.node(id);
    Context context(&graph_);
    context.orders_state = false;
    context.name_prefix = node.name + "/";
    if (!node.op->has(kIdentity | kWritesVariable)) LG_RETURN_IF_ERROR(LinkReads(id));
    if (written.empty()) return absl::OkStatus();
    if (node.op->is_control_flow() && !HasCustomGradient(node)) return CarryThroughBodies(id, written);
    if (!node.op->has(kWritesVariable)) return CannotFollow("its own derivative does not say what it writes");
    const Port handle = node.inputs[0];
    SetSource(handle, ValueAfterWrite(*node.op, TensorsAt(graph_, node.inputs), node.attrs,
                                      [&] { return ValueBefore(id, handle); }));
    return SourceOf(handle).status();
  }

 private:
  struct Source {
    Tensor tensor;
    std::string name;  // As types give it, so it may be empty.
  };

  absl::Status LinkReads(NodeId id) {
    Node node = graph_.node(id);
    for (const auto& [variable, source] : sources_) {
      if (MakesHandleInside(node, source.name)) {
        return CannotFollow(Text("its body makes a handle of its own for ", Quoted(source.name)));
      }
    }
    for (Port& input : node.inputs) {
      if (!HoldsFloats(graph_.type(input))) continue;
      LG_ASSIGN_OR_RETURN(input, Linked(input));
    }
    return node.inputs == graph_.node(id).inputs ? absl::OkStatus() : graph_.Replace(id, std::move(node));
  }

  absl::StatusOr<Port> Linked(Port port) {
    const Handle handle = handles_.Of(port);
    const std::string& name = graph_.type(port).variable();
    const auto may_be_written = [&](const auto& entry) {
      const Source& source = entry.second;
      return TypeOf(source.tensor).is_tensor() && (name.empty() || source.name.empty() || source.name == name);
    };
    if (handle.variable.empty() && std::ranges::any_of(sources_, may_be_written)) {
      return CannotFollow("which variable it reads depends on the run");
    }
    const auto found = sources_.find(handle.variable);
    if (handle.is_stopped || found == sources_.end()) return port;
    const Tensor& source = found->second.tensor;
    if (GraphOf(source) == &graph_ && PortOf(source) == port) return port;
    const Attrs link = {{std::string(kVariableLinkAttr), true}};
    return graph_.Import(ApplyOp("IdentityN", {TensorAt(graph_, port), source}, link, "link")[0]);
  }

  // What the variable holds when the node `id` starts.
  Tensor ValueBefore(NodeId id, Port handle) {
    const auto found = sources_.find(VariableOf(handle));
    Tensor source = found == sources_.end() ? TensorAt(graph_, handle) : found->second.tensor;
    if (!TypeOf(source).is_resource()) return source;
    const Attrs attrs = {{"dtype", graph_.type(handle).element().dtype()}, {std::string(kEarlyReadAttr), true}};
    Tensor read = ApplyOp("ReadVariableOp", {source}, attrs, "before")[0];
    if (!read.ok()) return read;
    for (NodeId before : graph_.node(id).control_inputs) graph_.AddControlInput(PortOf(read).node, before);
    graph_.AddControlInput(id, PortOf(read).node);
    return read;
  }

  // Gives the node one more operand and one more output for each of the `written` variables.
  absl::Status CarryThroughBodies(NodeId id, const std::vector<int>& written) {
    Tensors values;
    for (int i : written) values.push_back(ValueBefore(id, graph_.node(id).inputs[i]));
    LG_RETURN_IF_ERROR(FirstError(values));
    Node node = graph_.node(id);
    const int count = static_cast<int>(node.outputs.size());
    std::vector<Function> bodies = node.functions();
    for (int b = 0; b < std::ssize(bodies); ++b) {
      const std::shared_ptr<GraphBuilder> body = GraphBuilder::CopyOf(*bodies[b]);
      VariableFlow inside(*body, Handles(handles_, node, *body));
      std::vector<Port> handles;
      for (size_t k = 0; k < written.size(); ++k) {
        handles.push_back(body->argument(*ControlOp(node).OperandIndex(written[k])));
        inside.SetSource(handles[k], TensorAt(*body, body->AddArgument(TypeOf(values[k]).WithoutSymbols(), "held")));
      }
      const bool is_condition = ControlOp(node).IsCondition(b);
      if (is_condition && !body->effects().written.empty()) return CannotFollow("its condition writes one");
      if (!is_condition) LG_RETURN_IF_ERROR(inside.VisitBody(handles));
      bodies[b] = body->Finish();
    }
    for (const Tensor& value : values) node.inputs.push_back(PortOf(value));
    node.set_functions(std::move(bodies));
    LG_RETURN_IF_ERROR(graph_.Replace(id, std::move(node)));
    for (int k = 0; k < std::ssize(written); ++k) {
      SetSource(graph_.node(id).inputs[written[k]], TensorAt(graph_, {id, count + k}));
    }
    return absl::OkStatus();
  }

  // Adds the last value of each of the `carried` variables to the results.
  absl::Status VisitBody(const std::vector<Port>& carried) {
    if (std::ranges::any_of(carried, [&](Port handle) { return VariableOf(handle).empty(); })) {
      return CannotFollow("which variable it writes changes from trip to trip");
    }
    for (NodeId id : graph_.Order()) {
      const absl::StatusOr<std::vector<int>> written = WrittenInputs(graph_.node(id));
      const absl::Status status = written.ok() ? Visit(id, *written) : written.status();
      if (!status.ok()) return NodeError(graph_.node(id), {}, status);
    }
    // The cotangent of a handle that a loop passes on must not go through the links on its way.
    std::vector<Port> results = graph_.results();
    for (Port& result : results) {
      if (HoldsFloats(graph_.type(result))) result = FirstHandle(graph_, result);
    }
    for (Port handle : carried) results.push_back(PortOf(SourceOf(handle)));
    graph_.set_results(std::move(results));
    return absl::OkStatus();
  }

  GraphBuilder& graph_;
  Handles handles_;
  std::map<std::string, Source> sources_;
};

// The graph in which a derivative is asked for, where a tape may have missed writes or begun to watch late.
class OutermostFlow {
 public:
  OutermostFlow(GraphBuilder& graph, const Watching* watching)
      : graph_(graph), watching_(watching), flow_(graph, Handles(graph)) {}

  // Returns what stands for `x` once all nodes have been visited.
  const Tensor* Watch(const Tensor& x) {
    const bool is_handle = GraphOf(x) == &graph_ && TypeOf(x).is_resource();
    const Handle handle = is_handle ? Handles(graph_).Of(PortOf(x)) : Handle();
    if (handle.variable.empty() || handle.is_stopped) return &x;
    const Watched first{TensorAt(graph_, FirstHandle(graph_, PortOf(x))),
                        watching_ ? watching_->watched_from(PortOf(x)) : 0};
    Watched& watched = watched_.try_emplace(handle.variable, first).first->second;
    flow_.SetSource(PortOf(x), watched.source);
    return &watched.source;
  }

  absl::Status Visit(NodeId id) {
    LG_ASSIGN_OR_RETURN(const std::vector<int> written, flow_.WrittenInputs(graph_.node(id)));
    const bool is_recorded = watching_ == nullptr || watching_->is_recorded(id);
    if (is_recorded) LG_RETURN_IF_ERROR(flow_.Visit(id, written));
    const Context context(&graph_);
    for (int i : written) {
      const Port handle = graph_.node(id).inputs[i];
      const Tensor first = TensorAt(graph_, FirstHandle(graph_, handle));
      const auto watched = watched_.find(flow_.VariableOf(handle));
      if (watched != watched_.end() && id < watched->second.from) {
        watched->second.source = is_recorded ? Identity(flow_.SourceOf(handle)) : first;
        flow_.SetSource(handle, watched->second.source);
      } else if (!is_recorded) {
        flow_.SetSource(handle, watched == watched_.end() ? first : StopGradient(first));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Watched {
    Tensor source;
    NodeId from;
  };

  GraphBuilder& graph_;
  const Watching* watching_;
  VariableFlow flow_;
  std::map<std::string, Watched> watched_;
};

}  // namespace

absl::StatusOr<Tensors> FollowVariables(GraphBuilder& graph, const std::vector<NodeId>& roots, Tensors xs,
                                        const Watching* watching) {
  OutermostFlow flow(graph, watching);
  std::vector<const Tensor*> sources;
  for (const Tensor& x : xs) sources.push_back(flow.Watch(x));
  const std::vector<bool> needed = graph.Needed(roots);
  for (NodeId id : graph.Order()) {
    if (!needed[id]) continue;
    if (const absl::Status status = flow.Visit(id); !status.ok()) return NodeError(graph.node(id), {}, status);
  }
  for (size_t i = 0; i < xs.size(); ++i) xs[i] = *sources[i];
  return xs;
}

}  // namespace loopgrad::internal
