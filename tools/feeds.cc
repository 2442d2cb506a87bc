#include "tools/feeds.h"

#include <unistd.h>

#include <optional>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "loopgrad/formats/csv.h"
#include "loopgrad/formats/csv_rows.h"
#include "loopgrad/formats/literal.h"
#include "loopgrad/formats/npy.h"
#include "loopgrad/formats/npz.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal::cli {
namespace {

// A file, and what follows its name after a colon.
struct FilePart {
  std::string path;
  std::optional<std::string> part;
};

// Nothing unless `text` names a file that has one of `extensions`.
std::optional<FilePart> WithExtension(const std::string& text, std::initializer_list<std::string_view> extensions) {
  const std::string lower = absl::AsciiStrToLower(text);
  for (const std::string_view extension : extensions) {
    if (const size_t start = lower.find(Text(extension, ":")); start != std::string::npos) {
      const size_t end = start + extension.size();
      return FilePart{text.substr(0, end), text.substr(end + 1)};
    }
    if (lower.ends_with(extension)) return FilePart{text};
  }
  return std::nullopt;
}

// Without a key: the only array, or the one that is called as the tensor is.
absl::StatusOr<Array> ReadFromArchive(const FilePart& file, const std::string& name, DType dtype) {
  LG_ASSIGN_OR_RETURN(const NpzArchive archive, NpzArchive::Open(file.path));
  return archive.Read(file.part.value_or(archive.keys().size() == 1 ? archive.keys()[0] : name), dtype);
}

// One column is a vector, unless the tensor is known to be a matrix. One row is too, if it is known to be a vector.
absl::StatusOr<Array> ReadFromTable(const FilePart& file, const Type& type) {
  std::vector<std::string> columns;
  LG_RETURN_IF_ERROR(ForEachCsvRow(file.part.value_or(""), ',', [&](CsvRow& row) {
    columns = std::move(row.cells);
    return false;
  }));
  LG_ASSIGN_OR_RETURN(const Array table, ReadCsvFile(file.path, columns, type.dtype()));
  if (type.rank() == 0 && table.size() == 1) return table.Reshaped({});
  const bool is_vector =
      type.rank() == 1 ? table.dim(0) == 1 || table.dim(1) == 1 : type.rank() != 2 && columns.size() == 1;
  return is_vector ? table.Reshaped({table.size()}) : table;
}

// A valid literal is never a path, whatever files there are.
absl::StatusOr<Array> ReadValue(const FeedText& text, const Type& type) {
  absl::StatusOr<Array> literal = ParseLiteral(text.value, type.dtype());
  if (literal.ok()) return literal;
  if (absl::EndsWithIgnoreCase(text.value, ".npy")) return ReadNpyFile(text.value, type.dtype());
  if (const auto file = WithExtension(text.value, {".npz"})) return ReadFromArchive(*file, text.name, type.dtype());
  if (const auto file = WithExtension(text.value, {".csv", ".tsv", ".txt"})) return ReadFromTable(*file, type);
  return access(text.value.c_str(), F_OK) == 0 ? ReadNpyFile(text.value, type.dtype()) : literal;
}

class FeedReader {
 public:
  explicit FeedReader(const FuncGraph& graph) : graph_(graph) {}

  absl::Status AddOne(const FeedText& text) {
    LG_ASSIGN_OR_RETURN(const Port port, graph_.FindTensor(text.name));
    if (!fed_.insert(port).second) return InvalidArgument("the tensor is fed twice");
    LG_ASSIGN_OR_RETURN(const Type type, TypeToFeed(port));
    return Add(text.name, ReadValue(text, type));
  }

  // A tensor that a flag of its own feeds keeps that value.
  absl::Status AddArchive(const std::string& path) {
    LG_ASSIGN_OR_RETURN(const NpzArchive archive, NpzArchive::Open(path));
    for (const std::string& key : archive.keys()) {
      LG_ASSIGN_OR_RETURN(const Port port, graph_.FindTensor(key));
      if (fed_.contains(port)) continue;
      LG_ASSIGN_OR_RETURN(const Type type, TypeToFeed(port));
      LG_RETURN_IF_ERROR(Add(key, archive.Read(key, type.dtype())));
    }
    return absl::OkStatus();
  }

  Feeds& feeds() { return feeds_; }

 private:
  absl::StatusOr<Type> TypeToFeed(Port port) const {
    const Type& type = graph_.type(port);
    const Type& value = type.is_resource() ? type.element() : type;
    if (value.is_tensor()) return value;
    return InvalidArgument("only numbers and bools can be fed, and the tensor is ", type);
  }

  absl::Status Add(const std::string& name, absl::StatusOr<Array> value) {
    if (value.ok()) feeds_.emplace_back(name, EagerTensor(*value));
    return value.status();
  }

  const FuncGraph& graph_;
  std::set<Port> fed_;
  Feeds feeds_;
};

}  // namespace

absl::StatusOr<Feeds> ReadFeeds(const Graph& graph, absl::Span<const FeedText> texts) {
  FeedReader reader(RootOf(graph));
  for (const FeedText& text : texts) {
    if (!text.name.empty()) LG_RETURN_IF_ERROR(WithContext(reader.AddOne(text), Text("--feed ", text.name)));
  }
  for (const FeedText& text : texts) {
    if (text.name.empty()) LG_RETURN_IF_ERROR(WithContext(reader.AddArchive(text.value), Text("--feed ", text.value)));
  }
  return std::move(reader.feeds());
}

}  // namespace loopgrad::internal::cli
