// Facts about dtypes, those that only files hold included, and dispatch on them.

#ifndef LOOPGRAD_GRAPH_DTYPE_UTIL_H_
#define LOOPGRAD_GRAPH_DTYPE_UTIL_H_

#include <cstddef>
#include <string>

#include "loopgrad/graph/dtype.h"

namespace loopgrad::internal {

// Inside the library a DType may be any of TensorFlow's. These are the others that have a meaning here.
inline constexpr DType kNoDType{0};  // Of the results of an unknown op.
inline constexpr DType kString{7};
inline constexpr DType kResource{20};
inline constexpr DType kVariant{21};

constexpr bool IsFloat(DType dtype) { return dtype == kFloat32 || dtype == kFloat64; }
constexpr bool IsInteger(DType dtype) { return dtype == kInt32 || dtype == kInt64; }
constexpr bool IsNumeric(DType dtype) { return IsFloat(dtype) || IsInteger(dtype); }
// Whether an Array can hold it.
constexpr bool IsDense(DType dtype) { return IsNumeric(dtype) || dtype == kBool; }

// Bytes per element of a dense dtype.
constexpr size_t SizeOf(DType dtype) {
  if (dtype == kBool) return 1;
  return dtype == kFloat64 || dtype == kInt64 ? 8 : 4;
}

// As in "float32".
std::string ToString(DType dtype);
// As in "f32".
std::string ShortName(DType dtype);

// Each calls `f.operator()<T>()` with the C++ type of `dtype`, which must be of the kind named:
//   DispatchFloat(x.dtype(), [&]<typename T> { ... });
template <typename F>
decltype(auto) DispatchFloat(DType dtype, F&& f) {
  return dtype == kFloat32 ? f.template operator()<float>() : f.template operator()<double>();
}
template <typename F>
decltype(auto) DispatchInteger(DType dtype, F&& f) {
  return dtype == kInt32 ? f.template operator()<int32_t>() : f.template operator()<int64_t>();
}
template <typename F>
decltype(auto) DispatchNumeric(DType dtype, F&& f) {
  return IsFloat(dtype) ? DispatchFloat(dtype, f) : DispatchInteger(dtype, f);
}
template <typename F>
decltype(auto) Dispatch(DType dtype, F&& f) {
  return dtype == kBool ? f.template operator()<bool>() : DispatchNumeric(dtype, f);
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_DTYPE_UTIL_H_
