#include "loopgrad/formats/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal {
namespace {

// The part of a file that says what its data is.
struct NpyHeader {
  // The values are NumPy's letters.
  enum class Kind : char { kBool = 'b', kSigned = 'i', kUnsigned = 'u', kFloat = 'f', kComplex = 'c' };

  Kind kind = Kind::kFloat;
  size_t item_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Sizes sizes;
};

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;
constexpr size_t kDataAlignment = 64;

absl::Status Malformed() { return InvalidArgument("its .npy header is malformed"); }

absl::Status ParseDescription(std::string_view description, NpyHeader& header) {
  std::string_view code = description;
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  for (std::string_view known : {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"}) {
    if (code != known) continue;
    header.kind = static_cast<NpyHeader::Kind>(code[0]);
    std::from_chars(code.begin() + 1, code.end(), header.item_bytes);
    return absl::OkStatus();
  }
  return InvalidArgument("its dtype is ", Quoted(description),
                         ", not bool, an integer, or a real or complex float with parts of up to 64 bits");
}

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class DictionaryParser {
 public:
  explicit DictionaryParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<NpyHeader> Parse() {
    if (!Take("{")) return Malformed();
    std::vector<std::string_view> keys;
    while (!Take("}")) {
      const std::optional<std::string_view> key = String();
      if (!key || std::ranges::count(keys, *key) > 0 || !Take(":")) return Malformed();
      LG_RETURN_IF_ERROR(Entry(*key));
      keys.push_back(*key);
      if (!Take(",") && !At("}")) return Malformed();
    }
    SkipSpace();
    if (keys.size() != 3 || !rest_.empty()) return Malformed();
    return header_;
  }

 private:
  absl::Status Entry(std::string_view key) {
    if (key == "shape") return Tuple();
    if (key == "fortran_order") {
      header_.fortran_order = Take("True");
      return header_.fortran_order || Take("False") ? absl::OkStatus() : Malformed();
    }
    if (key != "descr") return Malformed();
    if (At("[")) return InvalidArgument("it holds records, not numbers");
    const std::optional<std::string_view> description = String();
    return description ? ParseDescription(*description, header_) : Malformed();
  }

  absl::Status Tuple() {
    if (!Take("(")) return Malformed();
    while (!Take(")")) {
      if (header_.sizes.size() == kMaxRank) return InvalidArgument("it has more than ", kMaxRank, " dimensions");
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), header_.sizes.emplace_back());
      if (error != std::errc()) return Malformed();
      rest_.remove_prefix(end - rest_.begin());
      Take("L");  // Python 2 marks long integers.
      if (!Take(",") && !At(")")) return Malformed();
    }
    return absl::OkStatus();
  }

  std::optional<std::string_view> String() {
    if (!At("'") && !At("\"")) return std::nullopt;
    const size_t end = rest_.find(rest_[0], 1);
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view content = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return content;
  }

  void SkipSpace() {
    while (!rest_.empty() && absl::ascii_isspace(rest_[0])) rest_.remove_prefix(1);
  }

  bool At(std::string_view token) {
    SkipSpace();
    return rest_.starts_with(token);
  }

  bool Take(std::string_view token) {
    if (!At(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view rest_;
  NpyHeader header_;
};

// Removes the magic, the version, the length and the dictionary from `bytes`, and returns the last.
absl::StatusOr<std::string_view> ConsumeDictionary(std::string_view& bytes) {
  if (bytes.starts_with("PK"))
    return InvalidArgument("it is an .npz archive; give it that extension, and name one of its arrays");
  if (!bytes.starts_with(kMagic)) return InvalidArgument("it is not a .npy file");
  const auto truncated = [] { return InvalidArgument("it ends inside its .npy header"); };
  if (bytes.size() == kMagic.size()) return truncated();
  const int version = static_cast<unsigned char>(bytes[kMagic.size()]);
  if (version < 1 || version > 3) return InvalidArgument("it is of the unknown .npy version ", version);

  const size_t length_start = kMagic.size() + kVersionBytes;
  const size_t start = length_start + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  if (bytes.size() < start) return truncated();
  size_t length = 0;
  for (size_t i = start; i-- > length_start;) length = length << 8 | static_cast<unsigned char>(bytes[i]);
  if (bytes.size() - start < length) return truncated();
  const std::string_view dictionary = bytes.substr(start, length);
  bytes.remove_prefix(start + length);
  return dictionary;
}

// Parses the header and removes it from `bytes`. Fails unless exactly the data that it promises is left.
absl::StatusOr<NpyHeader> ConsumeNpyHeader(std::string_view& bytes) {
  LG_ASSIGN_OR_RETURN(const std::string_view dictionary, ConsumeDictionary(bytes));
  LG_ASSIGN_OR_RETURN(NpyHeader header, DictionaryParser(dictionary).Parse());
  LG_ASSIGN_OR_RETURN(const int64_t count, CountElements(header.sizes));
  if (const size_t promised = count * header.item_bytes; promised != bytes.size()) {
    return InvalidArgument("its shape, ", ToString(header.sizes), ", takes ", promised, " bytes of data, but it has ",
                           bytes.size());
  }
  return header;
}

NpyHeader::Kind KindOf(DType dtype) {
  using enum NpyHeader::Kind;
  if (IsInexact(dtype)) return IsFloat(dtype) ? kFloat : kComplex;
  if (IsWhole(dtype)) return IsUnsigned(dtype) ? kUnsigned : kSigned;
  return NpyHeader::Kind::kBool;
}

// The bytes before the data of a little-endian array in C order.
std::string NpyHeaderFor(DType dtype, absl::Span<const int64_t> sizes) {
  const std::string kind = {SizeOf(dtype) == 1 ? '|' : '<', static_cast<char>(KindOf(dtype))};
  std::string dictionary = Text("{'descr': '", kind, SizeOf(dtype), "', 'fortran_order': False, 'shape': (",
                                absl::StrJoin(sizes, ", "), sizes.size() == 1 ? "," : "", "), }");
  const size_t unpadded = kMagic.size() + kVersionBytes + sizeof(uint16_t) + dictionary.size() + 1;
  dictionary.append(-unpadded % kDataAlignment, ' ');
  dictionary += '\n';
  std::string header(kMagic);
  header += {1, 0, static_cast<char>(dictionary.size() & 0xff), static_cast<char>(dictionary.size() >> 8)};
  return header + dictionary;
}

static_assert(std::endian::native == std::endian::little, "arrays are copied to and from files as they are");

using Kind = NpyHeader::Kind;

DType NarrowestDType(const NpyHeader& header) {
  if (header.kind == Kind::kBool) return kBool;
  if (header.kind == Kind::kComplex) return header.item_bytes == SizeOf(kComplex64) ? kComplex64 : kComplex128;
  if (header.kind == Kind::kFloat) return header.item_bytes <= 4 ? kFloat32 : kFloat64;
  return header.item_bytes < 4 || (header.item_bytes == 4 && header.kind == Kind::kSigned) ? kInt32 : kInt64;
}

DType OwnDType(const NpyHeader& header) {
  for (const DType dtype : {kInt8, kInt16, kUInt8, kUInt16, kUInt32, kUInt64}) {
    if (KindOf(dtype) == header.kind && SizeOf(dtype) == header.item_bytes) return dtype;
  }
  return NarrowestDType(header);
}

absl::Status CheckKind(Kind kind, DType dtype) {
  const auto unless = [&](bool converts, const char* held) {
    return converts ? absl::OkStatus() : InvalidArgument("it holds ", held, ", which do not convert to ", dtype);
  };
  if (kind == Kind::kBool) return unless(dtype == kBool, "bools");
  if (kind == Kind::kComplex) return unless(IsComplex(dtype), "complex numbers");
  return kind == Kind::kFloat ? unless(IsInexact(dtype), "floats") : unless(IsNumeric(HeldAs(dtype)), "integers");
}

// Bools never are, as a file may have any byte for true.
bool IsLaidOutAs(const NpyHeader& header, DType dtype) {
  return dtype != kBool && header.kind == KindOf(dtype) && header.item_bytes == SizeOf(dtype) && !header.big_endian &&
         !header.fortran_order;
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

template <typename T>
absl::Status DecodeElement(const NpyHeader& header, const char* item, std::complex<T>& element) {
  const bool has_parts = header.kind == Kind::kComplex;
  const NpyHeader part{has_parts ? Kind::kFloat : header.kind, header.item_bytes / (has_parts ? 2 : 1),
                       header.big_endian};
  T real = 0;
  T imaginary = 0;
  LG_RETURN_IF_ERROR(DecodeElement(part, item, real));
  if (has_parts) LG_RETURN_IF_ERROR(DecodeElement(part, item + part.item_bytes, imaginary));
  element = {real, imaginary};
  return absl::OkStatus();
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
  if (dtype == kOwnDType) dtype = OwnDType(header);
  LG_RETURN_IF_ERROR(CheckKind(header.kind, dtype));
  if (IsLaidOutAs(header, dtype)) return Array::Copy(dtype, header.sizes, bytes.data());
  LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(dtype, header.sizes));
  LG_RETURN_IF_ERROR(DispatchDense(dtype, [&]<typename T> { return DecodeElements(header, bytes, array.flat<T>()); }));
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
