#include "loopgrad/graph/array.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <new>
#include <numeric>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/memory.h"

namespace loopgrad::internal {
namespace {

// Arrays of at least this many bytes start on a cache line.
constexpr int64_t kCacheLine = 64;
// Smaller arrays are not counted, so making one cannot fail. Lists count their own slots.
constexpr int64_t kLargestUncounted = 64;

template <typename T>
void AppendNumber(T value, std::string& text) {
  if constexpr (std::same_as<T, bool>) {
    text += value ? "true" : "false";
  } else if constexpr (IsComplex(kDTypeOf<T>)) {
    AppendNumber(value.real(), text);
    if (!std::signbit(value.imag()) || std::isnan(value.imag())) text += '+';
    AppendNumber(value.imag(), text);
    text += 'j';
  } else if (std::isnan(value)) {
    text += "nan";
  } else {
    std::array<char, 32> digits;
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  }
}

// Appends the part of `array` from `axis` inward that starts at element `next`. False once `limit` is reached.
bool AppendNested(const Array& array, int axis, int64_t limit, int64_t& next, std::string& text) {
  if (axis == array.rank()) {
    DispatchDense(array.dtype(), [&]<typename T> { AppendNumber(array.data<T>()[next++], text); });
    return true;
  }
  text += '[';
  bool whole = true;
  for (int64_t i = 0; whole && i < array.dim(axis); ++i) {
    if (i > 0) text += ", ";
    if (next >= limit) text += "...";
    whole = next < limit && AppendNested(array, axis + 1, limit, next, text);
  }
  text += ']';
  return whole;
}

}  // namespace

Array::Buffer* Array::NewBuffer(int64_t bytes) {
  const int64_t slack = bytes >= kCacheLine ? kCacheLine : 0;
  void* block = std::malloc(sizeof(Buffer) + slack + bytes);
  // Callers count on a small array as they do on any small object.
  if (block == nullptr && bytes <= kLargestUncounted) throw std::bad_alloc();
  if (block == nullptr) return nullptr;
  std::byte* data = static_cast<std::byte*>(block) + sizeof(Buffer);
  if (slack > 0) data += -reinterpret_cast<uintptr_t>(data) % kCacheLine;
  return new (block) Buffer{1, bytes, data};
}

void Array::Release() {
  if (buffer_->references.load(std::memory_order_acquire) > 1 &&
      buffer_->references.fetch_sub(1, std::memory_order_acq_rel) > 1) {
    return;
  }
  if (buffer_->owned_bytes > kLargestUncounted) RefundMemory(buffer_->owned_bytes);
  if (buffer_->owned_bytes == kShared) std::destroy_at(reinterpret_cast<std::shared_ptr<void>*>(buffer_ + 1));
  std::free(buffer_);
}

absl::StatusOr<Array> Array::Allocate(DType dtype, absl::Span<const int64_t> sizes) {
  LG_ASSIGN_OR_RETURN(const int64_t size, CountElements(sizes));
  const auto bytes = static_cast<int64_t>(size * SizeOf(dtype));
  const int64_t counted = bytes > kLargestUncounted ? bytes : 0;
  if (counted > 0) LG_RETURN_IF_ERROR(ChargeMemory(counted));
  Buffer* buffer = NewBuffer(bytes);
  if (buffer == nullptr) {
    RefundMemory(counted);
    return absl::ResourceExhaustedError(Text("out of memory for ", bytes, " bytes"));
  }
  return Array(dtype, sizes, size, buffer);
}

Array Array::Like(const Array& other) {
  const auto bytes = static_cast<int64_t>(other.bytes());
  if (bytes > kLargestUncounted) return Allocate(other.dtype_, other.sizes_).value_or(Array());
  return {other.dtype_, other.sizes_, other.size_, NewBuffer(bytes)};
}

absl::StatusOr<Array> Array::Zeros(DType dtype, absl::Span<const int64_t> sizes) {
  LG_ASSIGN_OR_RETURN(Array array, Allocate(dtype, sizes));
  std::memset(array.raw(), 0, array.bytes());
  return array;
}

absl::StatusOr<Array> Array::Copy(DType dtype, absl::Span<const int64_t> sizes, const void* data) {
  LG_ASSIGN_OR_RETURN(Array array, Allocate(dtype, sizes));
  if (array.size() > 0) std::memcpy(array.raw(), data, array.bytes());
  return array;
}

Array Array::Borrow(DType dtype, absl::Span<const int64_t> sizes, const void* data) {
  Buffer* buffer = NewBuffer(0);
  buffer->owned_bytes = kBorrowed;
  if (data != nullptr) buffer->data = const_cast<std::byte*>(static_cast<const std::byte*>(data));
  return {dtype, sizes, std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()), buffer};
}

Array Array::Share(DType dtype, absl::Span<const int64_t> sizes, const void* data, std::shared_ptr<void> owner) {
  Buffer* buffer = NewBuffer(sizeof owner);
  new (buffer + 1) std::shared_ptr<void>(std::move(owner));
  buffer->owned_bytes = kShared;
  if (data != nullptr) buffer->data = const_cast<std::byte*>(static_cast<const std::byte*>(data));
  return {dtype, sizes, std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()), buffer};
}

Array Array::Scalar(DType dtype, double value) {
  Array array(dtype, {}, 1, NewBuffer(SizeOf(kComplex128)));
  DispatchDense(dtype, [&]<typename T> { *array.data<T>() = static_cast<T>(value); });
  return array;
}

Array Array::FromInts(DType dtype, absl::Span<const int64_t> sizes, absl::Span<const int64_t> values) {
  const auto bytes = static_cast<int64_t>(values.size() * SizeOf(dtype));
  Array array(dtype, sizes, std::ssize(values), NewBuffer(bytes));
  if (!array.valid()) throw std::bad_alloc();
  array.buffer_->owned_bytes = std::min(bytes, kLargestUncounted);
  DispatchDense(dtype, [&]<typename T> {
    std::ranges::transform(values, array.data<T>(), [](int64_t value) { return static_cast<T>(value); });
  });
  return array;
}

Type Array::type() const {
  Type type = Type::Tensor(dtype_, ToDims(sizes_));
  return !CarriesValues(dtype_) || size_ > Type::kMaxKnownValues ? type : type.WithValues(ToDims(Ints()));
}

int64_t Array::IntAt(int64_t i) const {
  if (dtype_ == kBool) return data<bool>()[i];
  return DispatchWhole(dtype_, [&]<typename T> { return static_cast<int64_t>(data<T>()[i]); });
}

Sizes Array::Ints() const {
  Sizes values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = IntAt(i);
  return values;
}

double Array::DoubleAt(int64_t i) const {
  return DispatchDense(dtype_, [&]<typename T> { return static_cast<double>(std::real(data<T>()[i])); });
}

Array Array::Reshaped(absl::Span<const int64_t> sizes) const& { return Array(*this).Reshaped(sizes); }

Array Array::Reshaped(absl::Span<const int64_t> sizes) && {
  return {dtype_, sizes, size_, std::exchange(buffer_, nullptr)};
}

absl::Status Array::MakeUnique() {
  if (is_unique()) return absl::OkStatus();
  LG_ASSIGN_OR_RETURN(*this, Copy(dtype_, sizes_, raw()));
  return absl::OkStatus();
}

std::string Array::ToString(int64_t max_elements) const {
  if (size_ == 0) return "[]";
  std::string text;
  int64_t next = 0;
  AppendNested(*this, 0, max_elements, next, text);
  return text;
}

bool operator==(const Array& a, const Array& b) {
  return a.dtype_ == b.dtype_ && a.sizes_ == b.sizes_ &&
         (a.buffer_ == b.buffer_ || std::memcmp(a.raw(), b.raw(), a.bytes()) == 0);
}

Sizes RowMajorStrides(absl::Span<const int64_t> sizes) {
  Sizes strides(sizes.size());
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  return strides;
}

bool AllFinite(const Array& array) {
  return DispatchFloat(array.dtype(), [&]<typename T> {
    return std::ranges::all_of(array.flat<T>(), [](T x) { return std::isfinite(x); });
  });
}

}  // namespace loopgrad::internal
