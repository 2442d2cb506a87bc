#include "loopgrad/graph/effects.h"

#include <algorithm>

#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {
namespace {

// Nothing is known of a foreign op, but one that no result reads can only be there for its effects.
bool OwnEffects(const Node& node) {
  return node.op->has(kHasEffects | kWritesVariable) || (node.op->role == Role::kForeign && node.outputs.empty());
}

}  // namespace

bool Effects::MayWrite(const std::string& variable) const {
  return variable.empty() ? !written.empty() : written.contains(variable) || written.contains("");
}

void Effects::Add(const Effects& other) {
  reads_state |= other.reads_state;
  has_effects |= other.has_effects;
  unrepeatable |= other.unrepeatable;
  is_ordered |= other.is_ordered;
  written.insert(other.written.begin(), other.written.end());
}

Effects EffectsOf(const FuncGraph& graph, const Node& node) {
  Effects effects{.reads_state = node.op->has(kReadsState),
                  .has_effects = OwnEffects(node),
                  .is_ordered = node.op->has(kIsOrdered)};
  const bool on_variable = !node.inputs.empty() && graph.type(node.inputs[0]).is_resource();
  effects.unrepeatable = node.op->role == Role::kForeign || (effects.reads_state && !on_variable);
  if (node.op->has(kWritesVariable)) effects.written.insert(graph.type(node.inputs[0]).variable());
  for (const Function& function : node.functions()) effects.Add(function->effects());
  return effects;
}

bool IsPure(const Node& node) {
  return !node.op->has(kReadsState) && !OwnEffects(node) &&
         std::ranges::all_of(node.functions(), [](const Function& f) { return f->effects().is_pure(); });
}

bool HasEffects(const Node& node) {
  return OwnEffects(node) ||
         std::ranges::any_of(node.functions(), [](const Function& f) { return f->effects().has_effects; });
}

}  // namespace loopgrad::internal
