#include "loopgrad/graph/rewriter.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

Tensors CopyNode(NodeId /*id*/, const Node& node, const Tensors& inputs) {
  return Reapply(node, inputs).all(std::max<int64_t>(std::ssize(node.outputs), 1));
}

Tensors CopyWithBodies(Node node, const Tensors& inputs,
                       absl::FunctionRef<absl::StatusOr<Function>(const FuncGraph& body, int index)> rewrite) {
  std::vector<Function> bodies = node.functions();
  for (int i = 0; i < std::ssize(bodies); ++i) {
    const absl::StatusOr<Function> body = rewrite(*bodies[i], i);
    if (!body.ok()) return {Tensor(body.status())};
    bodies[i] = *body;
  }
  node.set_functions(std::move(bodies));
  return CopyNode(kNoNode, node, inputs);
}

Rewriter::Rewriter(const FuncGraph& source, ControlEdges edges)
    : source_(source), edges_(edges), values_(source.size()), stand_ins_(source.size()) {}

void Rewriter::Bind(Port port, Tensor tensor) {
  values_[port.node].resize(source_.node(port.node).outputs.size());
  values_[port.node][port.index] = std::move(tensor);
}

void Rewriter::BindArguments(absl::Span<const Tensor> arguments) {
  for (int i = 0; i < source_.argument_count(); ++i) Bind(source_.argument(i), arguments[i]);
}

Tensors Rewriter::At(absl::Span<const Port> ports) const {
  Tensors tensors;
  tensors.reserve(ports.size());
  for (Port port : ports) {
    const Tensors& outputs = values_[port.node];
    tensors.push_back(port.index < std::ssize(outputs) ? outputs[port.index] : Tensor());
  }
  return tensors;
}

absl::Status Rewriter::Visit(absl::Span<const NodeId> nodes, RewriteRule rule) {
  Context& context = Context::Current();
  GraphBuilder* target = edges_ == ControlEdges::kKeep ? context.graph() : nullptr;
  Tensors callers = std::exchange(context.control_dependencies, {});
  const absl::Cleanup restore = [&, location = context.location] {
    context.control_dependencies = std::move(callers);
    context.location = location;
  };
  for (NodeId id : nodes) {
    const Node& node = source_.node(id);
    if (node.op->role == Role::kArgument) continue;
    context.location = node.location;
    context.control_dependencies.clear();
    for (NodeId before : node.control_inputs) {
      for (NodeId stand_in : stand_ins_[before])
        context.control_dependencies.push_back(TensorAt(*target, {stand_in, -1}));
    }
    const NodeId first = target ? target->size() : 0;
    Tensors outputs = rule(id, node, At(node.inputs));
    for (const Tensor& output : outputs) {
      if (output.defined()) LG_RETURN_IF_ERROR(output.status());
    }
    for (NodeId added = first; target && added < target->size(); ++added) {
      if (target->node(added).op->role != Role::kArgument) stand_ins_[id].push_back(added);
    }
    if (stand_ins_[id].empty()) {
      for (const Tensor& before : context.control_dependencies) stand_ins_[id].push_back(PortOf(before).node);
    }
    for (size_t i = 0; i < values_[id].size(); ++i) {
      if (values_[id][i].defined()) outputs[i] = values_[id][i];
    }
    values_[id] = std::move(outputs);
  }
  return absl::OkStatus();
}

std::vector<NodeId> OrderOf(const FuncGraph& graph, const std::vector<bool>& kept) {
  std::vector<NodeId> order = graph.Order();
  std::erase_if(order, [&](NodeId id) { return !kept[id]; });
  return order;
}

absl::StatusOr<Function> Rewriter::Build(const Outline& outline, absl::FunctionRef<absl::Status()> visit) {
  const std::shared_ptr<GraphBuilder> graph = GraphBuilder::Create(source_.name());
  Context context(graph.get());
  context.orders_state = false;
  for (int i = 0; i < source_.argument_count(); ++i) {
    const Port argument = source_.argument(i);
    if (outline.kept && !(*outline.kept)[argument.node]) continue;
    const Type& type = outline.argument_types ? (*outline.argument_types)[i] : source_.type(argument);
    Bind(argument, TensorAt(*graph, graph->AddArgument(type, source_.node(argument.node).name)));
  }
  LG_RETURN_IF_ERROR(visit());
  LG_RETURN_IF_ERROR(graph->status());
  LG_RETURN_IF_ERROR(graph->AddResults(At(outline.results.value_or(source_.results()))));
  graph->set_custom_gradient(source_.custom_gradient());
  return graph->Finish();
}

absl::StatusOr<Function> Rebuild(const FuncGraph& function, RewriteRule rule, const Outline& outline) {
  Rewriter rewriter(function);
  return rewriter.Build(outline, [&] {
    return rewriter.Visit(outline.kept ? OrderOf(function, *outline.kept) : function.Order(), rule);
  });
}

absl::StatusOr<Function> TraceAlone(std::string name, absl::Span<const Type> arguments,
                                    absl::FunctionRef<Tensors(const Tensors&)> build) {
  LG_ASSIGN_OR_RETURN(const auto graph, Trace(std::move(name), nullptr, arguments, build));
  return graph->Finish();
}

Tensors Inline(const FuncGraph& function, absl::Span<const Tensor> arguments) {
  Rewriter rewriter(function);
  rewriter.BindArguments(arguments);
  const absl::Status status = rewriter.Visit(OrderOf(function, function.NeededByResults()), CopyNode);
  return status.ok() ? rewriter.At(function.results()) : Tensors(function.results().size(), Tensor(status));
}

}  // namespace loopgrad::internal
