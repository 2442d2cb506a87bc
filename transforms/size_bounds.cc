#include "loopgrad/transforms/size_bounds.h"

#include <algorithm>

#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// A size takes few steps, and this keeps the search short.
constexpr int kMaxSteps = 5;
// So does the largest of some labels, through the running count that numbered them.
constexpr int kMaxStepsToLabels = 10;

// Of all the elements of a tensor of integers. Both ends count.
struct Span {
  Dim least;
  Dim most;
};

Span Hull(Span a, Span b) { return {Smaller(a.least, b.least), Larger(a.most, b.most)}; }

// Its ends are unknown if the ops that made the tensor do not tell.
Span SpanOf(const FuncGraph& graph, Port port, int steps) {
  const Type& type = graph.type(port);
  if (type.dtype() == kBool) return {0, 1};
  if (!IsInteger(type.dtype()) || !type.is_fixed() || type.element_count() == 0 || steps == 0) return {};
  if (const std::optional<Dims> values = type.fixed_values()) {
    Span span = {values->front(), values->front()};
    for (Dim value : *values) span = Hull(span, {value, value});
    return span;
  }
  const Node& node = graph.node(port.node);
  const auto of_input = [&](int i) { return SpanOf(graph, node.inputs[i], steps - 1); };
  Span span;
  if (Is(node, {"Cast", "GatherV2", "Max", "Reshape", "StridedSlice"})) span = of_input(0);
  if (Is(node, "ConcatV2") && node.inputs.size() == 3) span = Hull(of_input(0), of_input(1));
  if (Is(node, "AddV2")) {
    const Span a = of_input(0);
    const Span b = of_input(1);
    span = {a.least + b.least, a.most + b.most};
  }
  if (Is(node, "Cumsum")) {
    const Span term = of_input(0);
    if (term.least == 0) span = {0, term.most * (type.element_count() - (node.attrs.Bool("exclusive") ? 1 : 0))};
  }
  // Any other may have wrapped round.
  return FitsInInt32(span.least) && FitsInInt32(span.most) ? span : Span();
}

bool HoldsSizes(const Type& type) {
  const std::optional<Dims> values = type.fixed_values();
  return values && std::ranges::all_of(*values, [](Dim value) { return IsAtMost(0, value); });
}

// The type of `port`, with the bounds as its values.
std::optional<Type> AtMost(const FuncGraph& graph, Port port, absl::FunctionRef<Dim(Dim)> most, int steps) {
  if (Type own = graph.type(port).MapDims(most); HoldsSizes(own)) return own;
  if (graph.type(port).element_count() == 1) {
    const Span span = SpanOf(graph, port, kMaxStepsToLabels);
    if (IsAtMost(0, span.least)) return graph.type(port).WithValues({span.most});
  }
  // The results of these grow with their inputs, so the bounds of those give theirs.
  const Node& node = graph.node(port.node);
  if (steps == 0 || !Is(node, {"AddV2", "Cast", "ConcatV2", "Maximum", "Pack", "Reshape"})) return std::nullopt;
  Types inputs;
  for (Port input : node.inputs) {
    const std::optional<Type> bound =
        graph.type(input).is_fixed() ? AtMost(graph, input, most, steps - 1) : std::nullopt;
    if (!bound) return std::nullopt;
    inputs.push_back(*bound);
  }
  Attrs attrs = node.attrs;
  const absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, inputs, attrs);
  return inferred.ok() && HoldsSizes(inferred->outputs[0]) ? std::optional(inferred->outputs[0]) : std::nullopt;
}

}  // namespace

std::optional<Dims> BoundsOfSizes(const FuncGraph& graph, Port port, absl::FunctionRef<Dim(Dim)> most) {
  const std::optional<Type> bounds = AtMost(graph, port, most, kMaxSteps);
  return bounds ? bounds->fixed_values() : std::nullopt;
}

}  // namespace loopgrad::internal
