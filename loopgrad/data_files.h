// Tensors to and from the files of NumPy and of spreadsheets. Errors name the path, and a file is written whole or not
// at all.

#ifndef LOOPGRAD_DATA_FILES_H_
#define LOOPGRAD_DATA_FILES_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// Reads a .npy file in any layout, as `dtype`. By default float16 becomes float32, and integers int32 or int64.
absl::StatusOr<Tensor> ReadNpy(const std::string& path, std::optional<DType> dtype = {});
absl::Status WriteNpy(const Tensor& tensor, const std::string& path);

// The arrays of an .npz archive, stored or compressed, each in its own dtype.
absl::StatusOr<std::map<std::string, Tensor>> ReadNpz(const std::string& path);
absl::Status WriteNpz(const std::map<std::string, Tensor>& tensors, const std::string& path);

// The `columns` that the header of a CSV or TSV file names, or else all: a matrix, or a vector if one is named. An
// empty or NA cell is NaN.
absl::StatusOr<Tensor> ReadCsv(const std::string& path, const std::vector<std::string>& columns = {},
                               DType dtype = kFloat64);

}  // namespace loopgrad

#endif  // LOOPGRAD_DATA_FILES_H_
