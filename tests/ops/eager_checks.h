// Making small eager tensors, and checking the values and errors that ops give for them.

#ifndef LOOPGRAD_TESTS_OPS_EAGER_CHECKS_H_
#define LOOPGRAD_TESTS_OPS_EAGER_CHECKS_H_

#include <gtest/gtest.h>

#include <limits>
#include <string_view>
#include <vector>

#include "loopgrad/graph/tensor.h"

namespace loopgrad::testing {

using Numbers = std::vector<double>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Float64 tensors.
Tensor Of(const Shape& shape, const Numbers& values);
Tensor Vector(const Numbers& values);
// 1, 2, 3 and so on.
Tensor Counting(const Shape& shape);
// Int32 tensors.
Tensor Integers(const Shape& shape, const Numbers& values);
Tensor Integers(const Numbers& values);

// Whether `actual` has `shape` and, but for rounding in its dtype, the `expected` elements.
::testing::AssertionResult Is(const Tensor& actual, const Shape& shape, const Numbers& expected);
// The same for a vector and for a scalar.
::testing::AssertionResult Is(const Tensor& actual, const Numbers& expected);
::testing::AssertionResult IsScalar(const Tensor& actual, double expected);
// Whether `actual` carries an error that mentions `cause`.
::testing::AssertionResult Fails(const Tensor& actual, std::string_view cause);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_OPS_EAGER_CHECKS_H_
