// The derivative at a tie depends on the code that uses the vectors, which a rule for one op cannot see. So the entries
// that follow a tie are traced into a graph, and differentiated there.

#include <algorithm>
#include <functional>
#include <ranges>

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

// What a tensor is computed from.
enum Descent : uint8_t { kNeither = 0, kValues = 1, kVectors = 2 };

// The graph cannot tell how indices were found, and so whether values and vectors still belong together once the tie
// has parted. They do if both were picked by the same ones.
bool PicksValuesAndVectorsAlike(absl::Span<const Entry* const> entries) {
  absl::flat_hash_map<TensorId, int> descents;
  std::vector<Array> of_values;
  std::vector<Array> of_vectors;
  for (const Entry* entry : std::views::reverse(entries)) {
    int descent = kNeither;
    for (const Entry::Input& input : entry->inputs) descent |= descents[input.id];
    if (descent == kValues && Is(*entry->op, "TopKV2")) return false;
    if ((descent == kValues || descent == kVectors) && Is(*entry->op, {"GatherV2", "GatherNd"}))
      (descent == kValues ? of_values : of_vectors).push_back(ValueOf(InputOf(entry->inputs[1]))->array());
    for (size_t i = 0; i < entry->outputs.size(); ++i)
      descents[entry->outputs[i].id] = !IsSpectral(*entry->op) ? descent : i == 0 ? kValues : kVectors;
  }
  const auto holds = [](const std::vector<Array>& all, const std::vector<Array>& some) {
    return std::ranges::all_of(some, [&](const Array& indices) { return std::ranges::count(all, indices) > 0; });
  };
  return holds(of_values, of_vectors) && holds(of_vectors, of_values);
}

}  // namespace

bool NeedsReplay(absl::Span<const Entry* const> entries) {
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
         PicksValuesAndVectorsAlike(entries);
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
