#include "loopgrad/formats/text.h"

#include <iconv.h>

#include <cerrno>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr std::string_view kUtf16LittleEndianMark = "\xFF\xFE";
constexpr std::string_view kUtf16BigEndianMark = "\xFE\xFF";

absl::StatusOr<std::string> DecodeUtf16(std::string_view bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return absl::ErrnoToStatus(errno, "cannot decode UTF-16");
  const absl::Cleanup closer = [converter] { iconv_close(converter); };

  std::string text(bytes.size() / 2 * 3, '\0');  // Two bytes become at most three.
  char* in = const_cast<char*>(bytes.data());    // iconv only reads through it.
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  if (in_left != 0) {
    return InvalidArgument("the UTF-16 text is damaged at byte ", bytes.size() - in_left);
  }
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

bool HasByteOrderMark(std::string_view bytes) {
  return bytes.starts_with(kUtf8Mark) || bytes.starts_with(kUtf16LittleEndianMark) ||
         bytes.starts_with(kUtf16BigEndianMark);
}

absl::StatusOr<std::string> DecodeMarkedText(std::string_view bytes) {
  if (bytes.starts_with(kUtf8Mark)) return std::string(bytes.substr(kUtf8Mark.size()));
  return DecodeUtf16(bytes);
}

}  // namespace loopgrad::internal
