#include "loopgrad/formats/graph_def_file.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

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
#include "loopgrad/formats/text.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/spelling.h"

namespace loopgrad::internal {
namespace {

// A format that is known by how its files begin. No GraphDef begins like any of these.
struct Format {
  std::string_view start;
  const char* name;
  const char* advice = "";
};

constexpr const char* kExportFromKeras =
    "; if it holds a Keras model, write a SavedModel with keras.saving.load_model(PATH).export(FOLDER), and give that "
    "folder";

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
  for (const Format& format : kTextFormats) {
    if (text.starts_with(format.start)) return FormatError(format);
  }
  return absl::OkStatus();
}

// Whether the bytes have no control character other than white space. A binary GraphDef with an op always has one.
bool LooksLikeText(std::string_view bytes) {
  return std::ranges::none_of(bytes, [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
}

// Fails, saying what they are instead, if the bytes are of a format that people mistake for a GraphDef.
absl::Status RefuseOtherFormats(std::string_view bytes) {
  if (ContainerOf(bytes) != Container::kNone) {
    return InvalidArgument(
        "this is a SavedModel or a MetaGraph, which is opened by its path, as its variables lie beside it");
  }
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

// Returns the first field that it skipped.
absl::StatusOr<std::string> ParseTextInto(std::string_view text, protobuf::Message& message) {
  if (text.size() > kMaxBytes) return TooLarge();
  FirstComplaints complaints;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  GuardedInput input(text);
  if (parser.Parse(&input, &message) && complaints.error.empty()) return std::move(complaints.warning);
  return InvalidArgument("not a valid text ", message.GetDescriptor()->name(), ": ", complaints.error);
}

absl::Status ParseBinaryInto(std::string_view bytes, protobuf::Message& message) {
  if (bytes.size() > kMaxBytes) return TooLarge();
  const protobuf::LogSilencer silencer;
  GuardedInput input(bytes);
  if (message.ParseFromBoundedZeroCopyStream(&input, static_cast<int>(bytes.size()))) return absl::OkStatus();
  return InvalidArgument("not a valid binary ", message.GetDescriptor()->name(),
                         ": it is cut short, damaged, of another format, or nests messages more than ", kMaxNesting,
                         " deep");
}

absl::StatusOr<ParsedGraph> ParseText(std::string_view text) {
  ParsedGraph parsed;
  LG_ASSIGN_OR_RETURN(parsed.first_skipped_field, ParseTextInto(text, parsed.graph));
  return parsed;
}

absl::StatusOr<ParsedGraph> ParseBinary(std::string_view bytes) {
  ParsedGraph parsed;
  LG_RETURN_IF_ERROR(ParseBinaryInto(bytes, parsed.graph));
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

absl::StatusOr<ParsedGraph> ReadAndParse(const std::string& path) {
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

Container ContainerOf(std::string_view start) {
  // Schema version 1, and then the first MetaGraphDef.
  if (start.starts_with("\x08\x01\x12")) return Container::kSavedModel;
  const std::string_view text = SkipSpaceAndComments(start);
  if (text.starts_with("saved_model_schema_version") || text.starts_with("meta_graphs")) return Container::kSavedModel;
  if (text.starts_with("meta_info_def")) return Container::kMetaGraph;
  // Its first field holds a list of ops as its second, where a GraphDef's holds a name as its first.
  protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(start.data()),
                                       static_cast<int>(std::min(start.size(), kTellingStartBytes)));
  uint32_t length = 0;
  const auto enters = [&](uint32_t tag) { return input.ReadTag() == tag && input.ReadVarint32(&length); };
  return enters(0x0A) && enters(0x12) && enters(0x0A) && enters(0x0A) ? Container::kMetaGraph : Container::kNone;
}

absl::Status ReadMessageFile(const std::string& path, protobuf::Message& message) {
  LG_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxBytes));
  if (bytes.empty()) return InvalidArgument(path, ": the file is empty");
  absl::Status status = ContainerOf(bytes) == Container::kNone ? RefuseOtherFormats(bytes) : absl::OkStatus();
  if (status.ok())
    status = LooksLikeText(bytes) ? ParseTextInto(bytes, message).status() : ParseBinaryInto(bytes, message);
  return WithContext(status, path);
}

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
