// Dense values.

#ifndef LOOPGRAD_GRAPH_ARRAY_H_
#define LOOPGRAD_GRAPH_ARRAY_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal {

// A row-major tensor of a dense dtype. Copies share their elements, so write only to one that is_unique().
class Array {
 public:
  // Holds nothing; only for assigning to.
  Array() = default;
  Array(const Array& other) : buffer_(other.buffer_), dtype_(other.dtype_), size_(other.size_), sizes_(other.sizes_) {
    if (buffer_) buffer_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Array(Array&& other) noexcept
      : buffer_(std::exchange(other.buffer_, nullptr)),
        dtype_(other.dtype_),
        size_(other.size_),
        sizes_(std::move(other.sizes_)) {}
  Array& operator=(Array other) noexcept {
    std::swap(buffer_, other.buffer_);
    dtype_ = other.dtype_;
    size_ = other.size_;
    sizes_ = std::move(other.sizes_);
    return *this;
  }
  ~Array() {
    if (buffer_) Release();
  }

  // Uninitialised elements. Fails if the sizes are negative or absurd, or pass the memory limit.
  static absl::StatusOr<Array> Allocate(DType dtype, absl::Span<const int64_t> sizes);
  static absl::StatusOr<Array> Zeros(DType dtype, absl::Span<const int64_t> sizes);
  // A copy of as many elements at `data` as `sizes` has.
  static absl::StatusOr<Array> Copy(DType dtype, absl::Span<const int64_t> sizes, const void* data);
  // Uninitialised elements in the dtype and sizes of `other`. Not valid() if Allocate would fail.
  static Array Like(const Array& other);
  // The dtype and sizes of `other` without any elements, so it is not valid().
  static Array Hollow(const Array& other) { return {other.dtype_, other.sizes_, other.size_, nullptr}; }
  // A view of memory that outlives it. It is never unique, so it is never written.
  static Array Borrow(DType dtype, absl::Span<const int64_t> sizes, const void* data);
  // The same for memory that lives as long as `owner`, which it keeps.
  static Array Share(DType dtype, absl::Span<const int64_t> sizes, const void* data, std::shared_ptr<void> owner);
  // One number, converted to `dtype`.
  static Array Scalar(DType dtype, double value);
  // A few integers, as many as `sizes` has, converted to `dtype`.
  static Array FromInts(DType dtype, absl::Span<const int64_t> sizes, absl::Span<const int64_t> values);

  // False if it was default-constructed or moved from, or is hollow.
  bool valid() const { return buffer_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Sizes& sizes() const { return sizes_; }
  int rank() const { return static_cast<int>(sizes_.size()); }
  int64_t dim(int axis) const { return sizes_[axis]; }
  // The number of elements.
  int64_t size() const { return size_; }
  size_t bytes() const { return size_ * SizeOf(dtype_); }
  // Static, with the values if they are few and not floats.
  Type type() const;

  const std::byte* raw() const { return buffer_->data; }
  std::byte* raw() { return buffer_->data; }
  template <typename T>
  const T* data() const {
    return reinterpret_cast<const T*>(raw());
  }
  template <typename T>
  T* data() {
    return reinterpret_cast<T*>(raw());
  }
  template <typename T>
  absl::Span<const T> flat() const {
    // In braces, these two would be the elements of a span of bools.
    return absl::MakeConstSpan(data<T>(), size_);
  }
  template <typename T>
  absl::Span<T> flat() {
    return absl::MakeSpan(data<T>(), size_);
  }

  // Element `i` of an integer or bool array.
  int64_t IntAt(int64_t i) const;
  // Every element of an integer or bool array.
  Sizes Ints() const;
  // Element `i` of any array, or its real part.
  double DoubleAt(int64_t i) const;

  // The same elements under other sizes, which must have as many.
  Array Reshaped(absl::Span<const int64_t> sizes) const&;
  Array Reshaped(absl::Span<const int64_t> sizes) &&;

  // Whether nothing else sees these elements.
  bool is_unique() const {
    return buffer_->owned_bytes >= 0 && buffer_->references.load(std::memory_order_acquire) == 1;
  }
  // Copies the elements unless is_unique().
  absl::Status MakeUnique();

  // As in "[[1, 2], [3, 4]]", each number with the digits that read back to it, and "..." past `max_elements`.
  std::string ToString(int64_t max_elements = 16) const;

  // Compares dtypes, sizes and bits.
  friend bool operator==(const Array& a, const Array& b);

 private:
  static constexpr int64_t kBorrowed = -1;
  // The owner lies after the Buffer.
  static constexpr int64_t kShared = -2;

  struct Buffer {
    std::atomic<int64_t> references;
    int64_t owned_bytes;  // Or kBorrowed or kShared.
    std::byte* data;
  };

  Array(DType dtype, absl::Span<const int64_t> sizes, int64_t size, Buffer* buffer)
      : buffer_(buffer), dtype_(dtype), size_(size), sizes_(sizes.begin(), sizes.end()) {}
  static Buffer* NewBuffer(int64_t bytes);
  void Release();

  Buffer* buffer_ = nullptr;
  DType dtype_ = kFloat32;
  int64_t size_ = 0;
  Sizes sizes_;
};

// The strides, in elements, of a row-major tensor.
Sizes RowMajorStrides(absl::Span<const int64_t> sizes);

// Whether an array of floats has neither a NaN nor an infinity.
bool AllFinite(const Array& array);

// An array seen as lines along one axis. Element k of line i is at `Start(i) + k * stride`. Lines are numbered in
// row-major order of the other axes.
struct AxisLines {
  // `axis` must be in range, and may be negative.
  AxisLines(const Array& x, int64_t axis) {
    if (axis < 0) axis += x.rank();
    length = x.dim(static_cast<int>(axis));
    for (int inner = x.rank() - 1; inner > axis; --inner) stride *= x.dim(inner);
    count = length == 0 ? 0 : x.size() / length;
  }

  int64_t Start(int64_t line) const { return line / stride * stride * length + line % stride; }

  int64_t count = 0;
  int64_t length = 0;
  int64_t stride = 1;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_ARRAY_H_
