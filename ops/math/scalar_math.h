// Arithmetic on single elements that never overflows or traps: integers wrap, and NaN propagates.

#ifndef LOOPGRAD_OPS_MATH_SCALAR_MATH_H_
#define LOOPGRAD_OPS_MATH_SCALAR_MATH_H_

#include <cmath>
#include <concepts>
#include <type_traits>

namespace loopgrad::internal::scalar {

// `x` in a type whose arithmetic is defined for all values.
template <typename T>
auto Wrapping(T x) {
  if constexpr (std::integral<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

inline constexpr auto kNegate = []<typename T>(T x) { return static_cast<T>(-Wrapping(x)); };
inline constexpr auto kPlus = []<typename T>(T a, T b) { return static_cast<T>(Wrapping(a) + Wrapping(b)); };
inline constexpr auto kMinus = []<typename T>(T a, T b) { return static_cast<T>(Wrapping(a) - Wrapping(b)); };
inline constexpr auto kTimes = []<typename T>(T a, T b) { return static_cast<T>(Wrapping(a) * Wrapping(b)); };
inline constexpr auto kLarger = []<typename T>(T a, T b) { return a >= b || std::isnan(a) ? a : b; };
inline constexpr auto kSmaller = []<typename T>(T a, T b) { return a <= b || std::isnan(a) ? a : b; };

}  // namespace loopgrad::internal::scalar

#endif  // LOOPGRAD_OPS_MATH_SCALAR_MATH_H_
