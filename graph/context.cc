#include "loopgrad/graph/context.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/out_of_memory.h"

namespace loopgrad::internal {
namespace {

thread_local Context* innermost = nullptr;

// The build puts this before the name of each of the library's files.
bool IsLibraryCode(const std::source_location& location) {
  return std::string_view(location.file_name()).starts_with("<loopgrad>/");
}

// The dtype that the numbers given for operand `index` take; kNoDType for their own.
DType AdoptedDType(const Signature& signature, absl::Span<const Operand> operands, int index) {
  const int count = static_cast<int>(operands.size());
  const Signature::Argument* argument = signature.InputAt(index, count);
  if (argument == nullptr || argument->is_list) return kNoDType;
  if (argument->type_attr.empty()) return argument->dtype;
  DType widest = TensorAccess::OwnDType(operands[index]);
  bool alone = true;
  for (int i = 0; i < count; ++i) {
    if (i == index || signature.InputAt(i, count)->type_attr != argument->type_attr) continue;
    if (const Tensor* tensor = TensorAccess::AsTensor(operands[i])) return tensor->dtype();
    const DType other = TensorAccess::OwnDType(operands[i]);
    if (IsFloat(other) != IsFloat(widest) ? IsFloat(other) : SizeOf(other) > SizeOf(widest)) widest = other;
    alone = false;
  }
  if (!argument->Takes(widest) && argument->admits(kFloat64)) return kFloat64;
  return alone ? kNoDType : widest;
}

// Gives `node` its name, its inputs and its control inputs in `graph`.
absl::Status Connect(GraphBuilder& graph, Node& node, absl::Span<const Tensor> inputs) {
  if (graph.finished()) {
    return NodeError(
        node, {},
        InvalidArgument("uses a tensor that has escaped from the body ", Quoted(graph.name()), "; return it instead"));
  }
  const Context& context = Context::Current();
  node.name = context.name_prefix + (node.name.empty() ? node.op->name : node.name);
  node.inputs.clear();
  for (const Tensor& input : inputs) {
    absl::StatusOr<Port> port = graph.Import(input);
    if (!port.ok()) return NodeError(node, {}, port.status());
    node.inputs.push_back(*port);
  }
  node.control_inputs.clear();
  for (const Tensor& before : context.control_dependencies) {
    if (before.defined()) LG_RETURN_IF_ERROR(before.status());
    // Eager ops have run, and a body starts only after all that its loop waits for.
    if (GraphOf(before) == &graph) node.control_inputs.push_back(PortOf(before).node);
  }
  return absl::OkStatus();
}

absl::StatusOr<NodeId> AddNode(GraphBuilder& graph, Node node, absl::Span<const Tensor> inputs) {
  LG_RETURN_IF_ERROR(Connect(graph, node, inputs));
  return Context::Current().orders_state ? graph.AddInProgramOrder(std::move(node)) : graph.Add(std::move(node));
}

Results ResultsOf(GraphBuilder& graph, NodeId id) {
  Tensors outputs = OutputsOf(graph, id);
  Tensor node = outputs.empty() ? TensorAt(graph, {id, -1}) : outputs[0];
  return Results(std::move(outputs), std::move(node));
}

}  // namespace

Context::Context(GraphBuilder* graph)
    : graph_(graph ? graph->shared_from_this() : nullptr), outer_(std::exchange(innermost, this)) {}

Context::~Context() { innermost = outer_; }

Context& Context::Current() {
  if (innermost == nullptr) {
    thread_local Context outermost(nullptr);
    innermost = &outermost;
  }
  return *innermost;
}

NamePrefix::NamePrefix(std::string_view name)
    : context_(Context::Current()), outer_length_(context_.name_prefix.size()) {
  if (!name.empty()) context_.name_prefix += Text(name, "/");
}

NamePrefix::~NamePrefix() { context_.name_prefix.resize(outer_length_); }

GraphBuilder* TargetGraph(absl::Span<const Tensor> operands) {
  if (GraphBuilder* graph = Context::Current().graph()) return graph;
  for (const Tensor& operand : operands) {
    if (GraphBuilder* graph = GraphOf(operand)) return graph;
  }
  return nullptr;
}

std::source_location UserLocation(absl::Span<const Operand> operands) {
  for (const Operand& operand : operands) {
    const std::source_location& location = TensorAccess::Location(operand);
    if (location.line() != 0 && !IsLibraryCode(location)) return location;
  }
  return {};
}

Tensors AsCaptured(Tensors tensors) {
  if (GraphBuilder* graph = Context::Current().graph()) {
    for (Tensor& tensor : tensors) tensor = graph->AsCaptured(tensor);
  }
  return tensors;
}

Results Apply(const OpDef& op, absl::Span<const Operand> operands, Attrs attrs, std::string_view name) {
  const std::source_location location = UserLocation(operands);
  absl::InlinedVector<Tensor, 4> inputs;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (const Tensor* tensor = TensorAccess::AsTensor(operands[i])) {
      inputs.push_back(*tensor);
      continue;
    }
    inputs.push_back(TensorAccess::Materialize(operands[i], AdoptedDType(op.signature, operands, i)));
    if (!inputs[i].ok()) inputs[i] = Tensor(NodeError({.op = &op, .location = location}, {}, inputs[i].status()));
  }
  return ApplyToTensors(op, inputs, std::move(attrs), name, location);
}

Results ApplyToTensors(const OpDef& op, absl::Span<const Tensor> inputs, Attrs attrs, std::string_view name,
                       SourceLine location) {
  GraphBuilder* graph = TargetGraph(inputs);
  absl::Status status = FirstError(inputs);
  if (!std::ranges::all_of(inputs, &Tensor::defined)) status = NodeError({.op = &op, .location = location}, {}, status);
  if (graph == nullptr) {
    return status.ok() ? RunAtOnce(op, inputs, std::move(attrs), location.in_this_program()) : Results(status);
  }
  const auto add_node = [&] {
    if (location.line() == 0) location = Context::Current().location;
    return AddNode(*graph, {.name = std::string(name), .op = &op, .attrs = std::move(attrs), .location = location},
                   inputs);
  };
  const absl::StatusOr<NodeId> id = status.ok() ? CatchOutOfMemory(add_node) : status;
  if (!id.ok()) {
    if (!graph->finished()) graph->RecordError(id.status());
    return Results(id.status());
  }
  return ResultsOf(*graph, *id);
}

Tensor Fail(const absl::Status& error) {
  if (GraphBuilder* graph = Context::Current().graph()) graph->RecordError(error);
  return Tensor(error);
}

absl::StatusOr<std::shared_ptr<GraphBuilder>> Trace(std::string name, GraphBuilder* parent,
                                                    absl::Span<const Type> arguments,
                                                    absl::FunctionRef<Tensors(const Tensors&)> build) {
  std::shared_ptr<GraphBuilder> graph = GraphBuilder::Create(std::move(name), parent);
  const Context context(graph.get());
  Tensors tensors;
  for (const Type& type : arguments) tensors.push_back(TensorAt(*graph, graph->AddArgument(type)));
  const Tensors results = build(tensors);
  LG_RETURN_IF_ERROR(graph->status());
  LG_RETURN_IF_ERROR(graph->AddResults(results));
  return graph;
}

Results Reapply(const Node& node, absl::Span<const Tensor> inputs) {
  GraphBuilder* graph = TargetGraph(inputs);
  if (graph == nullptr || graph->finished() || !FirstError(inputs).ok()) {
    return ApplyToTensors(*node.op, inputs, node.attrs, node.name, node.location);
  }
  Node copy = node;
  if (const absl::Status status = Connect(*graph, copy, inputs); !status.ok()) return Results(Fail(status).status());
  return ResultsOf(*graph, graph->AddOrDefer(std::move(copy)));
}

}  // namespace loopgrad::internal
