#include "loopgrad/formats/csv_rows.h"

#include <csv.h>

#include <algorithm>
#include <map>
#include <new>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

constexpr int kRowsThatTell = 100;

// What the library's callbacks fill. They must not throw, so they only note that memory ran out.
struct Progress {
  CsvRow row;
  bool is_complete = false;
  bool lacks_memory = false;
};

void AddCell(void* start, size_t size, void* context) {
  auto& progress = *static_cast<Progress*>(context);
  try {
    progress.row.cells.emplace_back(absl::StripAsciiWhitespace({static_cast<const char*>(start), size}));
  } catch (const std::bad_alloc&) {
    progress.lacks_memory = true;
  }
}

void EndRow(int /*terminator*/, void* context) { static_cast<Progress*>(context)->is_complete = true; }

// With its line break, of whichever kind.
std::string_view TakeLine(std::string_view& text) {
  size_t end = std::min(text.find_first_of("\r\n"), text.size() - 1);
  if (text.substr(end).starts_with("\r\n")) ++end;
  const std::string_view line = text.substr(0, end + 1);
  text.remove_prefix(line.size());
  return line;
}

}  // namespace

absl::Status ForEachCsvRow(std::string_view text, char delimiter, absl::FunctionRef<bool(CsvRow&)> visit) {
  csv_parser parser;
  csv_init(&parser, 0);
  const absl::Cleanup release = [&] { csv_free(&parser); };
  csv_set_delim(&parser, delimiter);
  // It grows a cell's room by this much at a time, so a small step would make a long cell quadratic.
  csv_set_blk_size(&parser, text.size() / 16 + 128);
  Progress progress;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = TakeLine(text);
    const bool is_blank = line.find_first_not_of(" \r\n") == std::string_view::npos;
    if (progress.row.line == 0 && !is_blank) progress.row.line = number;
    if (csv_parse(&parser, line.data(), line.size(), AddCell, EndRow, &progress) != line.size())
      progress.lacks_memory = true;
    if (text.empty() && !progress.is_complete) {
      csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
      if (csv_fini(&parser, AddCell, EndRow, &progress) != 0)
        return InvalidArgument("line ", progress.row.line, ": a quote is never closed");
    }
    if (progress.lacks_memory) throw std::bad_alloc();
    if (!std::exchange(progress.is_complete, false)) continue;
    if (!visit(progress.row)) break;
    progress.row.cells.clear();
    progress.row.line = 0;
  }
  return absl::OkStatus();
}

char DelimiterOf(std::string_view text) {
  char best = ',';
  int most = 0;
  // The comma comes after those that leave room for a decimal comma.
  for (const char delimiter : {';', '\t', ',', '|'}) {
    std::map<size_t, int> rows_by_width;
    int rows = 0;
    const auto count = [&](const CsvRow& row) {
      const int alike = row.cells.size() > 1 ? ++rows_by_width[row.cells.size()] : 0;
      if (alike > most) std::tie(best, most) = std::pair(delimiter, alike);
      return ++rows < kRowsThatTell;
    };
    ForEachCsvRow(text, delimiter, count).IgnoreError();
  }
  return best;
}

}  // namespace loopgrad::internal
