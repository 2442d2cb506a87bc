#include "loopgrad/formats/npy.h"

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "loopgrad/formats/file.h"
#include "loopgrad/formats/npy_header.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "arrays are copied to and from files as they are");

using Kind = NpyHeader::Kind;

DType NarrowestDType(const NpyHeader& header) {
  if (header.kind == Kind::kBool) return kBool;
  if (header.kind == Kind::kFloat) return header.item_bytes <= 4 ? kFloat32 : kFloat64;
  return header.item_bytes < 4 || (header.item_bytes == 4 && header.kind == Kind::kSigned) ? kInt32 : kInt64;
}

absl::Status CheckKind(Kind kind, DType dtype) {
  if (kind == Kind::kBool ? dtype == kBool : (kind == Kind::kFloat ? IsFloat(dtype) : IsNumeric(dtype))) {
    return absl::OkStatus();
  }
  const char* held = kind == Kind::kBool ? "bools" : (kind == Kind::kFloat ? "floats" : "integers");
  return InvalidArgument("it holds ", held, ", which do not convert to ", dtype);
}

// Bools never are, as a file may have any byte for true.
bool IsLaidOutAs(const NpyHeader& header, DType dtype) {
  return header.kind == (IsFloat(dtype) ? Kind::kFloat : Kind::kSigned) && header.item_bytes == SizeOf(dtype) &&
         !header.big_endian && !header.fortran_order;
}

double HalfFromBits(uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 0x1f);
  const auto fraction = static_cast<double>(bits & 0x3ff);
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
  return bits >> 15 ? -magnitude : magnitude;
}

double FloatFromBits(uint64_t bits, size_t bytes) {
  if (bytes == sizeof(double)) return std::bit_cast<double>(bits);
  return bytes == sizeof(float) ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : HalfFromBits(bits);
}

int64_t SignedFromBits(uint64_t bits, size_t bytes) {
  const size_t unused = 64 - 8 * bytes;
  return static_cast<int64_t>(bits << unused) >> unused;
}

template <typename T, typename Wide>
absl::Status Narrow(Wide value, T& element) {
  element = static_cast<T>(value);
  bool fits = true;
  if constexpr (std::floating_point<T>) {
    fits = std::isinf(element) == std::isinf(value);
  } else if constexpr (!std::same_as<T, bool>) {
    fits = std::in_range<T>(value);
  }
  return fits ? absl::OkStatus() : InvalidArgument("it holds ", value, ", which does not fit in ", kDTypeOf<T>);
}

template <typename T>
absl::Status DecodeElement(const NpyHeader& header, const char* item, T& element) {
  uint64_t bits = 0;
  for (size_t i = 0; i < header.item_bytes; ++i) {
    bits = bits << 8 | static_cast<unsigned char>(item[header.big_endian ? i : header.item_bytes - 1 - i]);
  }
  if constexpr (std::floating_point<T>) {
    if (header.kind == Kind::kFloat) return Narrow(FloatFromBits(bits, header.item_bytes), element);
  }
  if (header.kind == Kind::kSigned) return Narrow(SignedFromBits(bits, header.item_bytes), element);
  return Narrow(bits, element);
}

// Visits the file's elements in row-major order.
class Cursor {
 public:
  explicit Cursor(const NpyHeader& header) {
    if (!header.fortran_order) return;
    int64_t stride = 1;
    for (int64_t size : header.sizes) {
      if (size > 1) axes_.insert(axes_.begin(), {.size = size, .stride = stride});
      stride *= size;
    }
  }

  // The place in the file of the current element.
  int64_t place() const { return place_; }

  void Advance() {
    if (axes_.empty()) ++place_;
    for (Axis& axis : axes_) {
      place_ += axis.stride;
      if (++axis.index < axis.size) return;
      place_ -= axis.stride * std::exchange(axis.index, 0);
    }
  }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
    int64_t index = 0;
  };

  std::vector<Axis> axes_;  // The last axis first; none if the file is in row-major order.
  int64_t place_ = 0;
};

template <typename T>
absl::Status DecodeElements(const NpyHeader& header, std::string_view data, absl::Span<T> elements) {
  if (elements.empty()) return absl::OkStatus();
  Cursor cursor(header);
  for (T& element : elements) {
    LG_RETURN_IF_ERROR(DecodeElement(header, &data[cursor.place() * header.item_bytes], element));
    cursor.Advance();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Array> DecodeNpy(std::string_view bytes, DType dtype) {
  LG_ASSIGN_OR_RETURN(const NpyHeader header, ConsumeNpyHeader(bytes));
  if (dtype == kNoDType) dtype = NarrowestDType(header);
  LG_RETURN_IF_ERROR(CheckKind(header.kind, dtype));
  if (IsLaidOutAs(header, dtype)) return Array::Copy(dtype, header.sizes, bytes.data());
  LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(dtype, header.sizes));
  LG_RETURN_IF_ERROR(Dispatch(dtype, [&]<typename T> { return DecodeElements(header, bytes, array.flat<T>()); }));
  return array;
}

absl::StatusOr<Array> ReadNpyFile(const std::string& path, DType dtype) {
  LG_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<Array> array = DecodeNpy(bytes, dtype);
  if (!array.ok()) return WithContext(array.status(), Text("cannot read ", Quoted(path)));
  return array;
}

std::string EncodeNpy(const Array& array) {
  std::string bytes = NpyHeaderFor(array.dtype(), array.sizes());
  bytes.append(array.data<char>(), array.bytes());
  return bytes;
}

OutputFile NpyFile(std::string path, const Array& array) {
  return {std::move(path), NpyHeaderFor(array.dtype(), array.sizes()), {array.data<char>(), array.bytes()}};
}

}  // namespace loopgrad::internal
