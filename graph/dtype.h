// The element types of tensors.

#ifndef LOOPGRAD_GRAPH_DTYPE_H_
#define LOOPGRAD_GRAPH_DTYPE_H_

#include <concepts>
#include <cstdint>

namespace loopgrad {

// The numbers are those of TensorFlow's DataType.
enum class DType : int32_t { kFloat32 = 1, kFloat64 = 2, kInt32 = 3, kInt64 = 9, kBool = 10 };

// The same without the enum's name.
inline constexpr DType kFloat32 = DType::kFloat32;
inline constexpr DType kFloat64 = DType::kFloat64;
inline constexpr DType kInt32 = DType::kInt32;
inline constexpr DType kInt64 = DType::kInt64;
inline constexpr DType kBool = DType::kBool;

// The C++ types that a tensor can hold.
template <typename T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, int32_t> ||
                  std::same_as<T, int64_t> || std::same_as<T, bool>;

// The dtype whose elements are `T`.
template <Element T>
inline constexpr DType kDTypeOf = std::same_as<T, float>     ? kFloat32
                                  : std::same_as<T, double>  ? kFloat64
                                  : std::same_as<T, int32_t> ? kInt32
                                  : std::same_as<T, int64_t> ? kInt64
                                                             : kBool;

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAPH_DTYPE_H_
