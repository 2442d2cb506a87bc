// Which of the NaNs and infinities that went into one op caused each that came out.

#ifndef LOOPGRAD_RUNTIME_ATTRIBUTION_H_
#define LOOPGRAD_RUNTIME_ATTRIBUTION_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/value.h"
#include "loopgrad/runtime/run_context.h"

namespace loopgrad::internal {

// For each element of an array, the number of its suspect, from 1. Of two that are guilty, the lower is named.
using Suspects = std::vector<int32_t>;
// For an element that is finite, or that the op itself made otherwise.
inline constexpr int32_t kNoSuspect = 0;

// One application of a node.
struct Evidence {
  const Node& node;
  // As they were before it ran, variables included.
  const Values& inputs;
  // Of a float array within those; null if it is finite.
  absl::FunctionRef<const Suspects*(const Array&)> suspects_of;
  int32_t suspect_count;
  // As FloatResults gave them.
  const std::vector<Array>& results;
};

// The suspects of each result. No op has a rule for this: the node runs again on changed inputs, with private
// variables.
absl::StatusOr<std::vector<Suspects>> Attribute(const Evidence& evidence, RunContext& context);

// The float arrays that a node may have made, once it has run: among its outputs, in the lists that it fills, and in
// the variable that it writes. `inputs` need only still hold their variables.
std::vector<Array> FloatResults(const Node& node, absl::Span<const Value> inputs, absl::Span<const Value> outputs);

// The arrays of floats within `values`, through any depth of lists, optionals and variables.
std::vector<Array> FloatArraysIn(absl::Span<const Value> values);

// `value` with `replace` applied to each of them. A variable becomes a new one, which nothing else sees.
absl::StatusOr<Value> ReplaceFloatArrays(const Value& value,
                                         absl::FunctionRef<absl::StatusOr<Array>(const Array&)> replace);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_ATTRIBUTION_H_
