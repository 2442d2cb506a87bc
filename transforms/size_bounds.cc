#include "loopgrad/transforms/size_bounds.h"

#include <algorithm>

#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// A size takes few steps, and this keeps the search short.
constexpr int kMaxSteps = 5;

bool HoldsSizes(const Type& type) {
  const std::optional<Dims> values = type.fixed_values();
  return values && std::ranges::all_of(*values, [](Dim value) { return IsAtMost(0, value); });
}

// The type of `port`, with the bounds as its values.
std::optional<Type> AtMost(const FuncGraph& graph, Port port, absl::FunctionRef<Dim(Dim)> most, int steps) {
  if (Type own = graph.type(port).MapDims(most); HoldsSizes(own)) return own;
  // The results of these grow with their inputs, so the bounds of those give theirs.
  const Node& node = graph.node(port.node);
  if (steps == 0 || !Is(node, {"AddV2", "Cast", "ConcatV2", "Maximum", "Reshape"})) return std::nullopt;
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
