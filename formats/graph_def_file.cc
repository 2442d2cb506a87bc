#include "loopgrad/formats/graph_def_file.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/formats/spelling.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"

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

// The error for a SavedModel, which tells how to get a GraphDef from it.
absl::Status SavedModelError() {
  return InvalidArgument(
      "this is a SavedModel, not a GraphDef; in Python, load it with tf.saved_model.load, freeze one of its signatures "
      "with convert_variables_to_constants_v2, and save that graph with tf.io.write_graph (see docs/tensorflow.md)");
}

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

// Whether the bytes have no control character other than white space. A binary GraphDef with an op always has one.
bool LooksLikeText(std::string_view bytes) {
  return std::ranges::none_of(bytes, [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
}

// Whether the bytes begin with the byte order mark of UTF-8 or UTF-16.
bool HasByteOrderMark(std::string_view bytes) {
  return bytes.starts_with(kUtf8Mark) || bytes.starts_with(kUtf16LittleEndianMark) ||
         bytes.starts_with(kUtf16BigEndianMark);
}

// Returns text that begins with a byte order mark as UTF-8 without one.
absl::StatusOr<std::string> DecodeMarkedText(std::string_view bytes) {
  if (bytes.starts_with(kUtf8Mark)) return std::string(bytes.substr(kUtf8Mark.size()));
  return DecodeUtf16(bytes);
}

// Fails, saying what they are instead, if the bytes are of a format that people mistake for a GraphDef.
absl::Status RefuseOtherFormats(std::string_view bytes) {
  // Schema version 1, and then the first MetaGraphDef.
  if (bytes.starts_with("\x08\x01\x12")) return SavedModelError();
  for (const Format& format : kBinaryFormats) {
    if (bytes.starts_with(format.start)) return FormatError(format);
  }
  // A binary graph begins with a newline and a length, which may well be '{' or '<'.
  return LooksLikeText(bytes) ? RefuseOtherTextFormats(SkipSpaceAndComments(bytes)) : absl::OkStatus();
}

namespace protobuf = google::protobuf;

constexpr size_t kMaxBytes = std::numeric_limits<int>::max();  // Protocol Buffers counts bytes in an int.
constexpr int kMaxNesting = 100;                               // What its binary parser allows.
constexpr size_t kMaxQuotedBytes = 200;
constexpr size_t kTellingStartBytes = 256;

// Gives a parser its input in blocks, each only if there is room for what it may become.
class GuardedInput : public protobuf::io::ZeroCopyInputStream {
 public:
  explicit GuardedInput(std::string_view bytes) : input_(bytes.data(), static_cast<int>(bytes.size()), kBlockBytes) {}

  bool Next(const void** data, int* size) override {
    KeepHeadroom(0, kBlockBytes / kLeastNodeBytes);
    return input_.Next(data, size);
  }
  void BackUp(int count) override { input_.BackUp(count); }
  bool Skip(int count) override { return input_.Skip(count); }
  int64_t ByteCount() const override { return input_.ByteCount(); }

 private:
  static constexpr int kBlockBytes = 1 << 15;
  static constexpr int kLeastNodeBytes = 8;

  protobuf::io::ArrayInputStream input_;
};

struct ParsedGraph {
  proto::GraphDef graph;
  std::string first_skipped_field;  // Text drops the fields that the schema lacks; binary keeps them in `graph`.
};

absl::Status TooLarge() { return absl::OutOfRangeError("a GraphDef must be smaller than 2 GiB"); }

// The parser's messages quote the file, which may hold anything.
std::string Printable(std::string_view message) {
  std::string printable;
  for (unsigned char c : message.substr(0, kMaxQuotedBytes)) {
    printable += absl::ascii_isprint(c) ? std::string(1, c) : absl::StrFormat("\\x%02x", c);
  }
  return message.size() > kMaxQuotedBytes ? printable + "..." : printable;
}

// Whether ignoring a field of `message` could change a value: these spell out attributes, or bind one name to another.
bool MustBeKnownInFull(const protobuf::Descriptor& message) {
  constexpr std::array<std::string_view, 8> kNames = {"AttrValue",   "ListValue",         "NameAttrList",
                                                      "TensorProto", "TensorShapeProto",  "Dim",
                                                      "GradientDef", "RegisteredGradient"};
  return message.options().map_entry() || std::ranges::count(kNames, message.name()) > 0;
}

// Whether the parser's `warning` is of a field that must not be ignored. Elsewhere one may come from a later
// TensorFlow, unless it looks like a known one. The warning quotes the message's type and then the field.
bool IsMisspeltField(const std::string& warning) {
  const std::vector<std::string> parts = absl::StrSplit(warning, '"');
  if (parts.size() < 4) return false;
  const protobuf::Descriptor* message = proto::GraphDef::descriptor()->file()->pool()->FindMessageTypeByName(parts[1]);
  if (message == nullptr) return false;
  for (int i = 0; i < message->field_count(); ++i) {
    if (LooksLike(parts[3], message->field(i)->name())) return true;
  }
  return MustBeKnownInFull(*message);
}

// Keeps the text parser's first error and first warning. Its warnings are about unknown fields.
struct FirstComplaints : protobuf::io::ErrorCollector {
  void AddError(int line, int column, const std::string& message) override { Keep(error, line, column, message); }
  void AddWarning(int line, int column, const std::string& message) override {
    Keep(IsMisspeltField(message) ? error : warning, line, column, message);
  }

  static void Keep(std::string& first, int line, int column, const std::string& message) {
    if (first.empty()) first = absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", Printable(message));
  }

  std::string error;
  std::string warning;
};

absl::StatusOr<ParsedGraph> ParseText(std::string_view text) {
  if (text.size() > kMaxBytes) return TooLarge();
  FirstComplaints complaints;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  GuardedInput input(text);
  ParsedGraph parsed;
  if (!parser.Parse(&input, &parsed.graph) || !complaints.error.empty()) {
    return InvalidArgument("not a valid text GraphDef: ", complaints.error);
  }
  parsed.first_skipped_field = std::move(complaints.warning);
  return parsed;
}

absl::StatusOr<ParsedGraph> ParseBinary(std::string_view bytes) {
  if (bytes.size() > kMaxBytes) return TooLarge();
  const protobuf::LogSilencer silencer;
  ParsedGraph parsed;
  GuardedInput input(bytes);
  if (!parsed.graph.ParseFromBoundedZeroCopyStream(&input, static_cast<int>(bytes.size()))) {
    return InvalidArgument(
        "not a valid binary GraphDef: it is cut short, damaged, of another format, or nests messages more than ",
        kMaxNesting, " deep");
  }
  return parsed;
}

absl::StatusOr<ParsedGraph> ParseEitherFormat(std::string_view bytes) {
  if (LooksLikeText(bytes)) return ParseText(bytes);
  absl::StatusOr<ParsedGraph> binary = ParseBinary(bytes);
  if (binary.ok()) return binary;
  // Text may have a control character too, in a string or by accident.
  absl::StatusOr<ParsedGraph> text = ParseText(bytes);
  if (text.ok() || LooksLikeText(bytes.substr(0, kTellingStartBytes))) return text;
  return binary;
}

absl::StatusOr<ParsedGraph> ParseUnmarked(std::string_view bytes) {
  if (bytes.empty()) return InvalidArgument("the file is empty");
  LG_RETURN_IF_ERROR(RefuseOtherFormats(bytes));
  absl::StatusOr<ParsedGraph> parsed = ParseEitherFormat(bytes);
  // With unknown fields ignored, many other messages parse, to nothing.
  if (parsed.ok() && parsed->graph.node().empty() && !parsed->graph.has_library() && !parsed->graph.has_versions()) {
    return InvalidArgument("not a GraphDef: it has no nodes, no function library and no versions");
  }
  return parsed;
}

absl::StatusOr<ParsedGraph> Parse(std::string_view bytes) {
  if (!HasByteOrderMark(bytes)) return ParseUnmarked(bytes);
  LG_ASSIGN_OR_RETURN(const std::string text, DecodeMarkedText(bytes));
  return ParseUnmarked(text);
}

bool IsSavedModelFolder(const std::filesystem::path& path) {
  std::error_code error;
  return !path.empty() && (exists(path / "saved_model.pb", error) || exists(path / "saved_model.pbtxt", error));
}

absl::StatusOr<ParsedGraph> ReadAndParse(const std::string& path) {
  if (IsSavedModelFolder(path)) return WithContext(SavedModelError(), path);
  LG_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxBytes));
  absl::StatusOr<ParsedGraph> parsed = Parse(bytes);
  if (!parsed.ok()) return WithContext(parsed.status(), path);
  return parsed;
}

absl::StatusOr<proto::GraphDef> GraphOf(absl::StatusOr<ParsedGraph> parsed) {
  if (!parsed.ok()) return parsed.status();
  return std::move(parsed->graph);
}

absl::StatusOr<std::string> ToBinary(const proto::GraphDef& graph) {
  if (graph.ByteSizeLong() > kMaxBytes) return TooLarge();
  const protobuf::LogSilencer silencer;
  return CanonicalBytes(graph);
}

// Protocol Buffers writes some messages that it will not read.
absl::StatusOr<std::string> ToReadableBinary(const proto::GraphDef& graph) {
  absl::StatusOr<std::string> bytes = ToBinary(graph);
  if (bytes.ok() && !ParseBinary(*bytes).ok()) {
    return InvalidArgument("the graph has a name that is not UTF-8, or nests messages more than ", kMaxNesting,
                           " deep");
  }
  return bytes;
}

// The stock printer drops the sign of a NaN, and the NaN that x86 computes has it set.
class SignedNanPrinter : public protobuf::TextFormat::FastFieldValuePrinter {
 public:
  void PrintFloat(float value, protobuf::TextFormat::BaseTextGenerator* out) const override {
    if (std::isnan(value) && std::signbit(value)) out->PrintLiteral("-");
    FastFieldValuePrinter::PrintFloat(value, out);
  }
  void PrintDouble(double value, protobuf::TextFormat::BaseTextGenerator* out) const override {
    if (std::isnan(value) && std::signbit(value)) out->PrintLiteral("-");
    FastFieldValuePrinter::PrintDouble(value, out);
  }
};

absl::StatusOr<std::string> ToText(const proto::GraphDef& graph) {
  protobuf::TextFormat::Printer printer;
  printer.SetHideUnknownFields(true);                         // It would print numbers, which no parser takes.
  printer.SetDefaultFieldValuePrinter(new SignedNanPrinter);  // Takes ownership.
  std::string text;
  if (!printer.PrintToString(graph, &text) || text.size() > kMaxBytes) return TooLarge();
  return text;
}

bool HasUnknownFields(proto::GraphDef graph) {
  const size_t size = graph.ByteSizeLong();
  graph.DiscardUnknownFields();
  return graph.ByteSizeLong() != size;
}

// Fails unless reading the text gives the graph again, bit for bit.
absl::Status CheckTextKeepsEverything(std::string_view text, const proto::GraphDef& graph) {
  LG_ASSIGN_OR_RETURN(const ParsedGraph again, ParseText(text));
  if (ToBinary(again.graph) == ToBinary(graph)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      HasUnknownFields(graph)
          ? "converting would lose fields that this release does not know, which text cannot hold"
          : "converting would change a number that text cannot hold exactly, such as a NaN with a payload");
}

absl::StatusOr<std::string> SerializeWithoutLoss(const ParsedGraph& parsed, GraphDefFormat format) {
  if (!parsed.first_skipped_field.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("converting would lose a field that this release does not know: ", parsed.first_skipped_field));
  }
  absl::StatusOr<std::string> bytes = SerializeGraphDef(parsed.graph, format);
  if (bytes.ok() && format == GraphDefFormat::kText) LG_RETURN_IF_ERROR(CheckTextKeepsEverything(*bytes, parsed.graph));
  return bytes;
}

// Text if the path ends in .pbtxt, in either case, and otherwise binary.
GraphDefFormat GraphDefFormatOf(std::string_view path) {
  return absl::EndsWithIgnoreCase({path.data(), path.size()}, ".pbtxt") ? GraphDefFormat::kText
                                                                        : GraphDefFormat::kBinary;
}

}  // namespace

absl::StatusOr<proto::GraphDef> ParseGraphDef(std::string_view bytes) { return GraphOf(Parse(bytes)); }

absl::StatusOr<proto::GraphDef> ReadGraphDefFile(const std::string& path) { return GraphOf(ReadAndParse(path)); }

absl::StatusOr<std::string> SerializeGraphDef(const proto::GraphDef& graph, GraphDefFormat format) {
  return format == GraphDefFormat::kText ? ToText(graph) : ToReadableBinary(graph);
}

absl::Status WriteGraphDefFile(const proto::GraphDef& graph, const std::string& path) {
  absl::StatusOr<std::string> bytes = SerializeGraphDef(graph, GraphDefFormatOf(path));
  if (!bytes.ok()) return WithContext(bytes.status(), path);
  return WriteFile(path, *std::move(bytes));
}

absl::Status ConvertGraphDefFile(const std::string& from, const std::string& to) {
  LG_ASSIGN_OR_RETURN(const ParsedGraph parsed, ReadAndParse(from));
  absl::StatusOr<std::string> bytes = SerializeWithoutLoss(parsed, GraphDefFormatOf(to));
  if (!bytes.ok()) return WithContext(bytes.status(), from);
  return WriteFile(to, *std::move(bytes));
}

}  // namespace loopgrad::internal
