// NumPy's indexing: `x[i]`, `x(kAll, j)`, `x(Slice(1, -1), kNewAxis, 0)`.

#ifndef LOOPGRAD_OPS_ARRAY_INDEXING_H_
#define LOOPGRAD_OPS_ARRAY_INDEXING_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <source_location>
#include <utility>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

namespace internal {
struct SubscriptAccess;
}  // namespace internal

// In place of a bound of a Slice: as far as the axis goes.
inline constexpr std::nullopt_t kOpen = std::nullopt;

// Python's `start:stop:step`. Each is an integer or a scalar tensor, and a negative bound counts from the end.
// `Slice(1, kOpen)` is `1:`, and `Slice(kOpen, kOpen, -1)` is `::-1`.
class Slice {
 public:
  Slice(std::optional<Operand> start, std::optional<Operand> stop, Operand step = 1)
      : start_(std::move(start)), stop_(std::move(stop)), step_(std::move(step)) {}

 private:
  friend class Subscript;

  std::optional<Operand> start_;
  std::optional<Operand> stop_;
  Operand step_;
};

// Python's `:`, `None` and `...`.
enum AxisMark : uint8_t { kAll, kNewAxis, kEllipsis };

// What stands at one place between the brackets: a Slice, an AxisMark, or an integer or scalar tensor, which picks one
// index and drops the axis. A negative index counts from the end. For a tensor of indices, use Take.
class Subscript {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  // Each is implicit, so that the brackets need not name this class.
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Subscript(T index, std::source_location location = std::source_location::current())
      : index_(index), location_(location) {}
  Subscript(Tensor index, std::source_location location = std::source_location::current())
      : index_(std::move(index)), location_(location) {}
  Subscript(Slice slice, std::source_location location = std::source_location::current())
      : slice_(std::move(slice)), location_(location) {}
  Subscript(AxisMark mark, std::source_location location = std::source_location::current())
      : mark_(mark), location_(location) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Tensor;
  friend struct internal::SubscriptAccess;

  // That part of `x`; or, given `values`, all of `x` with those in its place.
  static Tensor Apply(const Tensor& x, absl::Span<const Subscript> subscripts, const Tensor& values = {});

  std::optional<Operand> index_;
  Slice slice_{kOpen, kOpen};
  AxisMark mark_ = kAll;
  std::source_location location_;
};

inline Tensor Tensor::operator[](const Subscript& index) const { return Subscript::Apply(*this, {index}); }

template <typename... Indices>
Tensor Tensor::operator()(const Subscript& first, const Indices&... others) const {
  return Subscript::Apply(*this, {first, others...});
}

// `size` elements of `x` along `axis` from the scalar `start` on, which must all lie inside it. Unlike that of
// `x[Slice(i, i + size)]`, its shape is known while the graph is built, though `start` is not.
Tensor Window(const Operand& x, const Operand& start, int64_t size, int axis = 0);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_ARRAY_INDEXING_H_
