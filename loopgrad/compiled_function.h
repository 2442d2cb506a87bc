// Machine code that reads and writes the caller's own memory.

#ifndef LOOPGRAD_COMPILED_FUNCTION_H_
#define LOOPGRAD_COMPILED_FUNCTION_H_

#include <cstddef>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/dtype.h"

namespace loopgrad {

class CompiledFunction;

namespace internal {
struct CompiledState;
absl::StatusOr<CompiledFunction> MakeCompiledFunction(CompiledState state);

// Elements that lie side by side.
template <typename Range>
concept Contiguous = requires(Range& range) {
  { std::begin(range) } -> std::contiguous_iterator;
};

template <typename Void>
class BasicBuffer {
 public:
  // NOLINTBEGIN(google-explicit-constructor, bugprone-forwarding-reference-overload)
  template <typename T>
    requires Element<std::remove_cvref_t<T>>
  BasicBuffer(T&& number) : BasicBuffer(&number, 1) {}
  template <Contiguous Range>
  BasicBuffer(Range&& numbers) : BasicBuffer(std::data(numbers), std::size(numbers)) {}
  // NOLINTEND(google-explicit-constructor, bugprone-forwarding-reference-overload)

 private:
  friend class loopgrad::CompiledFunction;

  template <typename T>
  BasicBuffer(T* data, size_t size) : data_(data), size_(size), dtype_(kDTypeOf<std::remove_const_t<T>>) {}

  Void* data_;
  size_t size_;
  DType dtype_;
};
}  // namespace internal

// The caller's memory for one tensor that a run reads, in row-major order: a number, or an array, vector or span.
using InputBuffer = internal::BasicBuffer<const void>;
// The same for one that it fills.
using OutputBuffer = internal::BasicBuffer<void>;

// A function for fixed shapes, from JitFunction::Compile or Session::Compile, to call from an inner loop. Copies share
// it, and any number of threads may run it.
class CompiledFunction {
 public:
  // No output may overlap another buffer, and no tape records the run. After the first runs it allocates nothing,
  // unless it has a timeout or falls back on the interpreter. After an error the outputs may hold anything.
  absl::Status Run(absl::Span<const InputBuffer> inputs, absl::Span<const OutputBuffer> outputs) const;

 private:
  friend absl::StatusOr<CompiledFunction> internal::MakeCompiledFunction(internal::CompiledState state);

  explicit CompiledFunction(std::shared_ptr<const internal::CompiledState> state) : state_(std::move(state)) {}

  std::shared_ptr<const internal::CompiledState> state_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_COMPILED_FUNCTION_H_
