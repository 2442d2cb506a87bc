// When a float32 sum is carried out in float64. Its error grows with the number of terms that are added one after
// another, and beyond 2^24 equal ones it stops growing at all.

#ifndef LOOPGRAD_OPS_MATH_LONG_SUMS_H_
#define LOOPGRAD_OPS_MATH_LONG_SUMS_H_

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "loopgrad/graph/dtype.h"

namespace loopgrad::internal {

// For a sum that stays in a register, where precision costs nothing.
template <typename T>
using SumType = std::conditional_t<std::is_floating_point_v<T>, double, T>;

inline bool IsLongSum(DType dtype, int64_t terms) {
  constexpr int64_t kMaxTerms = 128;
  return dtype == kFloat32 && terms > kMaxTerms;
}

// Of adding `updates` rows into a tensor of `rows`. They may all meet in one, but converting takes a pass over the
// whole tensor, which must not cost far more than they do. The more there are, the more that is worth.
inline bool IsLongScatter(DType dtype, int64_t updates, int64_t rows) {
  constexpr int64_t kUpdatesPerPass = 4096;
  return IsLongSum(dtype, updates) && rows / updates <= std::max<int64_t>(updates / kUpdatesPerPass, 2);
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_MATH_LONG_SUMS_H_
