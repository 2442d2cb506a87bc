// Tables of numbers in CSV and TSV, as people save them. What could be read in two ways is refused, by its line.

#ifndef LOOPGRAD_FORMATS_CSV_H_
#define LOOPGRAD_FORMATS_CSV_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// A matrix of the `columns` that the header names, or of all. An empty or NA cell is NaN.
absl::StatusOr<Array> DecodeCsv(std::string_view bytes, absl::Span<const std::string> columns, DType dtype);

// The same for a file's content. Errors name the path.
absl::StatusOr<Array> ReadCsvFile(const std::string& path, absl::Span<const std::string> columns, DType dtype);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_CSV_H_
