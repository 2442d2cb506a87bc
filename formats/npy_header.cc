#include "loopgrad/formats/npy_header.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;
constexpr size_t kDataAlignment = 64;

absl::Status Malformed() { return InvalidArgument("its .npy header is malformed"); }

absl::Status ParseDescription(std::string_view description, NpyHeader& header) {
  std::string_view code = description;
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  for (std::string_view known : {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}) {
    if (code != known) continue;
    header.kind = static_cast<NpyHeader::Kind>(code[0]);
    header.item_bytes = code[1] - '0';
    return absl::OkStatus();
  }
  return InvalidArgument("its dtype is ", Quoted(description), ", not bool, an integer, or a float of up to 64 bits");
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
  if (bytes.starts_with("PK")) return InvalidArgument("it is an .npz archive; save the array with numpy.save instead");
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

}  // namespace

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

std::string NpyHeaderFor(DType dtype, absl::Span<const int64_t> sizes) {
  const char* kind = IsFloat(dtype) ? "<f" : (IsInteger(dtype) ? "<i" : "|b");
  std::string dictionary = Text("{'descr': '", kind, SizeOf(dtype), "', 'fortran_order': False, 'shape': (",
                                absl::StrJoin(sizes, ", "), sizes.size() == 1 ? "," : "", "), }");
  const size_t unpadded = kMagic.size() + kVersionBytes + sizeof(uint16_t) + dictionary.size() + 1;
  dictionary.append(-unpadded % kDataAlignment, ' ');
  dictionary += '\n';
  std::string header(kMagic);
  header += {1, 0, static_cast<char>(dictionary.size() & 0xff), static_cast<char>(dictionary.size() >> 8)};
  return header + dictionary;
}

}  // namespace loopgrad::internal
