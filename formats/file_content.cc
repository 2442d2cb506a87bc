#include "loopgrad/formats/file_content.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr std::string_view kUtf16LittleEndianMark = "\xFF\xFE";
constexpr std::string_view kUtf16BigEndianMark = "\xFE\xFF";

// A format that is known by how its files begin. No GraphDef begins like any of these.
struct Format {
  std::string_view start;
  const char* name;
  const char* advice = "";
};

constexpr const char* kExportFromKeras =
    "; if it holds a Keras model, load that in Python, trace it with tf.function and save the graph with "
    "tf.io.write_graph";

constexpr auto kBinaryFormats = std::to_array<Format>({
    {"\x93NUMPY", "a NumPy array (.npy)", "; arrays are given as feeds"},
    {"PK\x03\x04", "a zip archive (such as .npz, .keras or .pt)", kExportFromKeras},
    {"\x89HDF\r\n", "an HDF5 file", kExportFromKeras},
    {"\x89PNG\r\n", "a PNG image"},
    {"\x1F\x8B", "a gzip archive", "; decompress it first"},
});

constexpr auto kTextFormats = std::to_array<Format>({
    {"version https://git-lfs", "a Git LFS pointer", "; fetch the file itself with 'git lfs pull'"},
    {"{", "JSON", "; write the graph in binary or text form with tf.io.write_graph"},
    {"<", "HTML or XML", "; if it was downloaded, get the raw file rather than the page that shows it"},
    {"meta_info_def", "a MetaGraphDef", "; save its graph_def field on its own"},
});

absl::Status FormatError(const Format& format) {
  return InvalidArgument("this is ", format.name, ", not a GraphDef", format.advice);
}

std::string_view SkipSpaceAndComments(std::string_view text) {
  while (!text.empty() && (absl::ascii_isspace(text.front()) || text.front() == '#')) {
    text.remove_prefix(text.front() == '#' ? std::min(text.find('\n'), text.size()) : 1);
  }
  return text;
}

absl::Status RefuseOtherTextFormats(std::string_view text) {
  if (text.starts_with("saved_model_schema_version") || text.starts_with("meta_graphs")) return SavedModelError();
  for (const Format& format : kTextFormats) {
    if (text.starts_with(format.start)) return FormatError(format);
  }
  return absl::OkStatus();
}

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

bool LooksLikeText(std::string_view bytes) {
  return std::ranges::none_of(bytes, [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
}

bool HasByteOrderMark(std::string_view bytes) {
  return bytes.starts_with(kUtf8Mark) || bytes.starts_with(kUtf16LittleEndianMark) ||
         bytes.starts_with(kUtf16BigEndianMark);
}

absl::StatusOr<std::string> DecodeMarkedText(std::string_view bytes) {
  if (bytes.starts_with(kUtf8Mark)) return std::string(bytes.substr(kUtf8Mark.size()));
  return DecodeUtf16(bytes);
}

absl::Status RefuseOtherFormats(std::string_view bytes) {
  // Schema version 1, and then the first MetaGraphDef.
  if (bytes.starts_with("\x08\x01\x12")) return SavedModelError();
  for (const Format& format : kBinaryFormats) {
    if (bytes.starts_with(format.start)) return FormatError(format);
  }
  // A binary graph begins with a newline and a length, which may well be '{' or '<'.
  return LooksLikeText(bytes) ? RefuseOtherTextFormats(SkipSpaceAndComments(bytes)) : absl::OkStatus();
}

absl::Status SavedModelError() {
  return InvalidArgument(
      "this is a SavedModel, not a GraphDef; in Python, load it with tf.saved_model.load, freeze one of its signatures "
      "with convert_variables_to_constants_v2, and save that graph with tf.io.write_graph (see docs/tensorflow.md)");
}

}  // namespace loopgrad::internal
