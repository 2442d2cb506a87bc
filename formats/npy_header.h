// The part of a .npy file that says what its data is.

#ifndef LOOPGRAD_FORMATS_NPY_HEADER_H_
#define LOOPGRAD_FORMATS_NPY_HEADER_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal {

struct NpyHeader {
  // The values are NumPy's letters.
  enum class Kind : char { kBool = 'b', kSigned = 'i', kUnsigned = 'u', kFloat = 'f' };

  Kind kind = Kind::kFloat;
  size_t item_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Sizes sizes;
};

// Parses the header and removes it from `bytes`. Fails unless exactly the data that it promises is left.
absl::StatusOr<NpyHeader> ConsumeNpyHeader(std::string_view& bytes);

// The bytes before the data of a little-endian array in C order.
std::string NpyHeaderFor(DType dtype, absl::Span<const int64_t> sizes);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_NPY_HEADER_H_
