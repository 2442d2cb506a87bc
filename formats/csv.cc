#include "loopgrad/formats/csv.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "loopgrad/formats/csv_rows.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/formats/literal.h"
#include "loopgrad/formats/text.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/spelling.h"

namespace loopgrad::internal {
namespace {

// The header is looked for in so many rows.
constexpr size_t kMaxRowsOfHead = 1000;

bool IsMissing(const std::string& cell) {
  constexpr std::array<std::string_view, 7> kWords = {"", "na", "n/a", "#n/a", "<na>", "nan", "null"};
  return cell.size() <= 4 && std::ranges::count(kWords, absl::AsciiStrToLower(cell)) > 0;
}

std::string WithDecimalPoint(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  return cell;
}

bool IsNumber(const std::string& cell) {
  double ignored = 0;
  return absl::SimpleAtod(WithDecimalPoint(cell), &ignored);
}

bool IsTruth(const std::string& cell) {
  return absl::EqualsIgnoreCase(cell, "true") || absl::EqualsIgnoreCase(cell, "false");
}
bool IsValue(const std::string& cell) { return IsMissing(cell) || IsNumber(cell) || IsTruth(cell); }

// Spreadsheets write an empty row as its delimiters. One quoted empty cell is a missing value.
bool IsBlank(const CsvRow& row) { return row.cells.size() > 1 && std::ranges::all_of(row.cells, &std::string::empty); }

// Whether it is a row of the table, though it may have text too, rather than a title or a header.
bool HasValues(const CsvRow& row) {
  if (std::ranges::all_of(row.cells, IsValue)) return !IsBlank(row);
  return !row.cells[0].starts_with('#') && std::ranges::any_of(row.cells, IsNumber);
}

// Tells a decimal mark from one that groups thousands, by all the numbers of the file.
class DecimalMarks {
 public:
  explicit DecimalMarks(char delimiter) : delimiter_(delimiter) {}

  void Note(const std::string& cell, int64_t line, bool is_read) {
    const size_t place = cell.find_first_of(".,");
    if (place == std::string::npos || !IsNumber(cell)) return;
    Mark& mark = cell[place] == '.' ? point_ : comma_;
    const size_t first = cell.find_first_not_of("+-");
    const bool may_group = place > first && place - first <= 3 && cell[first] != '0' && cell.size() == place + 4 &&
                           absl::ascii_isdigit(cell[place + 2]);
    mark.is_certain |= !may_group;
    if (is_read && mark.example.empty()) mark.example = Text("line ", line, ": ", Quoted(cell));
  }

  absl::Status Check() const {
    // Semicolons are written where the comma is the decimal mark.
    const bool expects_comma = delimiter_ == ';';
    const bool has_comma = comma_.is_certain || (expects_comma && !point_.is_certain);
    const bool has_point = point_.is_certain || (!expects_comma && !comma_.is_certain);
    if (!comma_.example.empty() && (!has_comma || has_point)) return Ambiguous(comma_, "comma");
    return !point_.example.empty() && !has_point ? Ambiguous(point_, "point") : absl::OkStatus();
  }

 private:
  struct Mark {
    // Some number has it where no thousands could be grouped.
    bool is_certain = false;
    std::string example;
  };

  static absl::Status Ambiguous(const Mark& mark, const char* name) {
    return InvalidArgument(mark.example, " has a ", name,
                           " that may group thousands or be the decimal mark; save the numbers with a decimal point, "
                           "commas between cells, and no grouping");
  }

  char delimiter_;
  Mark point_;
  Mark comma_;
};

// Where the table is among the rows.
struct TableLayout {
  // That of the header, or the one before the table if it has none.
  int64_t line_above = 0;
  std::vector<std::string> names;
  size_t width = 0;
  std::vector<size_t> columns;
};

// NumPy writes its header as a comment.
std::vector<std::string> NamesIn(const CsvRow& header) {
  std::vector<std::string> names = header.cells;
  if (names[0].starts_with("# ")) names[0].erase(0, 2);
  return names;
}

// The header is the row above the first that has values. A title with a number in it is told by its width.
TableLayout FindWholeTable(absl::Span<const CsvRow> head) {
  const size_t width = head.back().cells.size();
  const auto starts_table = [&](const CsvRow& row) {
    return HasValues(row) && (std::ranges::all_of(row.cells, IsValue) || row.cells.size() == width);
  };
  const CsvRow* first = std::ranges::find_if(head, starts_table);
  const CsvRow* header = nullptr;
  for (const CsvRow* row = head.begin(); row != first; ++row) header = IsBlank(*row) ? header : row;
  TableLayout layout{.width = (header ? header : head.begin())->cells.size()};
  if (header != nullptr) {
    layout.line_above = header->line;
    layout.names = NamesIn(*header);
  }
  // A comment is not cut into cells as a header is, and a delimiter may end each line.
  if (first != head.end() && header && header->cells.size() == 1 && header->cells[0].starts_with('#'))
    layout.width = first->cells.size();
  const auto has_last = [&](const CsvRow& row) {
    return row.line >= layout.line_above && row.cells.size() >= layout.width && !row.cells[layout.width - 1].empty();
  };
  while (layout.width > 1 && header && std::ranges::none_of(head, has_last)) --layout.width;
  layout.columns.resize(layout.width);
  std::iota(layout.columns.begin(), layout.columns.end(), 0);
  return layout;
}

// As pandas writes above columns that have no names.
bool NumbersTheColumns(const CsvRow& row) {
  for (size_t i = 1; i < row.cells.size(); ++i) {
    if (row.cells[i] != Text(i - 1)) return false;
  }
  return row.cells.size() > 1 && row.cells[0].empty();
}

// With other columns beside it, a mistyped number is seen to be in a row of values.
bool MayBeMistypedNumber(absl::Span<const std::string> names) {
  if (names.size() != 1) return false;
  const size_t first = names[0].find_first_not_of("+-.");
  return first != std::string::npos && absl::ascii_isdigit(names[0][first]) &&
         std::ranges::count_if(names[0], absl::ascii_isalpha) <= 1;
}

absl::StatusOr<TableLayout> FindColumns(absl::Span<const CsvRow> head, absl::Span<const std::string> wanted) {
  const CsvRow* header =
      std::ranges::find_if(head, [&](const CsvRow& row) { return std::ranges::count(NamesIn(row), wanted[0]) > 0; });
  TableLayout layout =
      header == head.end() ? FindWholeTable(head) : TableLayout{header->line, NamesIn(*header), header->cells.size()};
  layout.columns.clear();
  if (layout.names.empty())
    return InvalidArgument("line ", head[0].line, " has values, so there is no header to find ", Quoted(wanted[0]),
                           " in");
  for (const std::string& name : wanted) {
    const auto count = std::ranges::count(layout.names, name);
    if (count == 0)
      return InvalidArgument("line ", layout.line_above, ": there is no column called ", Quoted(name),
                             Suggestions(name, layout.names));
    if (count > 1)
      return InvalidArgument("line ", layout.line_above, ": ", count, " columns are called ", Quoted(name));
    layout.columns.push_back(std::ranges::find(layout.names, name) - layout.names.begin());
  }
  return layout;
}

absl::Status ParseCell(const std::string& cell, Array& row, int64_t i) {
  if (IsMissing(cell)) {
    return IsInexact(row.dtype()) ? ParseElement("nan", row, i)
                                  : InvalidArgument("a value is missing, and ", row.dtype(), " has no NaN");
  }
  if (row.dtype() == kBool) return ParseElement(cell == "0" ? "false" : (cell == "1" ? "true" : cell), row, i);
  if (IsTruth(cell)) return ParseElement(absl::EqualsIgnoreCase(cell, "true") ? "1" : "0", row, i);
  std::string number = IsNumber(cell) ? WithDecimalPoint(cell) : cell;
  // Whole numbers are often saved as floats, which hold them exactly up to here.
  if (double value = 0; IsWhole(row.dtype()) && absl::SimpleAtod(number, &value) && value == std::trunc(value) &&
                        std::abs(value) < 0x1p53) {
    number = Text(static_cast<int64_t>(value));
  }
  return ParseElement(number, row, i);
}

// Collects the rows below the header.
class TableReader {
 public:
  TableReader(TableLayout layout, char delimiter, Array row)
      : layout_(std::move(layout)), marks_(delimiter), row_(std::move(row)), is_read_(layout_.width) {
    for (const size_t column : layout_.columns) is_read_[column] = true;
  }

  absl::Status Add(const CsvRow& row) {
    if (row.line <= layout_.line_above) return absl::OkStatus();
    if (IsBlank(row)) {
      if (blank_line_ == 0 && (count_ > 0 || layout_.line_above > 0)) blank_line_ = row.line;
      return absl::OkStatus();
    }
    if (blank_line_ != 0)
      return InvalidArgument("line ", blank_line_,
                             ": a row of empty cells may be a gap or missing values; delete it, or write NA in it");
    if (const int64_t above = count_ > 0 ? last_line_ : layout_.line_above;
        layout_.width == 1 && above > 0 && row.line > above + 1)
      return InvalidArgument(
          "line ", above + 1,
          ": in a table of one column, an empty line may be a gap or a missing value; delete it, or write NA in it");
    last_line_ = row.line;
    if (row.cells.size() < layout_.width ||
        !std::all_of(row.cells.begin() + std::ssize(is_read_), row.cells.end(), std::mem_fn(&std::string::empty))) {
      return InvalidArgument("line ", row.line, " has ", row.cells.size(), " cells, but the table has ", layout_.width,
                             " columns");
    }
    for (size_t column = 0; column < layout_.width; ++column)
      marks_.Note(row.cells[column], row.line, is_read_[column]);
    for (int64_t i = 0; i < row_.size(); ++i) {
      const size_t column = layout_.columns[i];
      if (const absl::Status status = ParseCell(row.cells[column], row_, i); !status.ok())
        return WithContext(status, Place(row.line, column));
    }
    const std::string label = absl::AsciiStrToLower(row.cells[0]);
    totals_line_ = label == "total" || label == "totals" || label == "sum" || label == "grand total" ? row.line : 0;
    bytes_.append(row_.data<char>(), row_.bytes());
    ++count_;
    return absl::OkStatus();
  }

  absl::StatusOr<Array> Finish() const {
    if (count_ == 0) return InvalidArgument("there is no row of values below line ", layout_.line_above);
    if (totals_line_ != 0)
      return InvalidArgument("line ", totals_line_,
                             " looks like totals rather than data; delete it, or give it another label");
    LG_RETURN_IF_ERROR(marks_.Check());
    return Array::Copy(row_.dtype(), {count_, row_.size()}, bytes_.data());
  }

 private:
  std::string Place(int64_t line, size_t column) const {
    const bool has_name = column < layout_.names.size() && !layout_.names[column].empty();
    return Text("line ", line, ", column ", has_name ? Quoted(layout_.names[column]) : Text(column + 1));
  }

  TableLayout layout_;
  DecimalMarks marks_;
  Array row_;
  std::vector<bool> is_read_;
  std::string bytes_;
  int64_t count_ = 0;
  int64_t last_line_ = 0;
  int64_t blank_line_ = 0;
  int64_t totals_line_ = 0;
};

absl::StatusOr<Array> DecodeText(std::string_view text, absl::Span<const std::string> columns, DType dtype) {
  if (text.starts_with("PK\x03\x04") || text.find('\0') != std::string_view::npos) {
    return InvalidArgument("it is not text; if it is a spreadsheet, save it as CSV in UTF-8");
  }
  const char delimiter = DelimiterOf(text);
  std::vector<CsvRow> head;
  LG_RETURN_IF_ERROR(ForEachCsvRow(text, delimiter, [&](const CsvRow& row) {
    if (!IsBlank(row)) head.push_back(row);
    return head.size() < kMaxRowsOfHead;
  }));
  if (head.empty()) return InvalidArgument("the file is empty");
  if (columns.empty() && NumbersTheColumns(head[0]))
    return InvalidArgument("line ", head[0].line,
                           " may be a header or values; name the columns to read, or write NA in its first cell");
  LG_ASSIGN_OR_RETURN(TableLayout layout, columns.empty() ? FindWholeTable(head) : FindColumns(head, columns));
  if (columns.empty() && MayBeMistypedNumber(layout.names))
    return InvalidArgument("line ", layout.line_above, ": ", Quoted(layout.names[0]),
                           " may be a header or a mistyped number; name the column to read, or mend it");
  LG_ASSIGN_OR_RETURN(Array row, Array::Allocate(dtype, {std::ssize(layout.columns)}));
  TableReader reader(std::move(layout), delimiter, std::move(row));
  absl::Status status;
  LG_RETURN_IF_ERROR(
      ForEachCsvRow(text, delimiter, [&](const CsvRow& each) { return (status = reader.Add(each)).ok(); }));
  LG_RETURN_IF_ERROR(status);
  return reader.Finish();
}

}  // namespace

absl::StatusOr<Array> DecodeCsv(std::string_view bytes, absl::Span<const std::string> columns, DType dtype) {
  if (!HasByteOrderMark(bytes)) return DecodeText(bytes, columns, dtype);
  LG_ASSIGN_OR_RETURN(const std::string text, DecodeMarkedText(bytes));
  return DecodeText(text, columns, dtype);
}

absl::StatusOr<Array> ReadCsvFile(const std::string& path, absl::Span<const std::string> columns, DType dtype) {
  LG_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<Array> table = DecodeCsv(bytes, columns, dtype);
  if (!table.ok()) return WithContext(table.status(), Text("cannot read ", Quoted(path)));
  return table;
}

}  // namespace loopgrad::internal
