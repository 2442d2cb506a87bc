// Seeing values while a graph runs.

#ifndef LOOPGRAD_OPS_STATE_PRINTING_H_
#define LOOPGRAD_OPS_STATE_PRINTING_H_

#include <string_view>

#include "absl/types/span.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad {

namespace internal {
Tensor PrintLine(std::string_view format, absl::Span<const Operand> values);
}  // namespace internal

// Writes `format` and a line break to the standard error, with the next of `values` in the place of each "{}". Lines
// come in the order in which the program wrote them. In a body it always runs; at the top level, give the result to
// ControlDependencies or run it as a target. The result has no value, but carries any error.
template <typename... Values>
Tensor Print(std::string_view format, const Values&... values) {
  return internal::PrintLine(format, {internal::WithoutLine(values)...});
}

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_STATE_PRINTING_H_
