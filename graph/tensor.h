// The one handle type of graphs, traced functions, eager code and derivative rules.

#ifndef LOOPGRAD_GRAPH_TENSOR_H_
#define LOOPGRAD_GRAPH_TENSOR_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <source_location>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/dtype.h"
#include "loopgrad/graph/shape.h"

namespace loopgrad {

class Subscript;

namespace internal {
struct TensorState;
struct TensorAccess;
}  // namespace internal

// A value computed at once, a result of a node in a graph, or the error of the op that failed to make it.
// It never changes, copies are cheap, and it may be shared between threads.
class Tensor {
 public:
  // No tensor at all. An op on it is an error.
  Tensor() = default;
  // A tensor that carries `error`, as will all that are computed from it.
  explicit Tensor(absl::Status error);

  // Whether this is anything but Tensor().
  bool defined() const { return state_ != nullptr; }
  // Whether it is defined and carries no error.
  bool ok() const;
  // The first error on the way to this tensor.
  absl::Status status() const;

  // The type of its elements.
  DType dtype() const;
  // As much of its shape as is known.
  Shape shape() const;
  // The name that fetches it from its graph; empty if it is in none.
  std::string name() const;

  // The elements of a computed tensor in row-major order, valid while it lives. `T` must match its dtype.
  template <Element T>
  absl::StatusOr<absl::Span<const T>> Data() const {
    absl::StatusOr<absl::Span<const std::byte>> bytes = Bytes(kDTypeOf<T>, /*single=*/false);
    if (!bytes.ok()) return bytes.status();
    return absl::Span<const T>(reinterpret_cast<const T*>(bytes->data()), bytes->size() / sizeof(T));
  }
  // The only element of a computed tensor. `T` must match its dtype.
  template <Element T>
  absl::StatusOr<T> Item() const {
    absl::StatusOr<absl::Span<const std::byte>> bytes = Bytes(kDTypeOf<T>, /*single=*/true);
    if (!bytes.ok()) return bytes.status();
    return *reinterpret_cast<const T*>(bytes->data());
  }

  // Its type, and its value, name or error.
  std::string ToString() const;

  // NumPy's indexing: `x[i]`, `x(Slice(1, -1), kNewAxis, 0)`.
  Tensor operator[](const Subscript& index) const;
  template <typename... Indices>
  Tensor operator()(const Subscript& first, const Indices&... others) const;

 private:
  friend struct internal::TensorAccess;

  absl::StatusOr<absl::Span<const std::byte>> Bytes(DType dtype, bool single) const;

  std::shared_ptr<const internal::TensorState> state_;
};

// What ops take: a tensor, a number, or a list of integers such as a shape. A number adopts the dtype of the other
// operands; alone it is bool, int32 or float64 (int64 and float32 if its C++ type is). It notes the caller's line.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  // Each is implicit, so that an op's call need not name this class.
  Operand(Tensor tensor, std::source_location location = std::source_location::current())
      : held_(std::move(tensor)), location_(location) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number, std::source_location location = std::source_location::current()) : location_(location) {
    if constexpr (std::floating_point<T>) {
      held_ = static_cast<double>(number);
      dtype_ = std::same_as<T, float> ? kFloat32 : kFloat64;
    } else {
      held_ = static_cast<int64_t>(number);
      dtype_ = std::same_as<T, bool> ? kBool : (sizeof(T) > sizeof(int32_t) ? kInt64 : kInt32);
    }
  }
  Operand(std::initializer_list<int64_t> integers, std::source_location location = std::source_location::current())
      : held_(std::vector<int64_t>(integers)), location_(location) {}
  Operand(std::vector<int64_t> integers, std::source_location location = std::source_location::current())
      : held_(std::move(integers)), location_(location) {}
  // NOLINTEND(google-explicit-constructor)

  // The tensor, or the numbers as a constant of their own dtype.
  Tensor tensor() const;

 private:
  friend struct internal::TensorAccess;

  std::variant<Tensor, double, int64_t, std::vector<int64_t>> held_;
  DType dtype_ = kInt32;
  std::source_location location_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAPH_TENSOR_H_
