#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), Text(context, ": ", std::string(status.message()))};
}

std::string Printable(std::string_view name) {
  std::string text;
  for (char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      absl::StrAppend(&text, "\\x", absl::Hex(byte, absl::kZeroPad2));
    } else {
      text += c;
    }
  }
  return text;
}

std::string Quoted(std::string_view name) { return Text("'", Printable(name), "'"); }

}  // namespace loopgrad::internal
