// Text in rows of cells, which a delimiter separates.

#ifndef LOOPGRAD_FORMATS_CSV_ROWS_H_
#define LOOPGRAD_FORMATS_CSV_ROWS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace loopgrad::internal {

struct CsvRow {
  // Where it starts, from 1.
  int64_t line = 0;
  // Without their quotes, and without the spaces around them.
  std::vector<std::string> cells;
};

// Calls `visit` on each row until that returns false. Lines of only spaces are no rows.
absl::Status ForEachCsvRow(std::string_view text, char delimiter, absl::FunctionRef<bool(CsvRow&)> visit);

// Whichever of the semicolon, the tab, the comma and the bar cuts the most of the first rows into equally many cells.
char DelimiterOf(std::string_view text);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_CSV_ROWS_H_
