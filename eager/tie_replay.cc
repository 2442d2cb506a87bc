// The derivative at a tie depends on the code that uses the vectors, which a rule for one op cannot see. So the entries
// that follow a tie are traced into a graph, and differentiated there.

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/eager/history.h"
#include "loopgrad/eager/traced_function.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/effects.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

// What a tensor is computed from, of the tied values and their vectors.
struct Descent {
  bool has_values = false;
  bool has_vectors = false;
  // Whether values were taken out or moved, other than by a gather.
  bool is_rearranged = false;
  // The indices of the gathers that picked from the values alone, or from the vectors alone.
  std::vector<Array> picks;
};

bool Rearranges(const Entry& entry) {
  const OpDef& op = *entry.op;
  if (Is(op, "StridedSlice")) return entry.attrs().Int("shrink_axis_mask") != 0;
  const bool has_constant = std::ranges::count(entry.inputs, TensorId{0}, &Entry::Input::id) > 0;
  return PlacesOperands(op) || Is(op, {"TopKV2", "Unpack"}) ||
         (has_constant && Is(op, {"MatMul", "BatchMatMulV2", "Einsum"}));
}

// Nothing if the entry combines values with vectors that were not picked alike.
std::optional<Descent> DescentOf(const Entry& entry, absl::flat_hash_map<TensorId, Descent>& known) {
  Descent all;
  std::vector<Descent> values;
  std::vector<Descent> vectors;
  for (const Entry::Input& input : entry.inputs) {
    const Descent& descent = known[input.id];
    all.has_values |= descent.has_values;
    all.has_vectors |= descent.has_vectors;
    if (descent.has_values != descent.has_vectors) (descent.has_values ? values : vectors).push_back(descent);
  }
  for (const Descent& value : values) {
    const auto differs = [&](const Descent& vector) { return value.is_rearranged || value.picks != vector.picks; };
    if (std::ranges::any_of(vectors, differs)) return std::nullopt;
  }
  if (all.has_values == all.has_vectors) return all;
  // A single value beside whole ones is only their scale or shift.
  const std::vector<Descent>& alone = all.has_values ? values : vectors;
  const auto whole = std::ranges::find(alone, false, &Descent::is_rearranged);
  Descent descent = whole == alone.end() ? alone[0] : *whole;
  descent.is_rearranged |= all.has_values && Rearranges(entry);
  if (Is(*entry.op, {"GatherV2", "GatherNd"})) descent.picks.push_back(ValueOf(InputOf(entry.inputs[1]))->array());
  return descent;
}

// The graph cannot tell how the program came by an order, and so whether each value still meets its own vector once the
// tie has parted. It does if both stay in their places, or are gathered by the same indices. Each entry has an op.
bool KeepsValuesWithVectors(absl::Span<const Entry* const> entries) {
  absl::flat_hash_map<TensorId, Descent> known;
  for (const Entry* entry : std::views::reverse(entries)) {
    const std::optional<Descent> descent = DescentOf(*entry, known);
    if (!descent) return false;
    for (size_t i = 0; i < entry->outputs.size(); ++i)
      known[entry->outputs[i].id] =
          IsSpectral(*entry->op) ? Descent{.has_values = i == 0, .has_vectors = i > 0} : *descent;
  }
  return true;
}

}  // namespace

bool ShouldReplay(absl::Span<const Entry* const> entries) {
  const auto is_vectors = [](const Entry::Input& input) {
    const Entry* maker = input.producer;
    return maker && maker->follows_tie && maker->op && IsSpectral(*maker->op) && !maker->outputs.empty() &&
           input.id != maker->outputs[0].id;
  };
  const auto reads_vectors = [&](const Entry* entry) { return std::ranges::any_of(entry->inputs, is_vectors); };
  const auto is_repeatable = [](const Entry* entry) {
    return entry->op && IsPure({.op = entry->op, .attrs = entry->attrs()});
  };
  return std::ranges::any_of(entries, reads_vectors) && std::ranges::all_of(entries, is_repeatable) &&
         KeepsValuesWithVectors(entries);
}

std::vector<const Entry::Input*> InputsFromOutside(absl::Span<const Entry* const> entries) {
  absl::flat_hash_set<TensorId> known = {0};
  std::vector<const Entry::Input*> inputs;
  for (const Entry* entry : std::views::reverse(entries)) {
    for (const Entry::Input& input : entry->inputs) {
      if (known.insert(input.id).second) inputs.push_back(&input);
    }
    for (const Entry::Output& output : entry->outputs) known.insert(output.id);
  }
  return inputs;
}

Tensors Replay(absl::Span<const Entry* const> entries, absl::Span<const TensorId> ys, absl::Span<const TensorId> xs,
               absl::FunctionRef<Tensors(const Tensors& ys, const Tensors& xs)> derive) {
  const auto build = [&](const Tensors& /*arguments*/) {
    absl::flat_hash_map<TensorId, Tensor> copies;
    for (const Entry::Input* input : InputsFromOutside(entries)) copies[input->id] = Identity(InputOf(*input));
    for (const Entry* entry : std::views::reverse(entries)) {
      Tensors inputs;
      for (const Entry::Input& input : entry->inputs)
        inputs.push_back(input.id == 0 ? InputOf(input) : copies[input.id]);
      const Results outputs = ApplyToTensors(*entry->op, inputs, entry->attrs(), {}, entry->location);
      for (int i = 0; i < std::ssize(entry->outputs); ++i) copies[entry->outputs[i].id] = outputs[i];
    }
    const auto copies_of = [&](absl::Span<const TensorId> ids) {
      Tensors tensors;
      for (TensorId id : ids) tensors.push_back(copies[id]);
      return tensors;
    };
    return derive(copies_of(ys), copies_of(xs));
  };
  const absl::StatusOr<Closure> closure = TraceClosure(build, Tensors(), InterpreterBackend());
  return closure.ok() ? closure->Call({}) : Tensors{Tensor(closure.status())};
}

}  // namespace loopgrad::internal
