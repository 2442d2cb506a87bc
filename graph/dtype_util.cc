#include "loopgrad/graph/dtype_util.h"

#include <array>
#include <string_view>

namespace loopgrad::internal {

std::string ToString(DType dtype) {
  static constexpr std::array<std::string_view, 24> kNames = {
      "unknown",   "float32", "float64",    "int32",   "uint8",    "int16",   "int8",     "string",
      "complex64", "int64",   "bool",       "qint8",   "quint8",   "qint32",  "bfloat16", "qint16",
      "quint16",   "uint16",  "complex128", "float16", "resource", "variant", "uint32",   "uint64"};
  const auto number = static_cast<size_t>(dtype);
  return number < kNames.size() ? std::string(kNames[number]) : "dtype" + std::to_string(static_cast<int>(dtype));
}

std::string ShortName(DType dtype) {
  if (!IsNumeric(HeldAs(dtype))) return ToString(dtype);
  return (IsFloat(dtype)      ? "f"
          : IsComplex(dtype)  ? "c"
          : IsUnsigned(dtype) ? "u"
                              : "i") +
         std::to_string(8 * SizeOf(dtype));
}

}  // namespace loopgrad::internal
