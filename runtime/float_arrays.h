// The arrays of floats within values, through any depth of lists, optionals and variables.

#ifndef LOOPGRAD_RUNTIME_FLOAT_ARRAYS_H_
#define LOOPGRAD_RUNTIME_FLOAT_ARRAYS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal {

std::vector<Array> FloatArraysIn(absl::Span<const Value> values);

// `value` with `replace` applied to each of them. A variable becomes a new one, which nothing else sees.
absl::StatusOr<Value> ReplaceFloatArrays(const Value& value,
                                         absl::FunctionRef<absl::StatusOr<Array>(const Array&)> replace);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_FLOAT_ARRAYS_H_
