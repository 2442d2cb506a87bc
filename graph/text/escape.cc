#include "loopgrad/graph/text/escape.h"

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "absl/strings/str_cat.h"

namespace loopgrad::internal {
namespace {

struct Character {
  std::string_view bytes;
  std::optional<uint32_t> code;  // Nothing for a byte that starts no valid sequence.
};

Character FirstCharacter(std::string_view text) {
  constexpr std::array<uint32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0) return {text.substr(0, 1), lead};
  const Character stray{text.substr(0, 1)};
  if (length == 1 || length > 4 || length > text.size()) return stray;
  uint32_t code = lead & (0x7f >> length);
  for (char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return stray;
    code = code << 6 | (next & 0x3f);
  }
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kLeastOfLength[length] || code > 0x10ffff || is_surrogate) return stray;
  return {text.substr(0, length), code};
}

bool IsControl(uint32_t code) { return code < 0x20 || (code >= 0x7f && code < 0xa0); }

}  // namespace

std::string Legible(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [bytes, code] = FirstCharacter(text);
    text.remove_prefix(bytes.size());
    if (code && !IsControl(*code)) {
      result += bytes;
      continue;
    }
    for (unsigned char byte : bytes) absl::StrAppend(&result, "\\x", absl::Hex(byte, absl::kZeroPad2));
  }
  return result;
}

std::string JsonString(std::string_view text) {
  constexpr uint32_t kReplacement = 0xfffd;
  std::string result = "\"";
  while (!text.empty()) {
    const auto [bytes, code] = FirstCharacter(text);
    text.remove_prefix(bytes.size());
    if (!code || IsControl(*code)) {
      absl::StrAppend(&result, "\\u", absl::Hex(code.value_or(kReplacement), absl::kZeroPad4));
      continue;
    }
    if (bytes == "\"" || bytes == "\\") result += '\\';
    result += bytes;
  }
  return result + '"';
}

}  // namespace loopgrad::internal
