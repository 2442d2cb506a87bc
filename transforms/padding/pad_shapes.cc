#include "loopgrad/transforms/padding/pad_shapes.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/padding/padder.h"
#include "loopgrad/transforms/padding/tapes.h"

namespace loopgrad::internal {
namespace {

// Whether it makes a tensor whose shape depends on the data from some whose shapes do not.
bool LoosensShapes(const FuncGraph& graph, const Node& node, Assumptions assumptions) {
  if (node.typing == Typing::kDeferred || (assumptions == Assumptions::kNone && !Is(node, "Where"))) return false;
  const auto is_loose = [](const Type& type) { return type.is_tensor() && type.has_rank() && !type.is_fixed(); };
  const auto is_fixed = [&](Port input) { return graph.type(input).is_fixed(); };
  if (node.op->role == Role::kWhile) {
    return std::ranges::any_of(WhileOp(node).variables(), [&](const LoopVariable& variable) {
      return is_fixed(variable.initial) && is_loose(node.outputs[variable.index]);
    });
  }
  return Is(node, {"Where", "StridedSlice", "Slice", "Range", "Fill", "BroadcastTo", "PadV2", "Tile"}) &&
         is_loose(node.outputs[0]) && std::ranges::all_of(node.inputs, is_fixed);
}

}  // namespace

bool HasShapeToPad(const FuncGraph& function, Assumptions assumptions) {
  for (NodeId id = 0; id < function.size(); ++id) {
    const Node& node = function.node(id);
    const auto has_one = [&](const Function& body) { return HasShapeToPad(*body, assumptions); };
    if (LoosensShapes(function, node, assumptions) || std::ranges::any_of(node.functions(), has_one)) return true;
  }
  return false;
}

absl::StatusOr<PaddedFunction> PadShapes(const FuncGraph& function, PaddingOptions options) {
  const SpecializationCache cache;
  padding::PaddingJob job{options, padding::FindTapes(function)};
  const auto build = [&](const Tensors& arguments) {
    padding::Padder padder(job, function, *Context::Current().graph());
    padding::Helds given;
    for (const Tensor& argument : arguments) given.push_back(padding::Held::Plain(argument));
    Tensors results;
    for (const padding::Held& result : padder.Run(given)) results.push_back(padder.Cut(result));
    return results;
  };
  LG_ASSIGN_OR_RETURN(Function padded, TraceAlone(function.name(), function.argument_types(), build));
  return PaddedFunction{std::move(padded), job.may_start_again};
}

}  // namespace loopgrad::internal
