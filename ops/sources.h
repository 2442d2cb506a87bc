// Where a graph's values come from, and the names that they leave under.

#ifndef LOOPGRAD_OPS_SOURCES_H_
#define LOOPGRAD_OPS_SOURCES_H_

#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {
namespace internal {
Tensor ConstantFromMemory(DType dtype, const Shape& shape, const void* data, size_t count, bool borrow);

// For a template of the library's, whose own line would mean nothing in a message.
template <typename T>
Operand WithoutLine(const T& value) {
  if constexpr (std::same_as<T, Operand>) {
    return value;
  } else {
    return {value, std::source_location()};
  }
}
}  // namespace internal

// A value that each run feeds under `name`.
Tensor Placeholder(std::string_view name, DType dtype, const Shape& shape);

// A number or a list of integers, in its own dtype or in `dtype`.
Tensor Constant(const Operand& value);
Tensor Constant(const Operand& value, DType dtype);
// A copy of `values`, in row-major order.
template <Element T>
Tensor Constant(absl::Span<const T> values, const Shape& shape) {
  return internal::ConstantFromMemory(kDTypeOf<T>, shape, values.data(), values.size(), /*borrow=*/false);
}
template <Element T>
Tensor Constant(const std::vector<T>& values, const Shape& shape) {
  return Constant(absl::MakeConstSpan(values), shape);
}
template <Element T>
Tensor Constant(std::initializer_list<T> values, const Shape& shape) {
  return Constant(absl::Span<const T>(values), shape);
}
// The same without the copy. The memory is never written, and must outlive every tensor and graph that uses it.
template <Element T>
Tensor Borrow(absl::Span<const T> values, const Shape& shape) {
  return internal::ConstantFromMemory(kDTypeOf<T>, shape, values.data(), values.size(), /*borrow=*/true);
}

// `x` under exactly `name` (after any NameScope), to fetch it by. A name that is taken is an error.
Tensor Output(std::string_view name, const Operand& x);
// `x` from a node of its own, which can carry control dependencies.
Tensor Identity(const Operand& x);
// `x`, as a constant to every derivative.
Tensor StopGradient(const Operand& x);
// Fails the run with `message` unless the scalar `condition` holds. In a body it always runs; at the top level, give
// the result to ControlDependencies or run it as a target. Eagerly, the result carries the error.
Tensor Assert(const Operand& condition, std::string_view message);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_SOURCES_H_
