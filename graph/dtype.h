// The element types of tensors.

#ifndef LOOPGRAD_GRAPH_DTYPE_H_
#define LOOPGRAD_GRAPH_DTYPE_H_

#include <complex>
#include <concepts>
#include <cstdint>

namespace loopgrad {

// The numbers are those of TensorFlow's DataType.
enum class DType : int32_t {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kUInt16 = 17,
  kComplex128 = 18,
  kUInt32 = 22,
  kUInt64 = 23,
};

// The same without the enum's name.
inline constexpr DType kFloat32 = DType::kFloat32;
inline constexpr DType kFloat64 = DType::kFloat64;
inline constexpr DType kInt32 = DType::kInt32;
inline constexpr DType kInt64 = DType::kInt64;
inline constexpr DType kBool = DType::kBool;
inline constexpr DType kComplex64 = DType::kComplex64;
inline constexpr DType kComplex128 = DType::kComplex128;
inline constexpr DType kInt8 = DType::kInt8;
inline constexpr DType kInt16 = DType::kInt16;
inline constexpr DType kUInt8 = DType::kUInt8;
inline constexpr DType kUInt16 = DType::kUInt16;
inline constexpr DType kUInt32 = DType::kUInt32;
inline constexpr DType kUInt64 = DType::kUInt64;

// The dtype whose elements are `T`.
template <typename T>
inline constexpr DType kDTypeOf = std::same_as<T, float>                  ? kFloat32
                                  : std::same_as<T, double>               ? kFloat64
                                  : std::same_as<T, int32_t>              ? kInt32
                                  : std::same_as<T, int64_t>              ? kInt64
                                  : std::same_as<T, bool>                 ? kBool
                                  : std::same_as<T, std::complex<float>>  ? kComplex64
                                  : std::same_as<T, std::complex<double>> ? kComplex128
                                  : std::same_as<T, int8_t>               ? kInt8
                                  : std::same_as<T, int16_t>              ? kInt16
                                  : std::same_as<T, uint8_t>              ? kUInt8
                                  : std::same_as<T, uint16_t>             ? kUInt16
                                  : std::same_as<T, uint32_t>             ? kUInt32
                                  : std::same_as<T, uint64_t>             ? kUInt64
                                                                          : DType{};

// The C++ types that a tensor can hold.
template <typename T>
concept Element = kDTypeOf<T> != DType{};

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAPH_DTYPE_H_
