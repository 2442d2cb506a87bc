// Comparing computed tensors, and looking at statuses.

#ifndef LOOPGRAD_TESTS_SUPPORT_COMPARISONS_H_
#define LOOPGRAD_TESTS_SUPPORT_COMPARISONS_H_

#include <gtest/gtest.h>

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/tensor.h"

namespace loopgrad::testing {

// A float may be off by `absolute + relative * |expected|`.
struct Tolerance {
  double relative;
  double absolute;
};

// Fails, saying where, unless the two have one dtype and shape and close elements. By default floats may differ as
// much as the rounding of a small program can make them. NaN equals NaN.
absl::Status Compare(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {});

// The elements of a computed tensor of any dtype.
std::vector<double> ElementsOf(const Tensor& tensor);

::testing::AssertionResult Succeeds(const absl::Status& status);
// Whether `status` is an error that mentions `cause`.
::testing::AssertionResult Fails(const absl::Status& status, std::string_view cause);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_SUPPORT_COMPARISONS_H_
