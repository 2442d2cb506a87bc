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
constexpr bool IsComplex(DType dtype) { return dtype == kComplex64 || dtype == kComplex128; }
constexpr bool IsUnsigned(DType dtype) {
  return dtype == kUInt8 || dtype == kUInt16 || dtype == kUInt32 || dtype == kUInt64;
}

// Kernels and machine code compute only with the dtypes that IsNumeric, and with bool. The others are *emulated* in
// the one that this gives: a complex number as two floats, a uint64 by its bits, and another integer by its value.
constexpr DType HeldAs(DType dtype) {
  if (IsComplex(dtype)) return dtype == kComplex64 ? kFloat32 : kFloat64;
  if (dtype == kUInt32 || dtype == kUInt64) return kInt64;
  return IsUnsigned(dtype) || dtype == kInt8 || dtype == kInt16 ? kInt32 : dtype;
}
constexpr bool IsEmulated(DType dtype) { return HeldAs(dtype) != dtype; }
constexpr DType ComplexOf(DType part) { return part == kFloat32 ? kComplex64 : kComplex128; }

// Real or complex, and so with derivatives.
constexpr bool IsInexact(DType dtype) { return IsFloat(dtype) || IsComplex(dtype); }
// Of any width, signed or not.
constexpr bool IsWhole(DType dtype) { return IsInteger(HeldAs(dtype)); }
// Whether an Array can hold it.
constexpr bool IsDense(DType dtype) { return IsNumeric(HeldAs(dtype)) || dtype == kBool; }
// Whether the type of a small tensor may know its values.
constexpr bool CarriesValues(DType dtype) { return IsInteger(dtype) || dtype == kBool; }

// Bytes per element of a dense dtype.
constexpr size_t SizeOf(DType dtype) {
  if (dtype == kFloat64 || dtype == kInt64 || dtype == kUInt64 || dtype == kComplex64) return 8;
  if (dtype == kFloat32 || dtype == kInt32 || dtype == kUInt32) return 4;
  if (dtype == kInt16 || dtype == kUInt16) return 2;
  return dtype == kComplex128 ? 16 : 1;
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

// These two take the emulated dtypes too.
template <typename F>
decltype(auto) DispatchWhole(DType dtype, F&& f) {
  if (dtype == kInt8) return f.template operator()<int8_t>();
  if (dtype == kInt16) return f.template operator()<int16_t>();
  if (dtype == kUInt8) return f.template operator()<uint8_t>();
  if (dtype == kUInt16) return f.template operator()<uint16_t>();
  if (dtype == kUInt32) return f.template operator()<uint32_t>();
  if (dtype == kUInt64) return f.template operator()<uint64_t>();
  return DispatchInteger(dtype, f);
}

template <typename F>
decltype(auto) DispatchDense(DType dtype, F&& f) {
  if (dtype == kComplex64) return f.template operator()<std::complex<float>>();
  if (dtype == kComplex128) return f.template operator()<std::complex<double>>();
  return IsEmulated(dtype) ? DispatchWhole(dtype, f) : Dispatch(dtype, f);
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_DTYPE_UTIL_H_
