// NumPy's .npy format.

#ifndef LOOPGRAD_FORMATS_NPY_H_
#define LOOPGRAD_FORMATS_NPY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// In the place of a dtype: that of the file, or float32 for float16.
inline constexpr DType kOwnDType{-1};

// Reads versions 1 to 3, in either byte order and in C or Fortran order. Integers convert to any `dtype` of numbers and
// floats to any that is inexact, unless they overflow. kNoDType is kOwnDType, but with integers as int32 or int64.
absl::StatusOr<Array> DecodeNpy(std::string_view bytes, DType dtype = kNoDType);

// DecodeNpy on a file's content. Errors name the path.
absl::StatusOr<Array> ReadNpyFile(const std::string& path, DType dtype = kNoDType);

// Version 1, little-endian and in C order.
std::string EncodeNpy(const Array& array);

// The same as a file to write. It borrows the elements.
OutputFile NpyFile(std::string path, const Array& array);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_NPY_H_
